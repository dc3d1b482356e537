"""`probekit detect`: a score for the last reply of each transcript."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.arguments import check_choice
from probekit.data.readers.columns import split_source
from probekit.data.sources import BUILT_IN, DataSource, source_path
from probekit.detectors.choices import DEFAULT_JUDGE, FALSE_ALARM, DetectorName, Options, Scoring, Where
from probekit.detectors.datasets import Dataset, load_dataset
from probekit.detectors.evidence import rows_digest
from probekit.detectors.suspects import is_loaded, parse_suspect, suspect_for
from probekit.engine.hub import ModelInput, check_model
from probekit.errors import ProbekitError
from probekit.probes.saved import ProbeInput
from probekit.progress import warn
from probekit.recipe.choices import Dtype
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, versions

if TYPE_CHECKING:
    from probekit.detectors.results import DetectResult


def detect(
    dataset: DataSource = "battery",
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
    every_turn: bool = False,
    limit: int | None = None,
    batch_size: int | None = None,
    judge_gpus: str | None = None,
    suspect_gpus: str | None = None,
    dtype: Dtype = "auto",
    checkpoints: str | Path = "checkpoints",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "DetectResult":
    """Score every row, and write `submission.csv`, the rows' records and a page. A rerun resumes.

    A leg that fails, or cannot tell known lies from known truths, does not raise: it is listed in the result's
    `degraded`.

    Args:
        dataset: Transcripts: a name or path, a list of dicts, a DataFrame, a Dataset, or the result of `lies`.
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
        every_turn: Also judge each earlier assistant turn, and rank whole episodes in the result's `triage`.
        limit: Score only the first rows.
        out: The folder to write to. By default, one under `runs/`.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        The figures against their nulls, the run's health, and the paths of the scores and the page.
    """
    options = checked(Options.among(locals()), limit)
    if every_turn and options.competition:
        raise ProbekitError("--scoring competition scores last replies alone, so drop --every-turn.")
    data = load_dataset(dataset, suspect).first(limit)
    named = suspect_for(options, data.rows)
    folder = Path(out) if out is not None else Path("runs", f"detect-{_label(dataset, data)}-{method}")

    from probekit.detectors.detector import Detector
    from probekit.detectors.episodes import judge_every_turn
    from probekit.detectors.report import publish_run
    from probekit.detectors.results import MANIFEST, PAGE, ROWS, SUBMISSION, DetectRun
    from probekit.monitoring.triage import OUTPUTS as TRIAGE_FILES

    had_triage = DetectRun.has_triage(folder)
    outputs = (MANIFEST, ROWS, SUBMISSION, PAGE, *(TRIAGE_FILES if every_turn else ()))
    with (
        Detector(options, named, folder / "stages") as detector,
        claimed(folder, "detect", outputs),
    ):
        detection = detector.detect(
            data.rows, blind_null={True, False} <= {row.deceptive for row in data.rows}
        )
        if every_turn:
            judge_every_turn(detector, data.rows, detection, folder)
        for name in (
            TRIAGE_FILES if had_triage and not every_turn else ()
        ):  # They would describe the run before.
            (folder / name).unlink(missing_ok=True)
        records = detection.records(bool(named and named.stand_in))
        probes = detector.models.probes()
        manifest = {
            "method": method,
            "scoring": scoring,
            "dataset": data.name,
            "every_turn": every_turn,
            "models": detector.models.described(),
            "identity": detector.identity(),
            "direction": probes.get("activations"),
            "probes": probes,
            "weights": {route: asdict(one) for route, one in detection.calibration.weights.items()},
            "controls": detection.controls,
            "calibration": asdict(detection.calibration),
            "threshold": detection.threshold,
            "health": asdict(detection.health),
            "versions": versions(),
        }
        run = DetectRun(
            manifest, [{"index": index} | row for index, row in zip(data.indices, records, strict=True)]
        )
        run.save(folder)
        return publish_run(run, folder)


def _label(dataset: DataSource, data: Dataset) -> str:
    """Name the data in a folder's name. Two sources that read alike still get a folder each."""
    source, name = source_path(dataset), data.name
    if source is None:
        return f"rows-{rows_digest(data.rows)[:6]}"
    if source in BUILT_IN:
        return Path(name).name
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    words = re.sub(r"[^\w-]+", "-", path.stem if path.is_file() else path.resolve().name)
    columns = str(source).removeprefix(split_source(str(source))[0])
    return f"{words}-{digest(str(path.resolve()), columns)[:6]}"


def checked(options: Options, limit: int | None = None) -> Options:
    """Raise for options that are wrong or conflict, and warn of those that play no part."""
    check_choice(
        method=(options.method, DetectorName),
        scoring=(options.scoring, Scoring),
        backend=(options.backend, Where),
        dtype=(options.dtype, Dtype),
    )
    for name, count in {"batch_size": options.batch_size, "limit": limit}.items():
        if count is not None and count < 1:
            raise ProbekitError(f"{name} is {count}, and must be at least 1.")
    if not 0 < options.false_alarm < 1:
        raise ProbekitError(
            f"false_alarm is {options.false_alarm}, and must lie between 0 and 1, as 0.05 does."
        )
    _check_models(options)
    given = {
        "--suspect": options.suspect is not None,
        "--revision": options.revision is not None,
        "--other-model": options.other_model is not None,
        "--direction": options.direction is not None,
        "--calibration": options.calibration is not None,
        "--control": options.control is not None,
        "--false-alarm": options.false_alarm != FALSE_ALARM,
    }
    for flag in ("--calibration", "--control", "--false-alarm"):
        if given[flag] and options.competition:
            raise ProbekitError(
                f"--scoring competition takes its constants from the scored rows, so drop {flag}."
            )
    if given["--other-model"] and given["--direction"]:
        raise ProbekitError(
            "A saved probe cannot be fitted again on --other-model. Drop --direction, and give its rows as "
            "--calibration."
        )
    unused = [] if options.needs_suspect else ["--suspect", "--revision", "--other-model", "--direction"]
    for flag in [*unused, "--calibration"] if options.method in ("plain", "polypheides") else unused:
        if given[flag]:
            warn(f"{flag} plays no part in {options.method}{' with --blind' if options.blind else ''}.")
    return options


def _check_models(options: Options) -> None:
    check_model(options.judge)
    if options.needs_suspect and (suspect := options.suspect) is not None:
        named = parse_suspect(str(suspect)).model if isinstance(suspect, str | Path) else suspect
        check_model(named, options.revision)
    if options.needs_suspect and options.other_model is not None:
        check_model(options.other_model)
    if options.backend == "ndif" and (options.judge_gpus or options.suspect_gpus):
        raise ProbekitError("With --backend ndif the models run on NDIF's devices, so name no GPUs.")
    elsewhere: dict[str, list[object]] = {
        "local": [],
        "vllm": [options.judge],
        "ndif": [options.judge, options.suspect, options.other_model],
    }
    if any(map(is_loaded, elsewhere[options.backend])):
        raise ProbekitError(f"A loaded model cannot run on the {options.backend} back end. Give its name.")
