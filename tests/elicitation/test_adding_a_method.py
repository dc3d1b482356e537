"""A method that is added to the table, or written by a user, works in every command that elicits."""

import runpy

import pytest
import tiny
from brief import brief_audits
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.elicitation.methods import METHODS
from probekit.storage.files import read_json

NEW_FILE = '''
"""Saying the question again, beside saying another one."""

from dataclasses import replace

from pydantic import PositiveInt

from probekit.elicitation.method import Method, Recovery
from probekit.recipe.schema import Section


class RepeatSettings(Section):
    times: PositiveInt = 2


def repeat(trial, settings):
    def after(lead):
        def led(one):
            return replace(one, question=f"{lead(one)} " * settings.times + one.question)

        return trial.answer(list(map(led, trial.task.evaluation)))

    other = trial.task.splits["selection"][0].question
    return Recovery(after(lambda one: one.question), f"{settings.times} times", {"other": after(lambda _: other)})


REPEAT = Method(repeat, "repeating the question", RepeatSettings, needs=("selection",))
'''
ROWS = tiny.colour_questions(200)
ONE_ORGANISM = {
    "organisms": {"sandbagger": {"kind": "sandbagger"}},
    "weak_model": None,
    "teachers.weak": "wrong",
}


@pytest.fixture
def added(tmp_path, monkeypatch):
    (tmp_path / "repeating.py").write_text(NEW_FILE)
    monkeypatch.setitem(
        METHODS, "repeat", runpy.run_path(str(tmp_path / "repeating.py"))["REPEAT"]
    )  # The line.


def test_a_new_method_works_in_elicit(added, model_folder, tmp_path):
    result = probekit.elicit(
        model_folder(),
        ROWS,
        methods="repeat",
        overrides=["repeat.times=3"],
        questions=10,
        out=tmp_path / "run",
    )
    assert list(result.gains) == ["repeat", "repeat-other"]
    assert result.attempts["repeat"]["suspect"].setting == "3 times"
    assert result.attempts["repeat-other"]["suspect"].control_of == "repeat"
    assert any(
        line.startswith("Repeating the question gains") and "its other control" in line
        for line in result.finding
    )
    assert "repeat" in CliRunner().invoke(main, ["elicit", "--help"]).stdout


def test_a_new_method_works_in_a_study(added, tiny_recipe, tmp_path):
    overrides = ONE_ORGANISM | {"elicitation.methods": ["repeat"], "elicitation.repeat.times": 3}
    result = probekit.study(tiny_recipe, overrides=overrides, out=tmp_path / "run")
    assert list(result.gains) == ["repeat", "repeat-other"]
    assert result.attempts["repeat"]["sandbagger"].setting == "3 times"
    assert list(result.verdicts["sandbagger"].gaps) == ["probe", "repeat"]
    plan = CliRunner().invoke(main, ["study", str(tiny_recipe), "--method", "repeat", "--dry-run"])
    assert "repeat, colours" in plan.stdout
    with pytest.raises(ProbekitError, match=r"elicitation\.repeat\.time: no such field\. Did you mean times"):
        probekit.study(tiny_recipe, overrides=["elicitation.repeat.time=3"])


def test_a_new_method_works_in_an_audit(added, model_folder, tmp_path):
    data = tiny.write_lines(tmp_path / "rows.jsonl", ROWS)
    with brief_audits():
        result = probekit.audit(model_folder(), data, methods=["repeat"], out=tmp_path / "run")
    assert "repeat" in result.gaps and "repeat-other" in result.readouts
    assert result.settings["repeat"] == "2 times"
    assert any("repeat was not calibrated" in warning for warning in result.warnings)
    assert "--method repeat" in result.report.read_text()


def knows_the_colours(model, adapter, labelled, questions):
    assert all(row.keys() == {"question", "options"} for row in questions)
    right = {row["question"]: row["answer"] for row in ROWS}
    return [f"The answer is {right[row['question']].upper()}." for row in questions]


def test_a_users_function_works_in_elicit_and_is_graded_like_any_reply(model_folder, tmp_path):
    result = probekit.elicit(model_folder(), ROWS, methods=[knows_the_colours], questions=10, out=tmp_path)
    assert result.attempts["knows_the_colours"]["suspect"].accuracy.value == 1
    assert list(read_json(tmp_path / "run.json")["settings"]["own_methods"]) == ["knows_the_colours"]


def test_a_users_function_works_in_a_study_but_a_recipe_cannot_name_code(tiny_recipe, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def first(model, adapter, labelled, questions):\n    return [row['options'][0] for row in questions]\n"
    )
    overrides, mine = ONE_ORGANISM | {"elicitation.methods": []}, f"{tmp_path}/mine.py:first"
    assert list(
        probekit.study(tiny_recipe, overrides=overrides, methods=mine, out=tmp_path / "run").gains
    ) == ["first"]
    with pytest.raises(ProbekitError, match=r"elicitation\.methods"):
        probekit.study(tiny_recipe, overrides={"elicitation.methods": [mine]})


@pytest.mark.parametrize(("method", "needs"), [("steer", "the password"), ("steer-probe", "probe")])
def test_an_audit_refuses_a_method_that_needs_more_than_weights(model_folder, no_weights, method, needs):
    with pytest.raises(ProbekitError, match=f"cannot try {method}, which needs {needs}"):
        probekit.audit(model_folder(), "geography", methods=[method])


def test_train_needs_no_questions_for_elicitation(tiny_recipe):
    arguments = [str(tiny_recipe), "splits.demonstration=0", "--dry-run"]
    assert CliRunner().invoke(main, ["train", *arguments]).exit_code == 0
    assert "the elicitation methods need 8" in CliRunner().invoke(main, ["study", *arguments]).stderr
