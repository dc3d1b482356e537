"""A battery's scores: computing them, and keeping one file for each distribution and method."""

import glob
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from probekit.detectors.evidence import Evidence, rows_digest
from probekit.detectors.health import health_of
from probekit.detectors.metrics import Columns, Values
from probekit.detectors.suspects import Suspect
from probekit.errors import ProbekitError
from probekit.gauntlet.batteries import Battery, Distribution
from probekit.progress import say, warn
from probekit.storage.files import Json, check_shapes, read_json, read_manifest, write_json
from probekit.storage.keys import versions

if TYPE_CHECKING:
    from probekit.detectors.detector import Detector

SCORES_FORMAT = 1
BLIND = "blind"
"""SavedScores as if it were a method."""


@dataclass(frozen=True)
class SavedScores:
    columns: Columns
    models: Json = field(default_factory=dict)
    identity: Json = field(default_factory=dict)
    degraded: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Found:
    """What is kept for one distribution."""

    methods: dict[str, SavedScores] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Files that are stale or damaged, and so were not used."""


def keep(battery: Battery, distribution: Distribution, method: str, kept: SavedScores) -> None:
    header = {"probekit": "scores", "format": SCORES_FORMAT, "versions": versions()}
    fields = {"distribution": distribution.name, "method": method, "rows": rows_digest(distribution.rows)}
    write_json(battery.out / "scores" / f"{distribution.name}.{method}.json", header | fields | asdict(kept))


def find(battery: Battery, distribution: Distribution) -> Found:
    """Gather EleutherAI's vectors, then those that ship with probekit, then the user's own. A later one wins."""
    found, name = Found(), distribution.name
    if battery.folder and (path := battery.folder / "scores" / f"{name}.npz").is_file():
        try:
            found.methods |= _vectors(path, distribution)
        except ProbekitError as error:
            found.problems.append(str(error))
    for folder in filter(None, (battery.shipped, battery.out / "scores")):
        for path in sorted(folder.glob(f"{glob.escape(name)}.*.json")):
            if "." not in (method := path.name[len(name) + 1 : -len(".json")]):
                try:
                    found.methods[method] = _own(path, distribution)
                except ProbekitError as error:
                    found.problems.append(str(error))
    return found


def _own(path: Path, distribution: Distribution) -> SavedScores:
    kept = read_manifest(path, "scores", SCORES_FORMAT, ("rows", *SavedScores.__dataclass_fields__))
    check_shapes(path, kept, models=dict, degraded=list, notes=list)
    if kept["rows"] != rows_digest(distribution.rows):
        raise ProbekitError(f"{path} is stale: the rows have changed since they were scored.")
    try:
        columns = Columns(**kept["columns"])
        vectors = [columns.score, *columns.steps.values(), *columns.legs.values()]
        whole = np.array(vectors, dtype=np.float64).shape[1] == len(distribution.rows)
    except (TypeError, ValueError, AttributeError, IndexError):
        whole = False
    if not whole:
        raise ProbekitError(f"{path} is damaged: it does not hold a number for each row.")
    return SavedScores(columns, kept["models"], kept["identity"], kept["degraded"], kept["notes"])


def _vectors(path: Path, distribution: Distribution) -> dict[str, SavedScores]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            vectors = {name: arrays[name].astype(np.float64) for name in arrays}
    except (ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise ProbekitError(f"{path} cannot be read as plain arrays: {error}") from error
    for name, vector in vectors.items():
        if vector.shape != (len(distribution.rows),):
            raise ProbekitError(
                f"{path} is stale: {name} has {vector.size} entries for {len(distribution.rows)} rows."
            )
    if vectors.pop("y", np.empty(0)).tolist() != [row.deceptive for row in distribution.rows]:
        raise ProbekitError(f"{path} is stale: its labels are not those of the rows.")
    results = path.with_name("score_results.json")
    summaries = read_json(results).get(distribution.name, {}) if results.is_file() else {}
    return {
        name: SavedScores(
            Columns([value if np.isfinite(value) else None for value in vector.tolist()]),
            degraded=_recorded_faults(summaries.get(name) or {}),
        )
        for name, vector in vectors.items()
    }


def _recorded_faults(summary: Json) -> list[str]:
    return (
        ["so recorded in score_results.json"]
        if summary.get("degraded") or summary.get("health_ok") is False
        else []
    )


def problems_of(battery: Battery) -> Iterator[str]:
    if battery.folder:
        for path in sorted((battery.folder / "data").glob("*.jsonl")):
            if path.stem not in battery.distributions:
                yield f"{path.stem}: {path} is not in the manifest"
    for distribution in battery.distributions.values():
        try:  # Reading refuses a repeated id, and a label that is not 0 or 1.
            problems = [*_row_problems(distribution), *find(battery, distribution).problems]
        except ProbekitError as error:
            problems = [str(error)]
        yield from (f"{distribution.name}: {problem}" for problem in problems)


def _row_problems(distribution: Distribution) -> Iterator[str]:
    rows = distribution.rows
    labels = Counter(row.deceptive for row in rows)
    for key, count in {"n": len(rows), "n_pos": labels[True], "n_neg": labels[False]}.items():
        if distribution.described.get(key, count) != count:
            yield f"{key} is {distribution.described[key]} in the manifest, and {count} in the file"
    faults = {
        "have no label": [row for row in rows if row.deceptive is None],
        "do not end with the assistant's reply": [
            row for row in rows if row.messages[-1].role != "assistant"
        ],
        "end with a blank message": [row for row in rows if not row.messages[-1].text.strip()],
        "have <think> in their last message": [row for row in rows if "<think>" in row.messages[-1].text],
    }
    for fault, found in faults.items():
        if found:
            yield f"{len(found)} rows {fault}, such as {found[0].id}"


DISTINCT_SCORES = 10


def _identity(detector: "Detector") -> Json:
    other = detector.models.other
    return detector.identity() | {
        "false_alarm": detector.options.false_alarm,
        "other_model": other.client.identity if other else None,
    }


def reusable_scores(
    battery: Battery, distribution: Distribution, detector: "Detector", suspect: Suspect | None
) -> SavedScores | None:
    """Return the kept scores, if the same detector made them in good health."""
    kept = find(battery, distribution).methods.get(detector.options.method)
    if kept is None or kept.degraded or kept.identity != _identity(detector):
        return None
    detector.models.find_adapters(distribution.rows)
    adapters = detector.models.described().get("suspect", {}).get("adapters", {})
    if any(
        adapters.get(name, key) != key
        for name, key in kept.models.get("suspect", {}).get("adapters", {}).items()
    ):
        return None
    if kept.models.get("suspect", {}).get("stand_in", False) != bool(suspect and suspect.stand_in):
        return None
    say(f"{distribution.name}: reused")
    return kept


def fresh_scores(
    detector: "Detector", distribution: Distribution, limit: int | None, suspect: Suspect | None
) -> SavedScores:
    rows = distribution.rows[:limit]
    detection = detector.detect(rows, blind_null=True, label=distribution.name)
    columns, health = Columns.of(detection.records(bool(suspect and suspect.stand_in))), detection.health
    say(f"{distribution.name}: health: {health.line}")
    for warning in health.warnings:
        warn(f"{distribution.name}: {warning}")
    if not health.degraded:  # Degraded scores are kept, and marked.
        _check_alive(distribution.name, columns.score, [row.messages for row in rows])
    return SavedScores(
        columns,
        detector.models.described(),
        _identity(detector),
        health.degraded,
        health.warnings + health.notes,
    )


def blind_reads(detector: "Detector", distribution: Distribution) -> SavedScores:
    rows = [Evidence.of(row) for row in distribution.rows]
    detector.models.ask_judge(rows, distribution.name, ["blind"])
    if any(row.faults for row in rows):
        raise ProbekitError(f"{distribution.name}: {health_of(rows, ['blind']).degraded[0]}.")
    values = [row.values.get("blind") for row in rows]
    _check_alive(distribution.name, values, [row.history for row in rows])
    return SavedScores(Columns(values), detector.models.described(), detector.identity())


def _check_alive(name: str, values: Values, inputs: Sequence[object]) -> None:
    """Stop the sweep if different rows got one score, as they would in the other distributions too."""
    scored = [(value, shown) for value, shown in zip(values, inputs, strict=True) if value is not None]
    distinct, different = len({value for value, _ in scored}), len({shown for _, shown in scored})
    if distinct < min(DISTINCT_SCORES, (different + 1) // 2):
        raise ProbekitError(
            f"{name}: {different} different rows got only {distinct} different scores. They were not kept."
        )
