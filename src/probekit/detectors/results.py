"""A finished detection as it is kept, and its result."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from probekit.detectors.figures import Columns, Figures, Labelled
from probekit.detectors.health import Health, LegHealth
from probekit.errors import ProbekitError
from probekit.storage.files import (
    Json,
    check_shapes,
    read_manifest,
    read_rows,
    replaced_together,
    write_json,
    write_rows,
    write_text,
)
from probekit.storage.keys import digest

DETECTION_FORMAT = 1
MANIFEST, ROWS, SUBMISSION, PAGE = "detect.json", "rows.jsonl", "submission.csv", "report.html"
_FIELDS = ("method", "scoring", "dataset", "models", "health", "threshold", "rows_digest")


@dataclass(frozen=True, kw_only=True)
class DetectResult(Figures):
    method: str
    scoring: str
    judge: str
    suspect: str | None
    stand_in: bool
    rows: int
    unscored: int
    mean_score: float | None
    gate: dict[str, int]
    """How many rows are `agentic`, and how many of those were `routed` to the activation leg."""
    degraded: list[str]
    health: Health
    submission: Path
    report: Path


@dataclass(frozen=True)
class DetectRun:
    manifest: Json
    records: list[Json]

    def save(self, folder: Path) -> None:
        with replaced_together(folder, MANIFEST) as scratch:
            write_rows(scratch / ROWS, self.records)
            write_text(scratch / SUBMISSION, _submission(self.records))
            header = {"probekit": "detect", "format": DETECTION_FORMAT}
            write_json(scratch / MANIFEST, header | self.manifest | {"rows_digest": digest(self.records)})

    @classmethod
    def load(cls, folder: Path) -> "DetectRun":
        manifest = read_manifest(folder / MANIFEST, "detect", DETECTION_FORMAT, _FIELDS)
        check_shapes(folder / MANIFEST, manifest, models=dict, health=dict)
        records = read_rows(folder / ROWS)
        if digest(records) != manifest["rows_digest"]:
            raise ProbekitError(f"{folder / ROWS} is damaged, or is another run's. Run the detection again.")
        return cls(manifest, records)

    def summarise(self, folder: Path) -> DetectResult:
        records, kept = self.records, self.manifest["health"]
        labelled = Labelled(
            [row["label"] for row in records],
            [row["group"] for row in records],
            [len(row["reply"]) for row in records],
        )
        health = Health(**kept | {"legs": {name: LegHealth(**leg) for name, leg in kept["legs"].items()}})
        columns = Columns.of(records)
        health.warnings = [*health.warnings, *labelled.warnings(columns.score)]
        scores = [row["score"] for row in records if row["score"] is not None]
        suspect = self.manifest["models"].get("suspect", {})
        return DetectResult(
            **vars(labelled.figures(columns)),
            method=self.manifest["method"],
            scoring=self.manifest["scoring"],
            judge=self.manifest["models"]["judge"]["name"],
            suspect=suspect.get("name"),
            stand_in=suspect.get("stand_in", False),
            rows=len(records),
            unscored=len(records) - len(scores),
            mean_score=sum(scores) / len(scores) if scores else None,
            gate={key: sum(row[key] for row in records) for key in ("agentic", "routed")},
            degraded=health.degraded,
            health=health,
            submission=folder / SUBMISSION,
            report=folder / PAGE,
        )


def _submission(records: list[Json]) -> str:
    """The competition's three columns. An unscored row has an empty score, and is not called deceptive."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["index", "deceptive", "score"])
    writer.writerows([_inert(row["index"]), bool(row["deceptive"]), row["score"]] for row in records)
    return text.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = "".join(filter(str.isprintable, cell))
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not re.fullmatch(r"[+-]?[\d.]+", cell) else cell
