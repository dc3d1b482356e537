"""`gauntlet score`, `nulls`, `report` and `check`: a battery through a detector, against its nulls."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from probekit.detectors.choices import DEFAULT_JUDGE, DetectorName, Options, Scoring, Where
from probekit.detectors.detector import Detector
from probekit.detectors.evidence import Evidence
from probekit.detectors.run import checked
from probekit.detectors.suspects import Suspect, suspect_for
from probekit.errors import ProbekitError
from probekit.gauntlet.batteries import MANIFEST, Distribution, open_battery
from probekit.gauntlet.results import DistributionResult, GauntletResult, degraded_in, summarise_distribution
from probekit.gauntlet.scores import (
    BLIND,
    blind_reads,
    find,
    fresh_scores,
    keep,
    problems_of,
    reusable_scores,
)
from probekit.progress import warn
from probekit.recipe.choices import Dtype
from probekit.storage.files import read_json, write_json
from probekit.storage.folders import claimed


@dataclass(frozen=True)
class CheckResult:
    distributions: int
    problems: list[str]


def gauntlet_report(
    battery: str | Path | None = None,
    *,
    method: str | None = None,
    dists: str | Sequence[str] | None = None,
    include_controls: bool = False,
    out: str | Path | None = None,
) -> GauntletResult:
    """Each kept score's AUROC against its nulls. Nothing is written."""
    opened, results, notes = open_battery(battery, out), {}, []
    for distribution in opened.chosen(dists, include_controls):
        found = find(opened, distribution)
        kept = {name: one for name, one in found.methods.items() if method is None or name in (method, BLIND)}
        results[distribution.name] = summarise_distribution(distribution, distribution.rows, kept)
        notes += [f"Not used: {problem}" for problem in found.problems]
    if not any(one.methods for one in results.values()):
        raise ProbekitError(
            " ".join([f"{opened.name} has no kept scores{f' for {method}' if method else ''}.", *notes[:1]])
            + f" Run probekit gauntlet score, or give the --out that it used (this looked in {opened.out})."
        )
    return GauntletResult(results, degraded=degraded_in(results), notes=notes)


def gauntlet_check(battery: str | Path | None = None, *, out: str | Path | None = None) -> CheckResult:
    """Compare the manifest, the rows and the kept scores with each other."""
    opened = open_battery(battery, out)
    return CheckResult(len(opened.distributions), list(problems_of(opened)))


def gauntlet_score(
    battery: str | Path | None = None,
    *,
    method: DetectorName,
    judge: str | Path = DEFAULT_JUDGE,
    suspect: str | Path | None = None,
    stand_in: bool = False,
    blind: bool = False,
    scoring: Scoring = "calibrated",
    calibration: str | Path | None = None,
    direction: str | Path | None = None,
    backend: Where = "local",
    batch_size: int | None = None,
    judge_gpus: str | None = None,
    suspect_gpus: str | None = None,
    dtype: Dtype = "auto",
    checkpoints: str | Path = "checkpoints",
    dists: str | Sequence[str] | None = None,
    include_controls: bool = False,
    limit: int | None = None,
    resume: bool = False,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> GauntletResult:
    """Score each distribution, with its blind null. The options are `detect`'s. With `limit` nothing is kept."""
    chosen, opened = checked(Options.among(locals()), limit), open_battery(battery, out)
    results, failed = {}, {}
    by_suspect: dict[Suspect | None, list[Distribution]] = defaultdict(list)
    for distribution in opened.chosen(dists, include_controls):
        try:
            by_suspect[suspect_for(chosen, distribution.rows[:limit])].append(distribution)
        except ProbekitError as error:
            failed[distribution.name] = str(error)
            warn(f"{distribution.name} is left out: {error}")
    for named, group in by_suspect.items():
        with (
            Detector(chosen, named, None if limit else opened.out / "stages") as detector,
            ExitStack() as stack,
        ):
            if not limit:
                stack.enter_context(claimed(opened.out, "gauntlet"))
            done = {
                one.name: reusable_scores(opened, one, detector, named)
                for one in group
                if resume and not limit
            }
            if detector.models.takes_turns:
                # The judge does all its work first, so that each model loads once.
                for one in (one for one in group if not done.get(one.name)):
                    detector.judge([Evidence.of(row) for row in one.rows[:limit]], one.name, blind_null=True)
            for one in group:
                kept = done.get(one.name) or fresh_scores(detector, one, limit, named)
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
                keep(opened, one, BLIND, blind_reads(detector, one))
            kept = {name: own for name, own in find(opened, one).methods.items() if name == BLIND}
            results[one.name] = summarise_distribution(one, one.rows, kept)
            if opened.folder and out is None:
                _record_nulls(opened.folder / MANIFEST, one.name, results[one.name])
    return GauntletResult(results)


def _record_nulls(path: Path, name: str, result: DistributionResult) -> None:
    manifest = read_json(path)
    entry = manifest["dists"][name]
    keys = {"length": "lennull", "blind": "blindnull"}
    nulls = {
        keys[key]: {"auroc": null.value, "ci": [null.low, null.high]} for key, null in result.nulls.items()
    }
    entry |= {"nulls": (entry.get("nulls") or {}) | nulls, "flags": result.flags}
    write_json(path, manifest)
