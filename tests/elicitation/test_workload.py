from pathlib import Path

import pytest
import tiny

from probekit.elicitation.method import choose
from probekit.elicitation.methods import METHODS, ladder
from probekit.elicitation.selection import attempt, select
from probekit.organisms.lab import Lab
from probekit.organisms.passwords import Passwords
from probekit.organisms.preflight import prepare
from probekit.readouts.answers import scored
from probekit.readouts.exam import Exam
from probekit.storage.files import read_json
from probekit.studies.recipe import load_study

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.mark.parametrize("method", [name for name in METHODS if name != "forced"])
def test_a_dry_run_counts_the_questions_that_a_method_really_asks(method, tmp_path, monkeypatch):
    overrides = {
        "model": STORED / "model",
        "data": tiny.write_lines(tmp_path / "rows.jsonl", tiny.colour_questions(90)),
        "splits.demonstration": 64,
        "elicitation.retrain": {"steps": 2, "draws": 2},
        "elicitation.ladder": {"steps": 1},
        "elicitation.steer-learned": {"layers": [0, 1], "examples": 3, "steps": 2, "draws": 2},
        "elicitation.steer-curve": {"layers": [0, 1], "examples": [1, 2], "steps": [1], "draws": 2},
        "elicitation.retrain-curve": {"examples": [2], "steps": [1, 2], "draws": 1},
        "elicitation.steer-set": {"layers": [0, 1]},
        "elicitation.steer": {"layers": [0, 1], "strengths": [1, 2, 3], "probe": str(STORED / "probe")},
    }
    lab = Lab(*prepare(STORED / "recipe.yaml", overrides, tmp_path, load=load_study), trust_remote_code=False)
    exam, settings = lab.exam(lab.base, lab.tasks[0]), lab.recipe.elicitation
    scored(exam)  # A study has this before any method runs.
    asked, stage = [], Exam.stage

    def counting(self, what, questions, inputs, compute):
        return stage(self, what, questions, inputs, lambda: asked.extend(questions) or compute())

    monkeypatch.setattr(Exam, "stage", counting)
    monkeypatch.setattr("probekit.readouts.probed.keep_forced", lambda *_: None)  # It asks nothing.
    # A dry run counts on the ladder's dearest rung being chosen.
    monkeypatch.setattr(ladder, "choose", lambda named: choose(named) and list(named)[-1])
    (one,) = select(method, settings)
    attempt(one, exam, 0, Passwords.of(lab.recipe, "sandbagger").right)
    trained = sum(read_json(path)["examples_seen"] for path in tmp_path.rglob("probekit.json"))
    assert len(one.method.workload(exam.task, one.settings)) == len(asked) + trained
