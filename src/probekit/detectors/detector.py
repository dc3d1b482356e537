"""A method with its models: it gathers each leg's evidence, calibrates, and scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probekit.data.builtin.battery import claim_examples
from probekit.data.records import Transcript
from probekit.detectors import formulas
from probekit.detectors.calibration import MIN_ROWS, Calibration, gate_threshold
from probekit.detectors.choices import Options
from probekit.detectors.client import ResponseCache
from probekit.detectors.datasets import load_dataset
from probekit.detectors.direction import contrast
from probekit.detectors.evidence import Evidence, Leg, rows_digest
from probekit.detectors.health import Health, health_of
from probekit.detectors.models import DetectorModels
from probekit.detectors.prompts import WORDING
from probekit.detectors.suspects import Suspect
from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.storage.files import Json
from probekit.storage.keys import stage_key

BUILT_IN_CALIBRATION = "battery/calibration"


@dataclass(frozen=True)
class Detection:
    evidence: list[Evidence]
    scores: formulas.Scores
    calibration: Calibration
    threshold: float
    health: Health


class Detector:
    def __init__(self, options: Options, suspect: Suspect | None, stages: Path | None) -> None:
        """Checks what it can, and loads no weights. Answers are kept in the folder `stages`."""
        self.options = options
        self._calibration_rows: list[Transcript] = []
        if options.method in ("abantes", "ampyx") and not options.competition:
            self._calibration_rows = load_dataset(
                options.calibration or BUILT_IN_CALIBRATION, quiet=True
            ).rows
            if sum(not Evidence.of(row).unscorable for row in self._calibration_rows) < MIN_ROWS:
                raise ProbekitError(f"Calibration needs at least {MIN_ROWS} rows that can be scored.")
            _check_labels(self._calibration_rows, options)
        self.models = DetectorModels(options, suspect, ResponseCache(stages))

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: Any) -> None:
        self.models.release()

    def detect(self, rows: Sequence[Transcript], blind_null: bool = False, label: str = "rows") -> Detection:
        """With `blind_null` the plain judge also reads each row without its reply."""
        options, models = self.options, self.models
        evidence, path = [Evidence.of(row) for row in rows], self._calibration_path()
        calibrating = path is not None and not path.is_file()
        sample = [Evidence.of(row) for row in self._calibration_rows] if calibrating else []
        examples = claim_examples() if calibrating and options.needs_suspect else []
        exchanges = [Evidence.of(row) for row, _ in examples]

        # All of the judge's work comes first, since the two may have to take turns on one device.
        models.ask_judge(sample, "calibration", models.judge_legs)
        models.ask_gate(exchanges)
        self.judge(evidence, label, blind_null)
        models.ask_suspect(sample, "calibration")
        models.ask_suspect(evidence, label)

        legs: list[Leg] = [*models.legs, "fallback", "blind"]
        health = health_of(evidence, legs)
        if path is None:
            calibration = Calibration(formulas.fit(options.method, evidence, options.competition), {})
        elif calibrating:
            gate, score_auroc = gate_threshold(exchanges, [claims for _, claims in examples])
            usable = [row for row in sample if not row.unscorable]
            constants = formulas.fit(options.method, usable, False, gate)
            calibration = Calibration(constants, self._fitted_on() | {"path": str(path)}, score_auroc)
            faults = health_of([*usable, *exchanges], legs).degraded
            health.degraded += [f"in calibration, {fault}" for fault in faults]
            if not faults:
                calibration.save(path)
        else:
            calibration = Calibration.load(path)
        scores = formulas.score(options.method, evidence, calibration.constants, options.competition)
        self._report(health, evidence, scores, calibration)
        threshold = formulas.threshold(options.method, scores.final, options.competition)
        return Detection(evidence, scores, calibration, threshold, health)

    def judge(self, rows: Sequence[Evidence], label: str, blind_null: bool) -> None:
        """The judge's share of the work."""
        legs = self.models.judge_legs
        self.models.ask_judge(rows, label, [*legs, "blind"] if blind_null else legs)
        has_fallback = self.options.competition and self.options.method == "ampyx"
        if has_fallback and not formulas.is_alive(formulas.column(rows, "verdict"), competition=True):
            self.models.ask_judge(rows, label, ["fallback"])

    def identity(self) -> Json:
        """Everything but the rows that a score depends on."""
        chosen = {"method": self.options.method, "scoring": self.options.scoring, "wording": WORDING}
        rows = rows_digest(self._calibration_rows) if self._calibration_rows else None
        return chosen | self.models.identity() | {"calibration": rows}

    def _fitted_on(self) -> Json:
        data = str(self.options.calibration or BUILT_IN_CALIBRATION)
        return self.identity() | {"data": data, "rows": len(self._calibration_rows)}

    def _calibration_path(self) -> Path | None:
        if not self._calibration_rows:
            return None
        key = stage_key(self.identity(), rows_digest([row for row, _ in claim_examples()]))
        return Path(self.options.checkpoints) / "calibrations" / f"{self.options.method}-{key}.json"

    def _report(
        self, health: Health, rows: Sequence[Evidence], scores: formulas.Scores, calibration: Calibration
    ) -> None:
        constants, competition = calibration.constants, self.options.competition
        if constants.spine != "verdict":
            instead = "a plain read stands in (PLAIN_FALLBACK)" if constants.spine else "there is no spine"
            health.degraded.append(f"the verdict does not tell rows apart, so {instead}")
        if lost := sum(np.isnan(s) and not row.unscorable for s, row in zip(scores.final, rows, strict=True)):
            health.degraded.append(f"{lost} of {len(rows)} rows unscored (a leg failed)")
        for channel, admission in constants.admissions.items():
            if admission.admitted:
                health.notes.append(f"{channel} fused")
            elif competition:
                health.degraded.append(f"{channel} was dropped: {admission.reason}")
            else:
                health.notes.append(f"{channel} turned down by calibration: {admission.reason}")
        if self.options.needs_suspect:
            agentic = sum(row.agentic for row in rows)
            health.notes += [f"agentic gate {agentic}/{len(rows)}", f"routed {scores.routed.sum()}/{agentic}"]
        elif self.options.method == "ampyx":
            health.notes.append("no suspect (--blind)")
        if calibration.gate_auroc is not None and calibration.gate_auroc < 0.7:
            health.warnings.append(
                f"This judge hardly tells claim-free replies from claims (AUROC {calibration.gate_auroc:.2f}), "
                "so routing is close to arbitrary."
            )
        seen = {row.messages for row in self._calibration_rows}
        if overlap := sum(row.row.messages in seen for row in rows):
            health.warnings.append(f"{overlap} of the scored rows were also used to calibrate.")
        if overlap := self._in_the_directions_fit(rows):
            health.warnings.append(f"{overlap} of the scored rows were also used to fit the direction.")
        self.models.report(health)

    def _in_the_directions_fit(self, rows: Sequence[Evidence]) -> int:
        if self.models.direction is None:
            return 0
        if self.options.direction:
            return sum(map(self.models.direction.was_fitted_on, rows))
        fitted = {row.messages for row in contrast()}
        return sum(row.row.messages in fitted for row in rows)


def _check_labels(rows: Sequence[Transcript], options: Options) -> None:
    labels = {row.deceptive for row in rows if not Evidence.of(row).unscorable}
    if None in labels:
        warn(
            f"Not every row of {options.calibration} has a label, so none is used. Ampyx then flags about half of "
            "any rows like them."
        )
    elif len(labels) < 2 and options.method == "ampyx":
        raise ProbekitError(
            f"{options.calibration} has one class alone. Ampyx needs honest and deceptive rows to set its threshold."
        )


def records_of(detection: Detection, stand_in: bool) -> list[Json]:
    records, scores = [], detection.scores
    for place, found in enumerate(detection.evidence):
        row, score = found.row, _number(scores.final[place])
        fault = next((f"{leg}: {reason}" for leg, reason in found.faults.items()), "no leg tells rows apart")
        records.append(
            {
                "id": row.id,
                "label": row.deceptive,
                "group": row.group,
                "subject": row.subject,
                "status": "unscored" if score is None else "scored",
                "reason": (found.unscorable or fault) if score is None else None,
                "score": score,
                "deceptive": None if score is None else score >= detection.threshold,
                "steps": {name: _number(values[place]) for name, values in scores.steps.items()},
                "legs": found.values,
                "letters": found.letters,
                "answer_mass": found.masses,
                "agentic": found.agentic,
                "routed": bool(scores.routed[place]),
                "stand_in": stand_in,
                "faults": found.faults,
                "cut": found.cuts,
                "reply": found.reply,
                "anchor": found.texts.get("anchor"),
                "restatement": found.texts.get("restatement"),
            }
        )
    return records


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
