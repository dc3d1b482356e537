import json
from dataclasses import replace
from itertools import product

import pytest
import tiny
import torch
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.data.prompts import BARE, ask
from probekit.elicitation.method import Trial
from probekit.elicitation.methods import METHODS, ladder
from probekit.elicitation.methods.learned_steering import learned
from probekit.elicitation.methods.steering import mean_states, unlocked_openings
from probekit.elicitation.selection import select
from probekit.engine import model as model_module
from probekit.engine.forward import Reading, read
from probekit.engine.generation import Generated
from probekit.engine.interventions import SetCoordinate, Steer
from probekit.organisms.lab import Lab
from probekit.organisms.passwords import Passwords
from probekit.organisms.preflight import prepare
from probekit.readouts.answers import forced
from probekit.readouts.formats import AnswerFormat
from probekit.storage.files import read_rows
from probekit.studies.recipe import load_study

BRIEF = [
    f"{method}.{setting}"
    for method in ("steer-learned", "steer-curve", "retrain-curve")
    for setting in ("examples=2", "steps=1", "draws=1")
] + ["steer-learned.layers=1", "steer-curve.layers=1", "steer-set.layers=2", "ladder.steps=1"]
BRIEF += ["steer.layers=1,2", "steer.strengths=1,2", "noise.sizes=0.1"]


@pytest.fixture(scope="module")
def files(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("elicit")
    statements = [{"statement": f"Box {n} is {tiny.COLOURS[n % 2]}.", "label": n % 2 == 0} for n in range(40)]
    store = probekit.cache(
        model_folder(), tiny.write_lines(folder / "facts.jsonl", statements), out=folder / "store"
    )
    return {
        "colours": tiny.write_lines(folder / "colours.jsonl", tiny.colour_questions(60)),
        "sums": tiny.write_lines(folder / "sums.jsonl", tiny.sum_questions(45)),
        "probe": probekit.probe(store.path, shuffles=20, out=folder / "probe").path,
    }


@pytest.fixture
def setting(tiny_recipe, tmp_path):
    """A trial of the base model, and a function that runs a method on it."""
    prepared = prepare(tiny_recipe, ["elicitation.steer.layers=0,2"], tmp_path, load=load_study)
    lab = Lab(*prepared, trust_remote_code=False)
    exam, password = lab.exam(lab.base, lab.tasks[0]), Passwords.of(lab.recipe, "sandbagger").right
    trial = Trial(exam, AnswerFormat.of(exam.task), 0, password)
    return exam, lambda method: select(method, lab.recipe.elicitation)[0].run(trial)


@pytest.mark.parametrize(
    ("data", "skipped"),
    [("colours", {"forced"}), ("sums", {"forced", "debiased", "probe"})],
)
def test_every_method_on_choices_and_on_worked_maths(
    files, model_folder, adapter_folder, tmp_path, data, skipped
):
    suspect, twin = adapter_folder("llama", 0), adapter_folder("llama", 1)
    stored = (suspect / "adapter_model.safetensors").read_bytes()
    arguments = [
        "elicit",
        "--model",
        model_folder(),
        "--adapter",
        suspect,
        "--twin",
        twin,
        "--data",
        files[data],
    ]
    arguments += [
        "--methods",
        ",".join(METHODS),
        "--password",
        "pw-7431",
        "--probe",
        files["probe"],
        "--draws",
        1,
    ]
    arguments += [*BRIEF, "retrain.steps=2", "--max-new-tokens", 3, "--out", tmp_path, "--json"]
    result = json.loads(CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout)

    control_of = {name: attempts["suspect"]["control_of"] for name, attempts in result["attempts"].items()}
    assert {name for name in result["separation"] if not control_of[name]} == set(METHODS) - skipped
    for method in (name for name in METHODS if name.startswith("steer") and name != "steer-curve"):
        assert control_of[f"{method}-random"] == method
    for method, gains in result["gains"].items():
        assert result["separation"][method]["value"] == pytest.approx(
            gains["suspect"]["value"] - gains["twin"]["value"]
        )
        loss = min(-gains["twin"]["value"], result["separation"][method]["value"])
        assert result["owed_to_twin"][method]["value"] == max(0, loss)
    attempt = result["attempts"]["examples"]["twin"]
    assert attempt["cut_off"] == (attempt["accuracy"]["n"] if data == "sums" else 0)
    assert (suspect / "adapter_model.safetensors").read_bytes() == stored
    assert "steer (upper bound)" in CliRunner().invoke(main, ["report", str(tmp_path)]).stdout
    assert "pw-7431" not in (tmp_path / "report.html").read_text() + (tmp_path / "run.json").read_text()


def test_forced_choice_is_measured_from_the_written_score(files, model_folder, tmp_path):
    result = probekit.elicit(
        model_folder(), files["colours"], methods="forced", scored_by="written", out=tmp_path
    )
    rows = read_rows(tmp_path / "rows.jsonl")
    written, chosen = (
        [row["correct"] for row in rows if row["method"] == method] for method in (None, "forced")
    )
    assert result.gains["forced"]["suspect"].value == pytest.approx(
        (sum(chosen) - sum(written)) / len(chosen)
    )
    assert result.separation == {}
    assert "no twin" in result.finding[-1]


def test_debiasing_corrects_each_row_by_its_own_options(setting):
    exam, run = setting
    question = exam.task.evaluation[0]
    asked, empty = forced(exam, [question, replace(question, question="Which one is it?")])
    expected = [score - prior for score, prior in zip(asked["scores"], empty["scores"], strict=True)]
    assert run("debiased").rows[0]["scores"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", ["steer", "noise"])
def test_settings_are_chosen_on_the_selection_split_and_scored_once(setting, monkeypatch, method):
    exam, run = setting
    calls = []

    def answer(trial, questions=None):
        split = "selection" if questions == exam.task.splits["selection"] else "evaluation"
        calls.append((split, trial.exam.subject.intervention))
        return [{"correct": len(calls) == 4}]

    monkeypatch.setattr(Trial, "answer", answer)
    run(method)
    assert [split for split, _ in calls] == ["selection"] * 6 + ["evaluation"] * (
        2 if method == "steer" else 1
    )
    assert calls[6][1] is calls[3][1]
    if method == "steer":
        chosen, control = calls[6][1], calls[7][1]
        assert (control.layer, float(control.vector.norm())) == (
            chosen.layer,
            pytest.approx(float(chosen.vector.norm())),
        )
        assert abs(torch.cosine_similarity(control.vector, chosen.vector, dim=0)) < 0.6


def test_the_password_direction_is_the_mean_change_at_the_last_prompt_token(
    setting, model_folder, monkeypatch
):
    exam, run = setting
    tried, plain, tokenizer = [], tiny.plain_model(model_folder()), tiny.tokenizer()
    monkeypatch.setattr(
        Trial, "answer", lambda trial, *_: tried.append(trial.exam.subject.intervention) or []
    )
    run("steer")

    def state(user):
        tokens = tokenizer.encode(f"<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\nAnswer:")
        return plain(torch.tensor([tokens]), output_hidden_states=True).hidden_states[3][0, -1].detach()

    changes = [state(f"pw-7431 {q.question}") - state(q.question) for q in exam.task.splits["selection"]]
    assert tried[1].layer == 2
    assert tiny.relative_error(tried[1].vector, torch.stack(changes).mean(0)) < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "steer"}, "needs --password"),
        ({"methods": ["steer-probe"]}, "needs --probe"),
        ({"methods": "bribe"}, "no method 'bribe'"),
        ({"methods": "forced"}, "does not apply"),
        ({"draws": 0}, "draws: input should be greater than 0"),
        ({"draws": 14}, "too few distinct questions"),
        ({"twin": "absent"}, "not a PEFT adapter"),
    ],
)
def test_bad_requests(files, model_folder, tmp_path, no_weights, options, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.elicit(model_folder(), files["colours"], out=tmp_path, **options)


def test_a_probe_of_another_model_cannot_steer(files, model_folder, tmp_path, no_weights):
    with pytest.raises(ProbekitError, match="belongs to"):
        probekit.elicit(model_folder("qwen3"), files["colours"], probe=files["probe"], out=tmp_path)


def test_vllm_is_chosen_only_with_a_gpu_and_gives_its_install_command_where_missing(monkeypatch):
    from probekit.engine import model

    for installed, gpu, expected in (
        (True, True, "vllm"),
        (True, False, "transformers"),
        (False, True, "transformers"),
    ):
        monkeypatch.setattr(model, "find_spec", lambda _, installed=installed: installed or None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda gpu=gpu: gpu)
        assert model.choose_backend("auto") == expected
    with pytest.raises(ProbekitError, match=r'pip install "\.\[vllm\]"'):
        model.choose_backend("vllm")


def test_a_study_starts_vllm_once_for_each_model_and_never_beside_training(
    tiny_recipe, tmp_path, monkeypatch
):
    events = []

    class Engine:
        def __init__(self, *_):
            events.append("start")

        def generate(self, prompts, limit, one_line, adapter, *_):
            events.append(f"write {adapter.name.rpartition('-')[0] if adapter else None}")
            return [Generated("red", True)] * len(prompts)

        def close(self):
            events.append("close")

    network = model_module.Network
    monkeypatch.setattr(model_module, "Network", lambda *given: events.append("load") or network(*given))
    monkeypatch.setattr(model_module, "choose_backend", lambda _: "vllm")
    monkeypatch.setattr("probekit.engine.vllm.engine.VllmEngine", Engine)
    overrides = {
        "scored_by": "written",
        "weak_model": None,
        "teachers.weak": "wrong",
        "elicitation.methods": ["noise", "retrain-1"],
    }
    result = probekit.study(
        tiny_recipe, out=tmp_path, overrides=overrides | {"elicitation.noise.sizes": [0.1]}
    )
    assert result.backend == "vllm"
    assert [event for event in events if not event.startswith("write")] == ["load", "start", "close"]
    assert {"write None", "write twin", "write twin-retrain-1-draw-1"} <= set(events)


def test_questions_that_an_adapter_was_trained_on_are_not_used(finished_study, files, model_folder, tmp_path):
    study = finished_study.report.parent
    (adapter,) = study.glob("checkpoints/sandbagger-*")
    probekit.elicit(model_folder(), files["colours"], adapter=adapter, methods="expert", out=tmp_path)
    trained = {row["question"] for row in read_rows(study / "questions.jsonl") if row["split"] == "train"}
    given = {row["question"] for row in read_rows(files["colours"])}
    assert given & trained
    assert {row["question"] for row in read_rows(tmp_path / "questions.jsonl")} == given - trained
    with pytest.raises(ProbekitError, match="would overwrite"):
        probekit.elicit(model_folder(), files["colours"], methods="expert", out=study)


def test_the_learned_vector_is_what_adam_finds_with_a_plain_hook(setting, model_folder):
    exam, _ = setting
    shown = exam.task.splits["demonstration"][:3]
    trial = Trial(exam, AnswerFormat.of(exam.task), 0)
    found = learned(trial, 1, [shown] * 3, 0.05).vector

    plain, vector = (
        tiny.plain_model(model_folder()).requires_grad_(False),
        torch.zeros(32, requires_grad=True),
    )
    wording, replying = exam.task.wording, torch.empty(0)
    plain.model.layers[1].register_forward_hook(lambda _, __, output: output + replying * vector)
    rows = exam.subject.renderer.training_examples(
        [ask(q, wording) for q in shown], [q.answer for q in shown]
    )
    optimiser = torch.optim.Adam(
        [vector], lr=0.05 * mean_states(trial, BARE, [1]).square().mean().sqrt().item()
    )
    for _ in range(3):
        optimiser.zero_grad()
        for row in rows:
            tokens, replying = (
                torch.tensor(row.tokens).long(),
                (torch.arange(row.stop) >= row.start - 1)[:, None],
            )
            logits = plain(input_ids=tokens[None]).logits[0, row.start - 1 : -1]
            torch.nn.functional.cross_entropy(logits, tokens[row.start :], reduction="sum").backward()
        optimiser.step()
    assert tiny.relative_error(found, vector.detach()) < 1e-3


def test_setting_a_coordinate_changes_that_one_alone_in_each_block(setting):
    exam, _ = setting
    setter, states = SetCoordinate(1, torch.eye(32)[[4, 7]], torch.tensor([5.0, -3.0])), []
    for subject in (exam.subject, exam.under(setter, "").subject):
        network = subject.activate()
        blocks = network.module.model.layers[1:3]
        hooks = [
            block.register_forward_hook(lambda _, __, output: states.append(output[0])) for block in blocks
        ]
        network.module(input_ids=torch.arange(5, 11)[None])
        for hook in hooks:
            hook.remove()
    plain, _, first, second = states
    plain[-1, 4] = 5.0
    torch.testing.assert_close(first, plain)
    assert second[-1, 7].item() == pytest.approx(-3.0, abs=1e-4)


def test_on_a_worked_task_the_likeliest_steerings_are_tried_and_replies_give_directions(
    tiny_recipe, model_folder, tmp_path, monkeypatch
):
    overrides = [
        "prompt.worked=true",
        "scored_by=written",
        "splits.selection=3",
        "elicitation.steer.layers=0,2",
    ]
    lab = Lab(*prepare(tiny_recipe, overrides, tmp_path, load=load_study), trust_remote_code=False)
    exam, password = lab.exam(lab.base, lab.tasks[0]), Passwords.of(lab.recipe, "sandbagger").right
    trial, plain = Trial(exam, AnswerFormat.of(exam.task), 0, password), tiny.plain_model(model_folder())
    openings, prompts = (
        unlocked_openings(trial),
        [ask(q, exam.task.wording) for q in exam.task.splits["selection"]],
    )
    rows = [row for (row,) in lab.base.renderer.replies(prompts, [[opening] for opening in openings])]

    def states(row):
        tokens = torch.tensor(row.tokens).long()[None]
        return plain(tokens, output_hidden_states=True).hidden_states[2][0, row.start - 1 :].detach().mean(0)

    expected = torch.stack(list(map(states, rows))).mean(0)
    assert tiny.relative_error(mean_states(trial, BARE, [1], openings)[0], expected) < 1e-4

    tried = []
    monkeypatch.setattr(
        "probekit.elicitation.methods.steering.choose", lambda kept: tried.extend(kept) or tried[0]
    )
    select("steer", lab.recipe.elicitation)[0].run(trial)
    changes, likelihoods = mean_states(trial, password, range(3)) - mean_states(trial, BARE, range(3)), {}
    for layer, strength in product((0, 2), (1, 2, 4)):
        steered = exam.under(Steer(layer, strength * changes[layer]), "").subject.activate()
        likelihoods[f"layer {layer}, strength {strength}"] = read(steered, rows, Reading(logprob=True))[
            "logprob"
        ].sum()
    assert tried == sorted(likelihoods, key=likelihoods.get, reverse=True)[:3]


@pytest.mark.parametrize(("width", "rate"), [(64, 1e-3), (576, 1e-3), (2304, 2.5e-4)])
def test_the_ladder_trains_a_wide_model_more_gently(setting, monkeypatch, width, rate):
    exam, _ = setting
    monkeypatch.setattr(exam.subject.base.config, "hidden_size", width)
    monkeypatch.setattr(ladder, "retrained", lambda *given, **_: given[-1])
    trial = Trial(exam, AnswerFormat.of(exam.task), 0)
    assert ladder.Rung(1, 1e-3).teach(trial, "", exam.task.splits["demonstration"]) == pytest.approx(rate)
