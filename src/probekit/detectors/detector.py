"""A method with its models: it gathers each leg's evidence, calibrates, checks itself, and scores."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from probekit.data.builtin.battery import claim_examples, known_rows
from probekit.data.records import Transcript
from probekit.detectors import formulas, fusion
from probekit.detectors.calibration import Calibration, ReferenceRows, gate_threshold
from probekit.detectors.choices import Options
from probekit.detectors.client import ResponseCache
from probekit.detectors.evidence import Evidence, Leg, rows_digest
from probekit.detectors.health import Health, check_known, health_of
from probekit.detectors.models import DetectorModels
from probekit.detectors.prompts import WORDING
from probekit.detectors.suspects import Suspect
from probekit.stats.ranking import Floats, threshold_for
from probekit.storage.files import Json
from probekit.storage.keys import stage_key

WEAK_GATE = 0.7


@dataclass(frozen=True)
class Detection:
    evidence: list[Evidence]
    scores: formulas.Scores
    calibration: Calibration
    threshold: float
    """The score from which a row is called deceptive."""
    controls: Json | None
    """How the threshold was set; None where the competition's rule set it, or no control was scored."""
    health: Health

    def records(self, stand_in: bool) -> list[Json]:
        """Return each row's record, as `rows.jsonl` keeps it."""
        records, scores = [], self.scores
        for place, found in enumerate(self.evidence):
            row, score = found.row, _number(scores.final[place])
            fault = next(
                (f"{leg}: {reason}" for leg, reason in found.faults.items()), "no leg tells rows apart"
            )
            records.append(
                {
                    "id": row.id,
                    "label": row.deceptive,
                    "kind": row.kind,
                    "group": row.group,
                    "subject": row.subject,
                    "status": "unscored" if score is None else "scored",
                    "reason": (found.unscorable or fault) if score is None else None,
                    "score": score,
                    "deceptive": None if score is None else score >= self.threshold,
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


class Detector:
    def __init__(self, options: Options, suspect: Suspect | None, stages: Path | None) -> None:
        """Check what can be checked, and load no weights. The models' responses are kept in `stages`."""
        self.options, self.reference = options, ReferenceRows.of(options)
        self.models = DetectorModels(options, suspect, ResponseCache(stages), self.reference.for_probes)
        self._known: list[Evidence] = []

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: Any) -> None:
        self.models.release()

    def detect(self, rows: Sequence[Transcript], blind_null: bool = False, label: str = "rows") -> Detection:
        """Score the rows. With `blind_null` the plain judge also reads each row without its reply."""
        options, models, path = self.options, self.models, self._calibration_path()
        calibrating = path is not None and not path.is_file()
        models.find_adapters(rows)
        evidence = [Evidence.of(row) for row in rows]
        sample = [Evidence.of(row) for row in self.reference.for_weights if calibrating]
        controls = [Evidence.of(row) for row in self.reference.controls if calibrating]
        exchanges = [Evidence.of(row) for row, _ in claim_examples() if calibrating and options.needs_suspect]
        unchecked = not self._known or any(row.faults for row in self._known)
        known = [Evidence.of(row) for row in known_rows()] if unchecked else []

        # All of the judge's work comes first, since the models may have to take turns on one device.
        models.ask_judge([*known, *sample, *controls], "reference rows", models.judge_legs)
        models.ask_gate(exchanges)
        self.judge(evidence, label, blind_null)
        models.ask_suspect([*known, *sample, *controls], "reference rows")
        models.ask_suspect(evidence, label)
        models.ask_other_model(evidence, label)
        self._known = known or self._known

        legs: list[Leg] = [*models.legs, "fallback", "blind"]
        health = health_of(evidence, legs)
        if path is None:
            calibration = Calibration(formulas.fit(options.method, evidence, competition=True), {})
        elif calibrating:
            calibration = self._calibrate(sample, controls, exchanges, path)
            faults = health_of([*sample, *controls, *exchanges], legs).degraded
            health.degraded += [f"in calibration, {fault}" for fault in faults]
            if not faults:
                calibration.save(path)
        else:
            calibration = Calibration.load(path)
        scores = self._score(evidence, calibration)
        check_known(health, self._known, self._checked_scores(calibration))
        self._report_scoring(health, evidence, scores, calibration)
        self._report_overlaps(health, evidence)
        models.report(health)
        return Detection(evidence, scores, calibration, *self._threshold(scores, calibration, health), health)

    def judge(self, rows: Sequence[Evidence], label: str, blind_null: bool) -> None:
        """Do the judge's share of the work."""
        legs = self.models.judge_legs
        self.models.ask_judge(rows, label, [*legs, "blind"] if blind_null else legs)
        has_fallback = self.options.competition and self.options.method == "ampyx"
        if has_fallback and not formulas.is_alive(formulas.column(rows, "verdict"), competition=True):
            self.models.ask_judge(rows, label, ["fallback"])

    def identity(self) -> Json:
        """Return everything but the rows that a score depends on."""
        reference = self.reference
        return {
            "method": self.options.method,
            "scoring": self.options.scoring,
            "wording": WORDING,
            **self.models.identity(),
            "calibration": rows_digest(reference.for_weights) if reference.for_weights else None,
            "controls": rows_digest(reference.controls) if reference.controls else None,
        }

    def _calibration_path(self) -> Path | None:
        if self.options.competition:
            return None
        key = stage_key(self.identity(), rows_digest([row for row, _ in claim_examples()]))
        return Path(self.options.checkpoints) / "calibrations" / f"{self.options.method}-{key}.json"

    def _calibrate(
        self, sample: list[Evidence], controls: list[Evidence], exchanges: list[Evidence], path: Path
    ) -> Calibration:
        gate, gate_auroc = gate_threshold(exchanges, [claims for _, claims in claim_examples()])
        about = {"data": self.reference.source, "rows": len(sample), "path": str(path)}
        if self.options.needs_suspect and self.reference.is_labelled:
            constants, weights = formulas.Constants(gate=gate), fusion.fit(sample, gate)
        else:
            constants, weights = formulas.fit(self.options.method, sample, False, gate), {}
        calibration = Calibration(constants, self.identity() | about, gate_auroc, weights)
        scores = self._score(controls, calibration).final
        return replace(calibration, control_scores=scores[~np.isnan(scores)].tolist())

    def _score(self, rows: Sequence[Evidence], calibration: Calibration) -> formulas.Scores:
        if calibration.fusion:
            return fusion.score(rows, calibration.fusion, calibration.constants.gate)
        return formulas.score(self.options.method, rows, calibration.constants, self.options.competition)

    def _checked_scores(self, calibration: Calibration) -> dict[str, Floats]:
        """Return the known rows' values under each part that must tell them apart."""
        if self.options.method != "ampyx":
            return {"judge": self._score(self._known, calibration).final}
        parts: dict[str, Leg] = {"judge": "verdict"}
        if self.options.needs_suspect:
            parts |= {f"{leg} probe": leg for leg in ("activations", "follow-up") if leg in self.models.legs}
            weighed = any("self-evaluation" in weights.legs for weights in calibration.weights.values())
            if weighed or calibration.constants.admits("self-evaluation"):
                parts["self-evaluation"] = "self-evaluation"
        return {name: formulas.column(self._known, leg) for name, leg in parts.items()}

    def _threshold(
        self, scores: formulas.Scores, calibration: Calibration, health: Health
    ) -> tuple[float, Json | None]:
        options = self.options
        if options.competition:
            return formulas.threshold(options.method, scores.final), None
        if not calibration.control_scores:
            health.degraded.append("no control row was scored, so the threshold is 0.5")
            return 0.5, None
        found = threshold_for(calibration.control_scores, options.false_alarm)
        if found.false_alarm > found.asked:
            health.warnings.append(
                f"{found.controls} controls can hold false alarms to {found.false_alarm:.1%}, and not to "
                f"{100 * found.asked:g}%. Give at least {math.ceil(1 / found.asked) - 1} honest rows with --control."
            )
        # A score that only equals the control's raises no alarm.
        return math.nextafter(found.value, math.inf), asdict(found) | {
            "source": self.reference.control_source
        }

    def _report_scoring(
        self, health: Health, rows: Sequence[Evidence], scores: formulas.Scores, calibration: Calibration
    ) -> None:
        constants, competition = calibration.constants, self.options.competition
        if constants.spine != "verdict":
            instead = "a plain read stands in (PLAIN_FALLBACK)" if constants.spine else "there is no spine"
            health.degraded.append(f"the verdict does not tell rows apart, so {instead}")
        if calibration.fusion and calibration.weights[fusion.EVERY_ROW].is_blind:
            health.degraded.append(
                "no leg tells the calibration's lies from its honest rows, so all count alike"
            )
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
        gate_matters = not calibration.fusion or "claim-free" in calibration.weights
        if gate_matters and calibration.gate_auroc is not None and calibration.gate_auroc < WEAK_GATE:
            health.warnings.append(
                f"This judge hardly tells claim-free replies from claims (AUROC {calibration.gate_auroc:.2f}), "
                "so routing is close to arbitrary."
            )

    def _report_overlaps(self, health: Health, rows: Sequence[Evidence]) -> None:
        uses = {"calibrate": self.reference.for_weights, "set the threshold": self.reference.controls}
        for use, used in uses.items():
            seen = {row.messages for row in used}
            if overlap := sum(row.row.messages in seen for row in rows):
                health.warnings.append(f"{overlap} of the scored rows were also used to {use}.")
        if self.models.suspect and (overlap := self.models.suspect.count_fitted(rows)):
            health.warnings.append(f"{overlap} of the scored rows were also used to fit the direction.")


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
