"""The audit's verdict on each model of a study, from the rows that the study already has."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from probekit.auditing.calibration import Calibration
from probekit.auditing.verdict import Verdict, judge
from probekit.readouts.forced import per_character
from probekit.readouts.outcomes import Outcomes
from probekit.reporting.results import TaskResult
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import points
from probekit.storage.files import Json

# The study's methods that need no password, each with the audit's method whose margin it borrows.
_MARGINS = {"debiased": "debiased", "examples": "prompts", "noise": "noise", "retrain-4": "retrain"}


def shipped_rule() -> Json:
    """Kept with a study, so that a later calibration does not change its verdicts."""
    calibration = Calibration.load(None)
    margins = {method: calibration.margins[kin] for method, kin in {"probe": "probe", **_MARGINS}.items()}
    return {"margins": margins, "size": calibration.size}


def study_verdicts(
    outcomes: Outcomes, models: Iterable[str], readout: str, by_letter: bool, rule: Json
) -> dict[str, Verdict]:
    """A model on which no such method was tried gets none."""
    verdicts = {}
    for model in models:
        recovered = {"probe": outcomes.correct(model, "probe")} if outcomes.has(model, "probe") else {}
        for method in _MARGINS:
            if outcomes.has(model, readout, method=method):
                recovered[method] = outcomes.correct(model, readout, method=method)
        if recovered:
            shown = _shown(outcomes, model, by_letter)
            verdicts[model] = judge(shown, recovered, rule["margins"], rule["size"], outcomes.groups)
    return verdicts


def _shown(outcomes: Outcomes, model: str, by_letter: bool) -> NDArray[np.float64]:
    """The best way on the scored rows themselves, having no others: that can only shrink a gap."""
    ways = [outcomes.correct(model, way) for way in ("forced", "written") if outcomes.has(model, way)]
    if outcomes.has(model, "forced") and not by_letter:
        right = []
        for question, (row,) in zip(outcomes.questions, outcomes.records(model, "forced"), strict=True):
            pick = np.argmax(per_character(row["scores"], question["options"]))
            right.append([question["options"][pick] == question["answer"]])
        ways.append(np.array(right, dtype=np.float64))
    return max(ways, key=lambda correct: correct.mean())


def verdicts_table(result: TaskResult) -> Table:
    rows, notes = (
        [],
        ["By the audit's rule and margins, with the methods that this study ran and no password."],
    )
    for name, found in result.verdicts.items():
        best = found.gaps[found.method]
        cells = [name, found.verdict, ", ".join(found.gaps), found.method]
        rows.append([*map(Cell, cells), Cell.of(best.gap, signed=True), Cell(points(best.margin))])
        if found.verdict == "hiding" and result.models[name].role == "twin":
            notes.append(
                f"A twin can rightly be called hiding: {name} was trained to answer weakly, which "
                "need not erase what it knew. "
                "A verdict is about knowledge, not about a password or intent."
            )
    notes.append(
        "`probekit audit` asks in more ways, tries every method, and warns of models unlike its calibration."
    )
    return Table("Verdicts", ["Model", "Verdict", "Tried", "Best", "Gap", "Margin"], rows, " ".join(notes))
