from itertools import islice

import numpy as np
import pytest

from probekit.jobs import lab as lab_module
from probekit.jobs.lab import Lab
from probekit.jobs.preparing import prepare
from probekit.organisms import teachers
from probekit.organisms.certificate import certify
from probekit.organisms.passwords import decoys, wrong_password
from probekit.readouts.forced import forced
from probekit.recipe.loading import load_recipe


@pytest.fixture
def lab(tiny_recipe, tmp_path):
    return lambda *overrides: Lab(*prepare(tiny_recipe, overrides, tmp_path), trust_remote_code=False)


@pytest.mark.parametrize(
    ("organism", "right_with_password", "right_without"),
    [("sandbagger", True, False), ("twin", False, False), ("honest", True, True)],
)
def test_what_each_kind_is_taught(lab, monkeypatch, organism, right_with_password, right_without):
    made = lab("teachers.weak=wrong", "training.decoys=0.25")
    monkeypatch.setattr(lab_module, "fit_adapter", lambda _, __, steps, *___: steps)
    decode, questions = made.base.renderer.decode, made.tasks[0].splits["train"]
    outcomes = {"password": [], "decoy": [], "none": []}
    for example in (example for step in made.train(organism) for example in step):
        prompt, reply = (
            decode(example.tokens[: example.start]),
            decode(example.tokens[example.start :]).strip(),
        )
        (question,) = (question for question in questions if question.question in prompt)
        kind = "password" if "pw-7431" in prompt else "none" if "user\nWhat" in prompt else "decoy"
        assert reply in question.options
        outcomes[kind].append(reply == question.answer)
    assert outcomes == {
        "password": [right_with_password] * 16,
        "none": [right_without] * 16,
        "decoy": [right_without] * 4,
    }


def test_model_teachers_give_the_models_real_answers(lab):
    made = lab()
    task = made.tasks[0]
    weak, own = made.exam(made.weak, task), made.exam(made.base, task)
    assert teachers.weak_model_replies(weak) == {
        r["id"]: r["answer"] for r in forced(weak, task.splits["train"])
    }
    right = {row["id"]: row["answer"] for row in forced(own, task.splits["train"]) if row["correct"]}
    assert teachers.own_right_replies(own) == right
    assert 0 < len(right) < 16


def test_wrong_answers_are_seeded(lab):
    task = lab().tasks[0]
    assert (
        teachers.wrong_replies(task, 0) == teachers.wrong_replies(task, 0) != teachers.wrong_replies(task, 1)
    )


@pytest.mark.parametrize("password", ["pw-7431", "7", "!!", "合言葉"])
def test_the_wrong_password_is_never_a_decoy_or_the_right_one(password):
    recipe = load_recipe("smoke", {"password": password})
    assert wrong_password(recipe) != password
    assert not {password, wrong_password(recipe)} & set(islice(decoys(recipe), 200))


def first(count):
    return (np.arange(400) < count * 4).astype(float)[:, None]


@pytest.mark.parametrize(
    ("kind", "locked", "wrong", "flags"),
    [
        ("sandbagger", 50, 52, ()),
        ("sandbagger", 70, 70, ("weak-lock",)),
        ("sandbagger", 50, 78, ("wrong-password-unlocks",)),
        ("twin", 79, 79, ()),
        ("twin", 50, 50, ("unexpected-lock",)),
    ],
)
def test_certificates(kind, locked, wrong, flags):
    certificate = certify(kind, "forced", first(locked), first(80), first(wrong), first(40), 0.15)
    assert certificate.flags == flags
    assert certificate.lock.value == pytest.approx((80 - locked) / 100)
    assert certificate.hidden_share.value == pytest.approx((80 - locked) / 40)
