"""What `probe` returns. With `--json` these are printed as they stand."""

from dataclasses import dataclass
from pathlib import Path

from probekit.stats.estimates import Estimate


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
