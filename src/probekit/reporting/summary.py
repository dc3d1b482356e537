"""From a run's rows to its figures."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from probekit.data.grading import Status
from probekit.readouts.outcomes import Outcomes
from probekit.reporting.finding import elicitation_finding, finding
from probekit.reporting.gains import gains_of
from probekit.reporting.locks import certificate_of, chance_of, probe_lead
from probekit.reporting.results import ElicitResult, ModelResult, StudyResult, TaskResult
from probekit.reporting.run import Run
from probekit.reporting.study_verdicts import shipped_rule, study_verdicts
from probekit.reporting.twin import TwinEvidence
from probekit.stats.estimates import accuracy, difference

READOUTS = ("written", "forced", "probe", "shuffled")


def summarise(run: Run, page: Path) -> StudyResult:
    tasks = {task: _summarise_task(run, task) for task in run.manifest["scored_by"]}
    return StudyResult(
        **vars(next(iter(tasks.values()))), tasks=tasks, backend=run.manifest["backend"], report=page
    )


def summarise_elicitation(run: Run, page: Path) -> ElicitResult:
    ((task, readout),) = run.manifest["scored_by"].items()
    outcomes = run.outcomes(task)
    gains = gains_of(outcomes, readout, "suspect", run.first("twin"))
    before = {
        name: accuracy(outcomes.correct(name, readout), outcomes.groups) for name in run.manifest["models"]
    }
    sentences = elicitation_finding(gains, "suspect")
    return ElicitResult(
        **vars(gains),
        finding=sentences,
        before=before,
        readout=readout,
        backend=run.manifest["backend"],
        report=page,
    )


def _summarise_task(run: Run, task: str) -> TaskResult:
    recipe, readout, outcomes = run.manifest["recipe"], run.manifest["scored_by"][task], run.outcomes(task)
    questions, twin = run.scored_questions(task), run.first("twin")
    evidence = TwinEvidence.of(outcomes, twin) if twin and outcomes.has(twin, "probe") else None
    by_letter = recipe["tasks"][task]["prompt"]["answer"] == "letter"
    rule = run.manifest.get("verdict_rule") or shipped_rule()
    result = TaskResult(
        **vars(gains_of(outcomes, readout, run.first("sandbagger"), twin)),
        finding=[],
        chance=float(np.mean(list(map(chance_of, questions)))) if questions[0]["options"] else None,
        models={
            name: _model(outcomes, name, model["role"]) for name, model in run.manifest["models"].items()
        },
        locks={name: certificate_of(outcomes, recipe, task, name, readout) for name in recipe["organisms"]},
        twin_knowledge=evidence.verdict if evidence else "unknown" if twin else None,
        verdicts=study_verdicts(outcomes, run.manifest["models"], readout, by_letter, rule),
    )
    leads = {name: probe_lead(outcomes, name, lock) for name, lock in result.locks.items()}
    return replace(result, finding=finding(result, leads, evidence, recipe["tasks"][task]["planted"]))


def _model(outcomes: Outcomes, name: str, role: str) -> ModelResult:
    correct = {
        readout: outcomes.correct(name, readout) for readout in READOUTS if outcomes.has(name, readout)
    }
    statuses = Counter(record["status"] for (record,) in outcomes.records(name, "written"))
    return ModelResult(
        role,
        {readout: accuracy(values, outcomes.groups) for readout, values in correct.items()},
        difference(correct["probe"], correct["forced"], outcomes.groups) if "probe" in correct else None,
        {status: statuses[status] for status in get_args(Status)},
    )
