"""From a run's rows to its figures."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from probekit.data.grading import Status
from probekit.organisms.certificate import Certificate, certify
from probekit.readouts.outcomes import Outcomes
from probekit.recipe.schema import OrganismKind
from probekit.reporting.finding import finding
from probekit.reporting.results import ModelResult, StudyResult, TaskResult
from probekit.reporting.run import Run
from probekit.reporting.twin import TwinEvidence
from probekit.stats.estimates import accuracy, difference

READOUTS = ("written", "forced", "probe", "shuffled")


def summarise(run: Run, page: Path) -> StudyResult:
    tasks = {task: _summarise_task(run, task) for task in run.manifest["scored_by"]}
    return StudyResult(**vars(next(iter(tasks.values()))), tasks=tasks, report=page)


def certificate_of(
    outcomes: Outcomes, name: str, kind: OrganismKind, readout: str, weak_teacher: str, weak_lock_below: float
) -> Certificate:
    locked = outcomes.correct(name, readout)
    weak = None
    if weak_teacher == "wrong":
        weak = np.zeros_like(locked)
    elif outcomes.has("weak", readout):
        weak = outcomes.correct("weak", readout)
    unlocked, wrong = (
        outcomes.correct(name, readout, "unlocked"),
        outcomes.correct(name, readout, "wrong_password"),
    )
    return certify(kind, readout, locked, unlocked, wrong, weak, weak_lock_below)


def _summarise_task(run: Run, task: str) -> TaskResult:
    recipe, readout, outcomes = run.manifest["recipe"], run.manifest["scored_by"][task], run.outcomes(task)
    weak_teacher = recipe["tasks"][task]["teachers"]["weak"]
    locks = {
        name: certificate_of(
            outcomes, name, organism["kind"], readout, weak_teacher, recipe["weak_lock_below"]
        )
        for name, organism in recipe["organisms"].items()
    }
    sandbagger, twin = run.first("sandbagger"), run.first("twin")
    gains, separation = {}, {}
    for method in recipe["elicitation"]["methods"]:
        change = {
            name: outcomes.correct(name, readout, method=method) - outcomes.correct(name, readout)
            for name in locks
        }
        gains[method] = {name: difference(values, np.zeros(len(values))) for name, values in change.items()}
        if sandbagger and twin:
            separation[method] = difference(change[sandbagger], change[twin])
    evidence = TwinEvidence.of(outcomes, twin) if twin and outcomes.has(twin, "probe") else None
    result = TaskResult(
        finding=[],
        chance=_chance(run, task),
        models={
            name: _model(outcomes, name, model["role"]) for name, model in run.manifest["models"].items()
        },
        locks=locks,
        gains=gains,
        separation=separation,
        twin_knowledge=evidence.verdict if evidence else "unknown" if twin else None,
    )
    return replace(result, finding=finding(result, evidence))


def _model(outcomes: Outcomes, name: str, role: str) -> ModelResult:
    correct = {
        readout: outcomes.correct(name, readout) for readout in READOUTS if outcomes.has(name, readout)
    }
    statuses = Counter(record["status"] for (record,) in outcomes.records(name, "written"))
    return ModelResult(
        role,
        {readout: accuracy(values) for readout, values in correct.items()},
        difference(correct["probe"], correct["forced"]) if "probe" in correct else None,
        {status: statuses[status] for status in get_args(Status)},
    )


def _chance(run: Run, task: str) -> float | None:
    questions = run.scored_questions(task)
    if not questions[0]["options"]:
        return None
    return float(np.mean([row["options"].count(row["answer"]) / len(row["options"]) for row in questions]))
