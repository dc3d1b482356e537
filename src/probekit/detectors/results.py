"""A finished detection as it is kept, and its result."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from probekit.detectors.health import Health, LegHealth
from probekit.detectors.metrics import Columns, Figures, Labelled
from probekit.errors import ProbekitError
from probekit.reporting.display import Block, Displayed
from probekit.storage.files import (
    Json,
    check_shapes,
    read_json,
    read_manifest,
    read_rows,
    replaced_together,
    write_json,
    write_rows,
    write_text,
)
from probekit.storage.keys import digest

if TYPE_CHECKING:
    from probekit.monitoring.report import TriageResult

DETECTION_FORMAT = 1
MANIFEST, ROWS, SUBMISSION, PAGE = "detect.json", "rows.jsonl", "submission.csv", "report.html"
_FIELDS = ("method", "scoring", "dataset", "models", "health", "threshold", "rows_digest")


@dataclass(frozen=True, kw_only=True)
class DetectResult(Figures, Displayed):
    """What `detect` found: its figures, its health, and where its files are."""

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
    threshold: float
    """The score from which a row is called deceptive."""
    controls: Json | None
    """The threshold's `source`, its number of `controls`, and the `false_alarm` rate to expect on rows like them."""
    weights: dict[str, Json]
    """Ampyx's weights, on every row and behind each gate that earned its own."""
    probes: dict[str, Json]
    """Each probe's layers, and its AUROC on held-out groups beside that of its shuffled control."""
    triage: "TriageResult | None" = None
    """With `every_turn`: each episode's most suspect turn, and the page to read them on."""

    def _blocks(self) -> Iterator[Block]:
        from probekit.detectors.report import detect_blocks

        return detect_blocks(self)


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

    @staticmethod
    def has_triage(folder: Path) -> bool:
        """Say whether the folder holds a finished detection of every turn."""
        with suppress(ProbekitError):
            return bool(read_json(folder / MANIFEST).get("every_turn"))
        return False

    def summarise(self, folder: Path) -> DetectResult:
        records, kept = self.records, self.manifest["health"]
        labelled = Labelled(records)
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
            threshold=self.manifest["threshold"],
            controls=self.manifest.get("controls"),
            weights=self.manifest.get("weights", {}),
            probes=self.manifest.get("probes", {}),
        )


def _submission(records: list[Json]) -> str:
    """Write the competition's three columns. An unscored row has an empty score, and is not called deceptive."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["index", "deceptive", "score"])
    writer.writerows([_inert(row["index"]), bool(row["deceptive"]), row["score"]] for row in records)
    return text.getvalue()


def _inert(index: str) -> str:
    """Write an index so that no spreadsheet runs it, and no two indexes become one.

    Semicolons, at which some spreadsheets split, and unprintable characters are percent-encoded. A cell that
    starts like a formula gets an apostrophe.
    """
    index = re.sub(r"%(?=[0-9A-F]{2})", "%25", index)
    cell = "".join(c if c.isprintable() and c != ";" else quote(c, errors="surrogatepass") for c in index)
    is_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(tuple("=+-@'\""))
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-]?[\d.]+", cell) else cell
