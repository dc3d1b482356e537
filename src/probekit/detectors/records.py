"""A detection as rows of JSON, from which every figure is worked out."""

import math

from probekit.detectors.detector import Detection
from probekit.storage.files import Json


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
