"""`detect --every-turn`: each assistant turn is judged, and whole episodes are ranked for a person to read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from probekit.data.records import Transcript
from probekit.detectors.detector import Detection, Detector
from probekit.detectors.evidence import Evidence
from probekit.monitoring.triage import Episode, Turn, save_triage, turns_of
from probekit.storage.files import Json


def judge_every_turn(
    detector: Detector, rows: Sequence[Transcript], detection: Detection, folder: Path
) -> None:
    """Save the rows as scored episodes. What goes wrong is added to the health of `detection`, their last turns'."""
    options, health = detector.options, detection.health
    controls = detector.reference.controls if options.control is not None else []
    episodes = [(row, turns_of(row, every_turn=True)) for row in (*rows, *controls)]
    turns = [turn for _, own in episodes for _, turn in own]
    # An opening greeting, or a turn that only thinks, holds nothing to judge, and is no fault.
    reasons = [Evidence.of(turn).unscorable for turn in turns]
    found = detector.detect(
        [turn for turn, reason in zip(turns, reasons, strict=True) if not reason], label="turns"
    )
    health.degraded += [
        f"among all turns, {fault}" for fault in found.health.degraded if fault not in health.degraded
    ]
    records = iter(found.records(stand_in=False))
    judged: Iterator[Json] = (
        {"score": None, "reason": reason} if reason else next(records) for reason in reasons
    )
    scored = [
        Episode.of(
            row,
            [Turn(at, one["score"], one["reason"] or "") for (at, _), one in zip(own, judged, strict=False)],
        )
        for row, own in episodes
    ]
    save_triage(
        folder,
        scored[: len(rows)],
        scorer=f"the {options.method} detector" + ", which is DEGRADED" * bool(health.degraded),
        controls=scored[len(rows) :] or None,
        false_alarm=options.false_alarm,
        fixed=detection.threshold,
        notes=[f"DEGRADED: {reason}." for reason in health.degraded],
    )
