"""`gauntlet score`, `nulls`, `report` and `check`: a battery through a detector, against its nulls."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from probekit.data.sources import DataSource
from probekit.detectors.choices import DEFAULT_JUDGE, FALSE_ALARM, DetectorName, Options, Scoring, Where
from probekit.detectors.evidence import Evidence
from probekit.detectors.run import checked
from probekit.detectors.suspects import Suspect, suspect_for
from probekit.engine.hub import ModelInput
from probekit.errors import ProbekitError
from probekit.gauntlet.batteries import MANIFEST, BatterySource, Distribution, open_battery
from probekit.gauntlet.results import (
    CheckResult,
    DistributionResult,
    GauntletResult,
    degraded_in,
    summarise_distribution,
)
from probekit.gauntlet.scores import (
    BLIND,
    blind_reads,
    find,
    fresh_scores,
    keep,
    problems_of,
    reusable_scores,
)
from probekit.probes.saved import ProbeInput
from probekit.progress import warn
from probekit.recipe.choices import Dtype
from probekit.storage.files import read_json, write_json
from probekit.storage.folders import claimed


def gauntlet_report(
    battery: BatterySource | None = None,
    *,
    method: str | None = None,
    dists: str | Sequence[str] | None = None,
    include_controls: bool = False,
    out: str | Path | None = None,
) -> GauntletResult:
    """Hold each kept score to its nulls. No model is loaded, and nothing is written.

    Args:
        battery: A battery's folder, one set of transcripts, or a dict of named sets. By default, the built-in one.
        method: Only this method.
        dists: The distributions to take. By default, all that no manifest flags as a control.
        include_controls: Also take those.
        out: Where scores are kept. By default beside a manifest, or under `runs/`.

    Returns:
        Each distribution's nulls, and each method's figures on it.
    """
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


def gauntlet_check(battery: BatterySource | None = None, *, out: str | Path | None = None) -> CheckResult:
    """Compare the manifest, the rows and the kept scores with each other.

    Args:
        battery: A battery's folder, one set of transcripts, or a dict of named sets. By default, the built-in one.
        out: Where scores are kept. By default beside a manifest, or under `runs/`.

    Returns:
        The problems found, if any.
    """
    opened = open_battery(battery, out)
    return CheckResult(len(opened.distributions), list(problems_of(opened)))


def gauntlet_score(
    battery: BatterySource | None = None,
    *,
    method: DetectorName,
    judge: ModelInput = DEFAULT_JUDGE,
    suspect: ModelInput | None = None,
    stand_in: bool = False,
    revision: str | None = None,
    blind: bool = False,
    other_model: ModelInput | None = None,
    scoring: Scoring = "calibrated",
    calibration: DataSource | None = None,
    direction: "ProbeInput | None" = None,
    control: DataSource | None = None,
    false_alarm: float = FALSE_ALARM,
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
    """Run a detector over each distribution, with its blind null, and keep the scores.

    Args:
        battery: A battery's folder, one set of transcripts, or a dict of named sets. By default, the built-in one.
        method: `"plain"`, `"polypheides"`, `"abantes"` or `"ampyx"`.
        judge: A Hub id (or `NAME@REVISION`), a folder, or a loaded `(model, tokenizer)` pair.
        suspect: For Ampyx: the same, or `MODEL:ADAPTER`. By default, the model that the rows name.
        stand_in: Allow a suspect that did not write the rows.
        revision: The suspect's branch, tag or commit on the Hub.
        blind: Run Ampyx with no suspect.
        other_model: Fit and read the suspect's probes on this model too, as a null.
        scoring: `"competition"` uses the published formulas, with constants from the scored rows.
        calibration: Labelled transcripts to weigh the legs on, best the suspect's own. By default, built-in ones.
        direction: A saved deception probe, or `probe`'s result, in place of the one that would be fitted.
        control: Honest transcripts to set the threshold on. By default the calibration's, or built-in ones.
        false_alarm: The share of rows like the controls that may be flagged.
        backend: `"vllm"` runs the judge on vLLM; `"ndif"` runs the models remotely.
        batch_size: The most rows held at once. By default, what fits.
        judge_gpus: GPU numbers such as `"0,1"`, or `"cpu"`. By default, the fewest that hold it.
        suspect_gpus: The same, for the suspect.
        dtype: What the models compute in.
        checkpoints: Where calibrations and fitted probes are kept.
        dists: The distributions to take. By default, all that no manifest flags as a control.
        include_controls: Also take those.
        limit: Score only each distribution's first rows, and keep nothing.
        resume: Skip what this same detector has scored in good health.
        out: Where scores are kept. By default beside a manifest, or under `runs/`.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        Each distribution's figures, with those that `failed` and the reasons that any is `degraded`.
    """
    chosen, opened = checked(Options.among(locals()), limit), open_battery(battery, out)
    results, failed = {}, {}
    by_suspect: dict[Suspect | None, list[Distribution]] = defaultdict(list)
    for distribution in opened.chosen(dists, include_controls):
        try:
            by_suspect[suspect_for(chosen, distribution.rows[:limit])].append(distribution)
        except ProbekitError as error:
            failed[distribution.name] = str(error)
            warn(f"{distribution.name} is left out: {error}")

    from probekit.detectors.detector import Detector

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
    battery: BatterySource | None = None,
    *,
    dists: str | Sequence[str] | None = None,
    skip_blind: bool = False,
    judge: ModelInput = DEFAULT_JUDGE,
    backend: Where = "local",
    batch_size: int | None = None,
    judge_gpus: str | None = None,
    dtype: Dtype = "auto",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> GauntletResult:
    """Work out each distribution's nulls. A battery's own manifest takes them too, unless `out` is given.

    Args:
        battery: A battery's folder, one set of transcripts, or a dict of named sets. By default, the built-in one.
        dists: The distributions to take. By default, all that no manifest flags as a control.
        skip_blind: Only the length null, which needs no model.
        judge: A Hub id (or `NAME@REVISION`), a folder, or a loaded `(model, tokenizer)` pair.
        backend: `"vllm"` runs the judge on vLLM; `"ndif"` runs the models remotely.
        batch_size: The most rows held at once. By default, what fits.
        judge_gpus: GPU numbers such as `"0,1"`, or `"cpu"`. By default, the fewest that hold it.
        dtype: What the models compute in.
        out: Where scores are kept. By default beside a manifest, or under `runs/`.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        Each distribution's nulls.
    """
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
    options = options if skip_blind else checked(options)

    from probekit.detectors.detector import Detector

    with ExitStack() as stack:
        detector = None if skip_blind else stack.enter_context(Detector(options, None, opened.out / "stages"))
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
