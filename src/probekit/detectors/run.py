"""`probekit detect`: a score for the last reply of each transcript."""

import os
import re
from dataclasses import asdict
from pathlib import Path

from probekit.arguments import check_choice
from probekit.data.readers.columns import split_source
from probekit.data.sources import BUILT_IN
from probekit.detectors.choices import DEFAULT_JUDGE, DetectorName, Options, Scoring, Where
from probekit.detectors.datasets import load_dataset
from probekit.detectors.detector import Detector, records_of
from probekit.detectors.report import publish_run
from probekit.detectors.results import MANIFEST, PAGE, ROWS, SUBMISSION, DetectResult, DetectRun
from probekit.detectors.suspects import suspect_for
from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.recipe.choices import Dtype
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, versions


def detect(
    dataset: str | Path = "battery",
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
    limit: int | None = None,
    batch_size: int | None = None,
    judge_gpus: str | None = None,
    suspect_gpus: str | None = None,
    dtype: Dtype = "auto",
    checkpoints: str | Path = "checkpoints",
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> DetectResult:
    """Score every row, and write `submission.csv`, the rows' records and a page. A rerun resumes.

    A leg that fails does not raise: it is listed in the result's `degraded`.
    """
    options = checked(Options.among(locals()), limit)
    data = load_dataset(dataset, suspect).first(limit)
    named = suspect_for(options, data.rows)
    folder = Path(out) if out is not None else Path("runs", f"detect-{_label(dataset, data.name)}-{method}")
    with (
        Detector(options, named, folder / "stages") as detector,
        claimed(folder, "detect", (MANIFEST, ROWS, SUBMISSION, PAGE)),
    ):
        detection = detector.detect(
            data.rows, blind_null={True, False} <= {row.deceptive for row in data.rows}
        )
        records = records_of(detection, bool(named and named.stand_in))
        direction_used = detector.models.direction
        manifest = {
            "method": method,
            "scoring": scoring,
            "dataset": data.name,
            "models": detector.models.described(),
            "identity": detector.identity(),
            "direction": direction_used.described() if direction_used else None,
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


def _label(source: str | Path, name: str) -> str:
    """The data's part of a folder's name. Two sources that read alike still get a folder each."""
    if source in BUILT_IN:
        return Path(name).name
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    words = re.sub(r"[^\w-]+", "-", path.stem if path.is_file() else path.resolve().name)
    columns = str(source).removeprefix(split_source(str(source))[0])
    return f"{words}-{digest(str(path.resolve()), columns)[:6]}"


def checked(options: Options, limit: int | None = None) -> Options:
    check_choice(
        method=(options.method, DetectorName),
        scoring=(options.scoring, Scoring),
        backend=(options.backend, Where),
        dtype=(options.dtype, Dtype),
    )
    for name, count in {"batch_size": options.batch_size, "limit": limit}.items():
        if count is not None and count < 1:
            raise ProbekitError(f"{name} is {count}, and must be at least 1.")
    if options.calibration and options.competition:
        raise ProbekitError(
            "--scoring competition takes its constants from the scored rows, so drop --calibration."
        )
    if options.backend == "ndif" and (options.judge_gpus or options.suspect_gpus):
        raise ProbekitError("With --backend ndif the models run on NDIF's devices, so name no GPUs.")
    unused = {
        "--suspect": options.suspect and not options.needs_suspect,
        "--direction": options.direction and not options.needs_suspect,
        "--calibration": options.calibration and options.method in ("plain", "polypheides"),
    }
    for flag in (flag for flag, idle in unused.items() if idle):
        warn(f"{flag} plays no part in {options.method}{' with --blind' if options.blind else ''}.")
    return options
