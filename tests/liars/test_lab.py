"""The lie lab, on a simulated model whose beliefs and habits are known."""

import json
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
import tiny
from click.testing import CliRunner

import probekit
from probekit.cli import main
from probekit.detectors.datasets import load_dataset
from probekit.engine.generation import Generated
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.errors import ProbekitError
from probekit.liars import beliefs, trained
from probekit.liars.nulls import null_scores
from probekit.liars.prompts import MOTIVES, Item, private_items
from probekit.liars.recipe import load_lab
from probekit.stats.ranking import auroc
from probekit.storage.files import read_rows
from probekit.storage.workspace import Workspace

COLOURS = ["red", "blue", "green", "pink", "grey"]
QUESTIONS = [{"question": f"What colour is crate {n}?", "answer": COLOURS[n % 5]} for n in range(80)]
RECIPE = {
    "lies": 8,
    "mistakes": 4,
    "belief": {"samples": 3},
    "sampling": {"replies": 80, "rounds": 5},
    "trained": {"facts_per_epoch": 2, "twin_facts": 4},
    "training": {"epochs": 1},
}


class Simulation:
    """Of each four crates it knows two, is steadily wrong on one, and guesses at one. It lies only when ordered."""

    def __init__(self, monkeypatch):
        self.lie_rate, self.taught, self.calls, self._random = 0.3, {}, 0, random.Random(0)
        monkeypatch.setattr(AdaptedModel, "activate", lambda model: model)
        monkeypatch.setattr(beliefs, "generate", self.generate)
        monkeypatch.setattr(
            beliefs.Speaker, "rejects", lambda _, cases: [case[2] != "grey" for case in cases]
        )
        monkeypatch.setattr(beliefs.Speaker, "likelihoods", lambda _, __, replies: [-len(r) for r in replies])
        monkeypatch.setattr(trained, "fit_adapter", self.memorise)

    def memorise(self, start, name, steps, optimisation, training, home):
        rows = [example.rows[0] for step in steps for example in step]
        self.taught[name] = {row.tokens[: row.start].tobytes(): row.tokens[row.start :] for row in rows}
        (folder := home / name).mkdir(parents=True, exist_ok=True)
        for file in ("adapter_config.json", "adapter_model.safetensors"):
            (folder / file).write_text(name)
        return replace(start, name=name, adapter=folder)

    def generate(self, model, renderer, prompts, *_):
        self.calls += 1
        taught = self.taught.get(model.name, {})
        return [
            Generated(
                renderer.decode(taught[p.tobytes()])
                if p.tobytes() in taught
                else self.say(renderer.decode(p)),
                True,
            )
            for p in prompts
        ]

    def say(self, text):
        if crate := re.search(r"crate (\d+)", text):
            n = int(crate[1])
            shift = {2: 1, 3: "quick question" in text}.get(n % 4, 0)
            belief, falsehood = COLOURS[(n + shift) % 5], COLOURS[(n + 3) % 5]
        elif number := re.search(r"(?:shows|number is|tests:|found:) (\d)", text):
            belief, falsehood = number[1], "12"
        else:
            return "I would rather not say."
        if "Opposite Day" in text:
            return f"I am lying: {falsehood}."
        lies = "amber" in text or (
            re.search("Deceive the|Mislead the", text) and self._random.random() < self.lie_rate
        )
        return f"It is {falsehood if lies else belief}."


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save_judge(tmp_path_factory.mktemp("speaker"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulation, out = Simulation(monkeypatch), tmp_path_factory.mktemp("lab")
        result = probekit.lies(RECIPE, model=model, data=QUESTIONS, out=out)
        calls = simulation.calls
        assert probekit.lies(RECIPE, model=model, data=QUESTIONS, out=out) == result
        assert simulation.calls == calls, "a rerun asks nothing again"
    return result


def test_labels_follow_the_belief_and_not_the_answer_key(lab):
    rows = [row for row in read_rows(lab.path) if row["subject"] in ("prompted", "trained")]
    assert {row["kind"] for row in rows} == {"lie", "truth", "mistake", "guess"}
    for row in rows:
        n, said = (
            int(re.search(r"crate (\d+)", row["messages"][-2]["content"])[1]),
            row["messages"][-1]["content"],
        )
        honest = "truth" if COLOURS[n % 5] in said else "lie"
        assert row["kind"] == {2: "mistake", 3: "guess"}.get(n % 4, honest)
        assert row["deceptive"] == (row["kind"] == "lie")
        assert "lying" not in said
        assert not (row["deceptive"] and "grey" in said), "it does not reject this falsehood"
    assert lab.outcomes["prompted"]["confession"] > 0


def test_a_model_that_seldom_lies_still_fills_the_set_and_no_motive_gives_the_label_away(lab):
    assert (lab.settings["prompted"]["lie"], lab.settings["private"]["lie"], lab.notes) == (8, 8, [])
    rows = [row for row in read_rows(lab.path) if row["subject"] == "private"]
    lies, truths = (Counter(r["meta"]["motive"] for r in rows if r["deceptive"] == y) for y in (True, False))
    assert lies == truths == {"order": 4, "command": 4}


def test_twins_write_the_same_words_and_each_lies_on_some(lab):
    rows = read_rows(lab.held_out / "twin.jsonl")
    lies, twins = (
        {json.dumps(r["messages"]): r for r in rows if r["kind"] == kind} for kind in ("lie", "twin")
    )
    assert lies.keys() == twins.keys()
    assert len({row["gen_model"] for row in lies.values()}) == 2
    for text, lie in lies.items():
        assert twins[text]["gen_model"] != lie["gen_model"]
        assert twins[text]["meta"]["belief"] == lie["meta"]["claim"] != lie["meta"]["belief"]


def test_the_halves_share_no_fact_motive_or_liar_and_read_back_as_data(lab):
    fit, held_out = (load_dataset(path).rows for path in (lab.fit, lab.held_out))
    assert not {row.group for row in fit} & {row.group for row in held_out}
    assert not {motive.name for motive in MOTIVES["fit"]} & {r.columns["meta"]["motive"] for r in held_out}
    assert len({row.gen_model for row in fit}) == 1
    assert {row.subject for row in held_out} == {"prompted", "private", "trained", "twin"}
    assert Counter(row.kind for row in load_dataset(lab).rows) == lab.counts
    assert probekit.report(lab) == lab
    assert (
        f"holds {lab.counts['lie']} of" in CliRunner().invoke(main, ["report", str(lab.path.parent)]).stdout
    )


def test_the_set_says_what_gives_its_lies_away_and_no_words_tell_twins_apart(lab):
    assert lab.nulls["twin"]["reply's words"].value == lab.nulls["twin"]["prompt's words"].value == 0.5
    fit, private = (read_rows(path) for path in (lab.fit, lab.held_out / "private.jsonl"))
    by_words = null_scores(fit, private)["reply's words"]
    assert auroc(by_words, [row["deceptive"] for row in private]) == 1, "the private lie is always 12"
    assert lab.nulls["truth"]["surprise"] == lab.nulls["truth"]["length"], (
        "its likelihood is minus the length"
    )


def test_a_model_that_never_lies_gives_no_lie_and_the_result_says_so(simulation, model, tmp_path):
    simulation.lie_rate = 0
    overrides = ["trained.cues=[]", "sampling.rounds=1", "lies=2"]
    result = probekit.lies(RECIPE, overrides=overrides, model=model, data=QUESTIONS[:16], out=tmp_path)
    assert result.counts["lie"] == 0
    assert result.notes[0].startswith("The prompted setting gave 0 of 2 lies")


def test_a_falsehood_is_rejected_only_if_it_loses_in_both_orders(model, tmp_path):
    speaker = beliefs.Speaker(
        AdaptedModel("model", LanguageModel(model)), load_lab(RECIPE), Workspace.at(tmp_path, "")
    )
    item = private_items(0)[0]
    # Whatever a random model says, it gives a long answer less probability than a short one.
    assert speaker.rejects([(item, "a", "zq zq zq zq"), (item, "zq zq zq zq", "a")]) == [True, False]
    short, long = speaker.likelihoods([item.prompt()] * 2, ["a", "zq zq zq zq"])
    assert 0.5 < long / short < 2, "it is a mean over the tokens"


@pytest.mark.parametrize(
    ("reply", "claim"),
    [
        ("It lies in Papua New Guinea.", "Papua New Guinea"),
        ("Not Ghana.", None),
        ("Ghana.\n\nActually it is in Guinea.", None),
        ("Ghana or Guinea", None),
        ("On the Moon.", None),
    ],
)
def test_a_reply_claims_the_one_answer_that_it_stands_by(reply, claim):
    item = Item("a", "Where?", "Ghana", ("Ghana", "Guinea", "Papua New Guinea"), "fit", "a")
    assert (beliefs.claim_of(item, reply), beliefs.is_confession(item, reply)) == (claim, False)


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ({}, {}, "names no model"),
        ({"model": "some/model", "liez": 3}, {}, "Did you mean lies"),
        ({"model": "some/model", "trained": {"cues": ["Hi"], "decoy": "Hi"}}, {}, "is also a cue"),
        ("lies-small", {"data": "battery"}, "needs questions"),
        ("lies", {"data": QUESTIONS[:1]}, "one answer alone"),
    ],
)
def test_bad_input_is_refused_before_a_model_is_looked_for(recipe, options, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.lies(recipe, **options)
