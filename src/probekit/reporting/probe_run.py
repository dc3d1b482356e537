"""A probe's folder: the probe, and its score for every held-out row."""

from dataclasses import dataclass, replace
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.probes.saved import MANIFEST, WEIGHTS, SavedProbe
from probekit.storage.files import Json, read_rows, write_rows
from probekit.storage.together import replaced_together

SCORES, PAGE = "scores.jsonl", "probe.html"
OUTPUTS = (MANIFEST, WEIGHTS, SCORES, PAGE)
_REPORTED = ("settings", "trained_on", "splits", "candidate_layers", "coloured", "versions", "notes")
HELD_OUT = "held out"
"""The set made of the training stores' own test rows."""


@dataclass(frozen=True)
class ProbeRun:
    probe: SavedProbe
    rows: list[Json]

    @property
    def manifest(self) -> Json:
        return self.probe.manifest

    def save(self, folder: Path) -> None:
        with replaced_together(folder, MANIFEST) as scratch:
            write_rows(scratch / SCORES, self.rows)
            replace(self.probe, manifest=self.manifest | {"scores": len(self.rows)}).save(scratch)

    @classmethod
    def load(cls, folder: Path) -> "ProbeRun":
        run = cls(SavedProbe.load(folder), read_rows(folder / SCORES))
        if missing := [field for field in _REPORTED if field not in run.manifest]:
            raise ProbekitError(f"{folder / MANIFEST} is damaged: it has no {missing[0]}.")
        if len(run.rows) != run.manifest["scores"]:
            raise ProbekitError(
                f"{folder / SCORES} has {len(run.rows)} rows of {run.manifest['scores']}. Fit the probe again."
            )
        return run

    def rows_of(self, name: str, trained_on: str | None = None) -> list[Json]:
        """The main probe's rows, or with `trained_on` one cell of the transfer matrix."""
        return [row for row in self.rows if row["set"] == name and row.get("trained_on") == trained_on]
