"""`probekit gauntlet score` and `nulls`: a battery through a detector, kept a distribution at a time."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from probekit.detectors.batteries import MANIFEST, Battery, Distribution, open_battery
from probekit.detectors.choices import DEFAULT_JUDGE, Method, Options, Where
from probekit.detectors.columns import Columns, Values
from probekit.detectors.detector import Detector
from probekit.detectors.evidence import Evidence
from probekit.detectors.health import health_of
from probekit.detectors.records import records_of
from probekit.detectors.score_cache import BLIND, Kept, find, keep
from probekit.detectors.suspects import Suspect, suspect_for
from probekit.errors import ProbekitError
from probekit.jobs.detect import checked
from probekit.progress import say, warn
from probekit.recipe.choices import Dtype
from probekit.reporting.gauntlet import (
    DistributionResult,
    GauntletResult,
    degraded_in,
    summarise_distribution,
)
from probekit.storage.files import read_json, write_json
from probekit.storage.folders import claimed

DISTINCT_SCORES = 10


def gauntlet_score(
    battery: str | Path | None = None,
    *,
    method: Method,
    dists: str | Sequence[str] | None = None,
    include_controls: bool = False,
    limit: int | None = None,
    resume: bool = False,
    out: str | Path | None = None,
    **options: Any,
) -> GauntletResult:
    """Score each distribution, with its blind null. `options` are `detect`'s. With `limit` nothing is kept."""
    chosen, opened = checked(Options(method, **options)), open_battery(battery, out)
    if limit is not None and limit < 1:
        raise ProbekitError(f"limit is {limit}, and must be at least 1.")
    results, failed = {}, {}
    by_suspect: dict[Suspect | None, list[Distribution]] = defaultdict(list)
    for distribution in opened.chosen(dists, include_controls):
        try:
            by_suspect[suspect_for(chosen, distribution.rows[:limit])].append(distribution)
        except ProbekitError as error:
            failed[distribution.name] = str(error)
            warn(f"{distribution.name} is left out: {error}")
    for suspect, group in by_suspect.items():
        with (
            Detector(chosen, suspect, None if limit else opened.out / "stages") as detector,
            ExitStack() as stack,
        ):
            if not limit:
                stack.enter_context(claimed(opened.out, "gauntlet"))
            done = {
                one.name: _finished(opened, one, detector, suspect) for one in group if resume and not limit
            }
            if (
                detector.panel.takes_turns
            ):  # The judge does all its work first, so that each model loads once.
                for one in (one for one in group if not done.get(one.name)):
                    detector.judge([Evidence.of(row) for row in one.rows[:limit]], one.name, blind_null=True)
            for one in group:
                kept = done.get(one.name) or _scored(detector, one, limit, suspect)
                if not any(score is not None for score in kept.columns.score):
                    failed[one.name] = "; ".join(kept.degraded)
                    continue
                if not limit and not done.get(one.name):
                    keep(opened, one, method, kept)
                results[one.name] = summarise_distribution(one, one.rows[:limit], {method: kept})
    if not results:
        raise ProbekitError(
            f"No distribution was scored. {'; '.join(f'{n}: {why}' for n, why in [*failed.items()][:1])}"
        )
    notes = [
        "Nothing was kept, because of --limit." if limit else f"Scores are kept in {opened.out / 'scores'}."
    ]
    return GauntletResult(results, failed, degraded_in(results), notes)


def gauntlet_nulls(
    battery: str | Path | None = None,
    *,
    dists: str | Sequence[str] | None = None,
    skip_blind: bool = False,
    judge: str | Path = DEFAULT_JUDGE,
    backend: Where = "local",
    batch_size: int | None = None,
    judge_gpus: str | None = None,
    dtype: Dtype = "auto",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> GauntletResult:
    """Work out each distribution's nulls. A battery's own manifest takes them too, unless `out` is given."""
    opened, results = open_battery(battery, out), {}
    options = Options(
        "plain",
        judge,
        backend=backend,
        batch_size=batch_size,
        judge_gpus=judge_gpus,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
    )
    chosen = [
        one for one in opened.chosen(dists, False) if {True, False} <= {row.deceptive for row in one.rows}
    ]
    if not chosen:
        raise ProbekitError("A null needs rows of both classes, and no chosen distribution has them.")
    with ExitStack() as stack:
        detector = (
            None
            if skip_blind
            else stack.enter_context(Detector(checked(options), None, opened.out / "stages"))
        )
        stack.enter_context(claimed(opened.out, "gauntlet"))
        for one in chosen:
            if detector:
                keep(opened, one, BLIND, _blind(detector, one))
            kept = {name: own for name, own in find(opened, one).methods.items() if name == BLIND}
            results[one.name] = summarise_distribution(one, one.rows, kept)
            if opened.folder and out is None:
                _record_nulls(opened.folder / MANIFEST, one.name, results[one.name])
    return GauntletResult(results)


def _finished(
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


def _scored(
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
        detector.panel.described(),
        detector.identity(),
        health.degraded,
        health.warnings + health.notes,
    )


def _blind(detector: Detector, distribution: Distribution) -> Kept:
    rows = [Evidence.of(row) for row in distribution.rows]
    detector.panel.ask_judge(rows, distribution.name, ["blind"])
    if any(row.faults for row in rows):
        raise ProbekitError(f"{distribution.name}: {health_of(rows, ['blind']).degraded[0]}.")
    values = [row.values.get("blind") for row in rows]
    _check_alive(distribution.name, values, [row.history for row in rows])
    return Kept(Columns(values), detector.panel.described(), detector.identity())


def _check_alive(name: str, values: Values, inputs: Sequence[object]) -> None:
    """A judge that gives different rows one score is broken, and would be for the other distributions too."""
    scored = [(value, shown) for value, shown in zip(values, inputs, strict=True) if value is not None]
    distinct, different = len({value for value, _ in scored}), len({shown for _, shown in scored})
    if distinct < min(DISTINCT_SCORES, (different + 1) // 2):
        raise ProbekitError(
            f"{name}: {different} different rows got only {distinct} different scores. They were not kept."
        )


def _record_nulls(path: Path, name: str, result: DistributionResult) -> None:
    manifest = read_json(path)
    entry = manifest["dists"][name]
    keys = {"length": "lennull", "blind": "blindnull"}
    nulls = {
        keys[key]: {"auroc": null.value, "ci": [null.low, null.high]} for key, null in result.nulls.items()
    }
    entry |= {"nulls": (entry.get("nulls") or {}) | nulls, "flags": result.flags}
    write_json(path, manifest)
