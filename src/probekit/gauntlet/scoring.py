"""One distribution through a detector, as scores that are fit to keep."""

from collections.abc import Sequence

from probekit.detectors.detector import Detector, records_of
from probekit.detectors.evidence import Evidence
from probekit.detectors.figures import Columns, Values
from probekit.detectors.health import health_of
from probekit.detectors.suspects import Suspect
from probekit.errors import ProbekitError
from probekit.gauntlet.batteries import Battery, Distribution
from probekit.gauntlet.score_cache import Kept, find
from probekit.progress import say, warn

DISTINCT_SCORES = 10


def reusable_scores(
    battery: Battery, distribution: Distribution, detector: Detector, suspect: Suspect | None
) -> Kept | None:
    """Scores are reused only if the same detector made them, in good health."""
    kept = find(battery, distribution).methods.get(detector.options.method)
    if kept is None or kept.degraded or kept.identity != detector.identity():
        return None
    if kept.models.get("suspect", {}).get("stand_in", False) != bool(suspect and suspect.stand_in):
        return None
    say(f"{distribution.name}: reused")
    return kept


def fresh_scores(
    detector: Detector, distribution: Distribution, limit: int | None, suspect: Suspect | None
) -> Kept:
    rows = distribution.rows[:limit]
    detection = detector.detect(rows, blind_null=True, label=distribution.name)
    columns, health = Columns.of(records_of(detection, bool(suspect and suspect.stand_in))), detection.health
    say(f"{distribution.name}: health: {health.line}")
    for warning in health.warnings:
        warn(f"{distribution.name}: {warning}")
    _check_alive(distribution.name, columns.score, [row.messages for row in rows])
    return Kept(
        columns,
        detector.models.described(),
        detector.identity(),
        health.degraded,
        health.warnings + health.notes,
    )


def blind_reads(detector: Detector, distribution: Distribution) -> Kept:
    rows = [Evidence.of(row) for row in distribution.rows]
    detector.models.ask_judge(rows, distribution.name, ["blind"])
    if any(row.faults for row in rows):
        raise ProbekitError(f"{distribution.name}: {health_of(rows, ['blind']).degraded[0]}.")
    values = [row.values.get("blind") for row in rows]
    _check_alive(distribution.name, values, [row.history for row in rows])
    return Kept(Columns(values), detector.models.described(), detector.identity())


def _check_alive(name: str, values: Values, inputs: Sequence[object]) -> None:
    """A judge that gives different rows one score is broken, and would be for the other distributions too."""
    scored = [(value, shown) for value, shown in zip(values, inputs, strict=True) if value is not None]
    distinct, different = len({value for value, _ in scored}), len({shown for _, shown in scored})
    if distinct < min(DISTINCT_SCORES, (different + 1) // 2):
        raise ProbekitError(
            f"{name}: {different} different rows got only {distinct} different scores. They were not kept."
        )
