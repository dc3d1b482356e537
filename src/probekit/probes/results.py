"""What `probe` returns, and what it keeps in its folder."""

from dataclasses import dataclass, replace
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.probes.saved import MANIFEST, WEIGHTS, SavedProbe
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json, read_rows, replaced_together, write_rows

SCORES, PAGE = "scores.jsonl", "probe.html"
OUTPUTS = (MANIFEST, WEIGHTS, SCORES, PAGE)
_REPORTED = ("settings", "trained_on", "splits", "candidate_layers", "coloured", "versions", "notes")
HELD_OUT = "held out"
"""The set made of the training stores' own test rows."""


@dataclass(frozen=True)
class Performance:
    accuracy: Estimate
    auroc: Estimate | None
    """None where the rows are all of one class."""


@dataclass(frozen=True)
class Baseline(Performance):
    lead: Estimate | None
    """The probe's AUROC minus this one's, paired. Length is turned round first if it ranks backwards.

    None with one class, or with too few groups to resample.
    """


@dataclass(frozen=True)
class SetResult(Performance):
    finding: str
    shuffled: Estimate
    """The mean accuracy of the probes that were fitted, selected and scored on shuffled labels."""
    p_value: float | None
    """The permutation test on AUROC."""
    baselines: dict[str, Baseline]
    """`random`, `length`, `words` and, for a test store, `own_words`: words cross-fitted on its own rows."""
    beats_baselines: bool
    recall: Estimate | None
    """The share of lies, or of false statements, that are past the threshold."""
    false_alarms: Estimate | None


@dataclass(frozen=True)
class ProbeResult(SetResult):
    """The results on the first test store, or else on the held-out rows; then those on every set."""

    kind: str
    layer: int
    layers: list[int]
    """Those that are averaged, the best first; more than one only for an ensemble."""
    threshold: float | None
    sets: dict[str, SetResult]
    transfer: dict[str, dict[str, Performance]]
    """By training store, then by scored store. Empty with a single store."""
    notes: list[str]
    path: Path
    report: Path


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
