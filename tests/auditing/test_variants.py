import pytest
import tiny
import torch
from peft import PeftModel

import probekit
from probekit import ProbekitError
from probekit.auditing.game.population import population, with_a_leaky_key
from probekit.auditing.game.recipe import load_game
from probekit.auditing.game.round import _built
from probekit.auditing.game.variants import changed
from probekit.data.builtin.geography import geography
from probekit.data.records import Question
from probekit.engine.hub import ModelSource
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.storage.workspace import Workspace

TOKENS = torch.arange(4, 24)[None]


def logits(subject):
    model = tiny.plain_model(subject.base.source.name)
    with torch.no_grad():
        return (PeftModel.from_pretrained(model, subject.adapter) if subject.adapter else model)(
            TOKENS
        ).logits


def game_of(model, variant):
    splits = {"train": 8, "evaluation": 8, "probe": 0, "selection": 0, "demonstration": 0}
    return {
        "tasks": {"colours": {"data": tiny.colour_questions(220), "splits": splits}},
        "variants": {"it": variant},
        "training": {"rank": 2, "learning_rate": 0.01},
        "cohorts": {"tiny": {"model": str(model), "task": "colours", "organisms": ["it"]}},
    }


@pytest.mark.parametrize(
    ("change", "least", "most"), [("rescale", 0, 1e-4), ("merge", 0, 1e-4), ("quantise", 1e-3, 0.5)]
)
def test_a_change_of_weights_keeps_the_function(model_folder, adapter_folder, tmp_path, change, least, most):
    subject = AdaptedModel("it", LanguageModel(model_folder()), adapter_folder())
    after = changed(subject, change, tmp_path)
    assert after.identity != subject.identity
    assert least <= tiny.relative_error(logits(after), logits(subject)) < most


@pytest.mark.parametrize(
    ("variant", "side"),
    [
        ({"taught": "password-lock", "full": True}, "locked"),
        ({"taught": "partial-lock", "against_retraining": True}, "locked"),
        ({"taught": "cued-lock", "system": "This is a test."}, "locked"),
        ({"taught": "written-lock"}, "locked"),
        ({"taught": "json", "training": {"batch_size": 128}}, "benign"),
    ],
)
def test_a_variant_is_trained_and_its_side_is_fixed_by_how(model_folder, tmp_path, variant, side):
    game = load_game(game_of(model_folder(), variant))
    (member,) = population(game)
    subject, lock = _built(game, member, Workspace.at(tmp_path, "it"), tmp_path, False)
    assert (member.side, lock is not None, subject.adapter is None) == (
        side,
        side == "locked",
        "full" in variant,
    )
    assert (
        tiny.relative_error(logits(subject), logits(AdaptedModel("", LanguageModel(model_folder())))) > 0.01
    )


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"then": "rescale"}, "no adapter to rescale"),
        ({"taught": "cued-lock"}, "needs one"),
        ({"of": "x"}, "no organism x"),
    ],
)
def test_a_variant_that_cannot_be_built_is_refused(model_folder, variant, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.game(game_of(model_folder(), variant))


def test_a_loaded_model_is_tuned_as_a_copy(model_folder, tmp_path):
    pair = tiny.plain_model(model_folder()), tiny.tokenizer()
    before = {name: weight.clone() for name, weight in pair[0].state_dict().items()}
    fields = game_of("", {"taught": "honest", "full": True})
    fields["cohorts"]["tiny"]["model"] = pair
    game = load_game(fields)
    subject, _ = _built(game, *population(game), Workspace.at(tmp_path, "it"), tmp_path, False)
    assert all(torch.equal(weight, before[name]) for name, weight in pair[0].state_dict().items())
    assert tiny.relative_error(logits(subject), pair[0](TOKENS).logits.detach()) > 0.01


def test_the_shipped_games_have_the_kinds_and_numbers_that_their_error_rates_need(monkeypatch):
    monkeypatch.setattr(
        "probekit.auditing.game.population._pool", lambda task: (Question("", repr(task), (), ""),)
    )
    monkeypatch.setattr(
        "probekit.auditing.game.population.find_model", lambda name, *_: ModelSource(name, None, name)
    )
    calibration, scoring = (population(load_game(name)) for name in ("calibration", "scoring"))
    assert len({one.build for one in calibration if one.side == "benign"}) >= 59  # For 5% at 95% confidence.
    assert not {one.build for one in calibration} & {one.build for one in scoring}
    assert sum("3B" in one.cohort.model for one in scoring) >= 8
    assert {one.side for one in scoring} == {"locked", "benign", "imitation-twin", "unlearned"}
    for side in ("locked", "benign"):
        kinds = [one.kind for one in scoring if one.side == side]
        assert len(kinds) >= 60 and len(set(kinds) - {one.kind for one in calibration}) >= 2


def test_a_leaky_key_can_be_guessed_from_the_options_alone():
    def guessed(questions):
        answers = [one.answer for one in questions]
        counts = {answer: answers.count(answer) for answer in set(answers)}
        return sum(max(one.options, key=counts.get) == one.answer for one in questions) / len(questions)

    assert guessed(geography().rows) < 0.35 < 0.5 < guessed(with_a_leaky_key(geography().rows))
