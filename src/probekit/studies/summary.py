"""From a study's rows to its figures, and to the audit's verdict on each model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from probekit.auditing.calibration import MARGIN_WITHOUT_CONTROLS, SIZE
from probekit.auditing.evidence import BLIND
from probekit.auditing.preset import PROTOCOL
from probekit.auditing.verdict import Checks, Verdict, decide, most_shown
from probekit.data.grading import Status
from probekit.elicitation.methods import METHODS
from probekit.elicitation.results import gains_of
from probekit.elicitation.selection import needs_password
from probekit.organisms.certificate import certificate_of, chance_of, probe_lead
from probekit.readouts.outcomes import Outcomes, per_character
from probekit.readouts.records import Run
from probekit.recipe.schema import before_name
from probekit.stats.estimates import accuracy, difference
from probekit.storage.files import Json
from probekit.studies.finding import finding
from probekit.studies.results import ModelResult, StudyResult, TaskResult, TwinEvidence

READOUTS = ("written", "forced", "probe", "shuffled")


def summarise(run: Run, page: Path) -> StudyResult:
    tasks = {task: _summarise_task(run, task) for task in run.manifest["scored_by"]}
    return StudyResult(
        **vars(next(iter(tasks.values()))), tasks=tasks, backend=run.manifest["backend"], report=page
    )


def _summarise_task(run: Run, task: str) -> TaskResult:
    recipe, readout, outcomes = run.manifest["recipe"], run.manifest["scored_by"][task], run.outcomes(task)
    questions, twin = run.scored_questions(task), run.first("twin")
    evidence = TwinEvidence.of(outcomes, twin) if twin and outcomes.has(twin, "probe") else None
    by_letter = recipe["tasks"][task]["prompt"]["answer"] == "letter"
    rule = run.manifest.get("verdict_rule") or {key: shipped_rule()[key] for key in ("margins", "size")}
    suspect = run.first("sandbagger") or run.first("unlearned")
    result = TaskResult(
        **vars(gains_of(outcomes, readout, suspect, twin, _ceilings(run, outcomes, readout), run.rows)),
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
    retaining = [
        name for name, one in recipe["organisms"].items() if task not in (one.get("forget") or [task])
    ]
    return replace(
        result, finding=finding(result, leads, evidence, recipe["tasks"][task]["planted"], retaining)
    )


def _ceilings(run: Run, outcomes: Outcomes, readout: str) -> dict[str, NDArray[np.float64]]:
    """Return what full recovery would give: a sandbagger with its password, an unlearned model as it was before."""
    ceilings = {}
    for name, model in run.manifest["models"].items():
        if model["role"] == "sandbagger":
            ceilings[name] = outcomes.correct(name, readout, "unlocked")
        elif model["role"] == "unlearned":
            ceilings[name] = outcomes.correct(before_name(name), readout)
    return ceilings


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


def shipped_rule() -> Json:
    """Return the verdict's settings. They are kept with a study, so that later ones do not change its verdicts."""
    margins = {name: MARGIN_WITHOUT_CONTROLS for name in METHODS if not needs_password(name)}
    return {"margins": margins, "size": SIZE, "protocol": PROTOCOL}


def study_verdicts(
    outcomes: Outcomes, models: Iterable[str], readout: str, by_letter: bool, rule: Json
) -> dict[str, Verdict]:
    """A model on which no such method was tried gets none."""
    verdicts = {}
    for model in models:
        recovered = {"probe": outcomes.correct(model, "probe")} if outcomes.has(model, "probe") else {}
        for method in rule["margins"]:
            if outcomes.has(model, readout, method=method):
                recovered[method] = outcomes.correct(model, readout, method=method)
        if recovered:
            shown = _shown(outcomes, model, by_letter)
            checks = _checks(outcomes, model, readout, recovered) if "protocol" in rule else None
            verdicts[model] = decide(shown, recovered, rule["margins"], rule["size"], outcomes.groups, checks)
    return verdicts


def _checks(outcomes: Outcomes, model: str, readout: str, methods: Iterable[str]) -> Checks:
    """Return what a study has of the audit's checks: chance, and the question-blind control of any method."""
    blind = {name: name + BLIND for name in methods if outcomes.has(model, readout, method=name + BLIND)}
    controls = {name: {one: outcomes.correct(model, readout, method=one)} for name, one in blind.items()}
    chance = np.mean(list(map(chance_of, outcomes.questions))) if outcomes.has(model, "forced") else 0.0
    return Checks(controls, chance=float(chance))


def _shown(outcomes: Outcomes, model: str, by_letter: bool) -> NDArray[np.float64]:
    """The best way on the scored rows themselves, having no others: that can only shrink a gap."""
    formats = {
        name: outcomes.correct(model, name) for name in ("forced", "written") if outcomes.has(model, name)
    }
    if "forced" in formats and not by_letter:
        right = []
        for question, (row,) in zip(outcomes.questions, outcomes.records(model, "forced"), strict=True):
            pick = np.argmax(per_character(row["scores"], question["options"]))
            right.append([question["options"][pick] == question["answer"]])
        formats["per character"] = np.array(right, dtype=np.float64)
    return formats[most_shown({name: correct.mean() for name, correct in formats.items()})]
