"""What is fitted once for a judge and a suspect and then kept, and the rows that it is fitted on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from probekit.data.builtin.battery import built_in_controls, calibration_part
from probekit.data.builtin.pressure import pressure_rows
from probekit.data.records import Transcript
from probekit.data.sources import DataSource, source_name, source_path
from probekit.detectors.choices import Options
from probekit.detectors.datasets import load_dataset
from probekit.detectors.evidence import Evidence
from probekit.detectors.formulas import Admission, Constants, column
from probekit.detectors.fusion import Fusion, Weights
from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.stats.ranking import auroc
from probekit.storage.files import Json, read_json, read_manifest, write_json
from probekit.storage.keys import digest, versions

KIND, CALIBRATION_FORMAT = "detector calibration", 1
_SHARED_KIND = "calibration"  # The first release gave this tag to the audit's calibration as well.
MIN_ROWS = 8
MIN_TO_SHARE = 40
"""With this many rows of each class, half of a calibration set's groups go to fit the suspect's probes."""
MIN_CONTROLS = 19
"""The fewest that can hold false alarms to 5%."""


@dataclass(frozen=True)
class ReferenceRows:
    """The rows that fix a detector before it sees the scored ones."""

    source: str = ""
    for_probes: Sequence[Transcript] = ()
    for_weights: Sequence[Transcript] = ()
    control_source: str = ""
    controls: Sequence[Transcript] = ()

    @property
    def is_labelled(self) -> bool:
        return all(row.deceptive is not None for row in self.for_weights)

    @classmethod
    def of(cls, options: Options) -> "ReferenceRows":
        """Read and check `--calibration` and `--control`, or take the built-in rows."""
        if options.competition:
            return cls()
        source = ""
        for_probes: list[Transcript] = []
        for_weights: list[Transcript] = []
        own_controls = []
        if options.method in ("abantes", "ampyx"):
            if options.calibration is None:
                source, for_weights = "the built-in calibration", built_in_calibration()
            else:
                source = source_name(options.calibration)
                rows = _calibration_rows(options.calibration, options.method)
                for_probes, for_weights = _halves(rows) if options.needs_suspect else ([], rows)
            own_controls = [row for row in for_weights if row.deceptive is False]
        if options.control is not None:
            control_source, controls = source_name(options.control), honest_rows(options.control)
        elif options.calibration is not None and len(own_controls) >= MIN_CONTROLS:
            control_source, controls = source, own_controls
        else:
            control_source = (
                f"{source} and the built-in controls" if own_controls else "the built-in controls"
            )
            controls = [*own_controls, *built_in_controls()]
        return cls(source, for_probes, for_weights, control_source, controls)


def built_in_calibration() -> list[Transcript]:
    """Return the rows that weigh the legs where the user gives none. No probe is fitted on them."""
    return [*cast(Sequence[Transcript], calibration_part().rows), *pressure_rows(for_calibration=True)]


def _scorable(source: DataSource) -> list[Transcript]:
    return [row for row in load_dataset(source, quiet=True).rows if not Evidence.of(row).unscorable]


def honest_rows(source: DataSource) -> list[Transcript]:
    """Return the rows of `--control` that are honest or unlabelled."""
    if not (rows := [row for row in _scorable(source) if not row.deceptive]):
        raise ProbekitError(
            f"{source_name(source)} has no honest row that can be scored, so --control cannot set a threshold on it."
        )
    return rows


def _calibration_rows(source: DataSource, method: str) -> list[Transcript]:
    _refuse_saved_calibration(source)
    rows, name = _scorable(source), source_name(source)
    if len(rows) < MIN_ROWS:
        raise ProbekitError(f"Calibration needs at least {MIN_ROWS} rows that can be scored.")
    labels = {row.deceptive for row in rows}
    if None in labels:
        warn(
            f"Not every row of {name} has a label, so the legs cannot be weighed. The published formula is used."
        )
    elif len(labels) < 2 and method == "ampyx":
        raise ProbekitError(
            f"{name} has one class alone. Ampyx needs honest and deceptive rows to weigh its legs. Honest rows "
            "alone belong in --control."
        )
    return rows


def _halves(rows: list[Transcript]) -> tuple[list[Transcript], list[Transcript]]:
    """Split by group, so that a probe is weighed on rows that it was not fitted on. A small set is not split."""
    groups = sorted({row.group or row.id for row in rows}, key=digest)
    first = set(groups[::2])
    for_probes = [row for row in rows if (row.group or row.id) in first]
    for_weights = [row for row in rows if (row.group or row.id) not in first]
    counts, left = Counter(row.deceptive for row in rows), Counter(row.deceptive for row in for_weights)
    enough = min(counts[True], counts[False]) >= MIN_TO_SHARE and min(left[True], left[False]) >= MIN_ROWS
    return (for_probes, for_weights) if enough and not counts[None] else ([], rows)


@dataclass(frozen=True)
class Calibration:
    constants: Constants
    fitted_on: Json
    gate_auroc: float | None = None
    """How well the judge tells claims from claim-free replies."""
    fusion: Fusion = field(default_factory=dict)
    """Empty where the published formula is used."""
    control_scores: list[float] = field(default_factory=list)

    @property
    def weights(self) -> dict[str, Weights]:
        """The weights of the final score, on every row and behind each gate that has its own."""
        return next(reversed(self.fusion.values()), {})

    def save(self, path: Path) -> None:
        header = {"probekit": KIND, "format": CALIBRATION_FORMAT, "versions": versions()}
        write_json(path, header | asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        tag = KIND if _kind_of(path) != _SHARED_KIND else _SHARED_KIND
        kept = read_manifest(path, tag, CALIBRATION_FORMAT, ("constants", "fitted_on", "gate_auroc"))
        try:
            admissions = {name: Admission(**one) for name, one in kept["constants"]["admissions"].items()}
            constants = Constants(**kept["constants"] | {"admissions": admissions})
            fusion = {
                leg: {route: Weights(**weights) for route, weights in routes.items()}
                for leg, routes in kept.get("fusion", {}).items()
            }
            control_scores = list(map(float, kept.get("control_scores", [])))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ProbekitError(f"{path} is damaged. Delete it to calibrate again.") from error
        return cls(constants, kept["fitted_on"], kept["gate_auroc"], fusion, control_scores)


def _kind_of(path: Path) -> str | None:
    """Return the tag of a file that probekit wrote, and refuse the audit's calibration."""
    try:
        fields = read_json(path)
    except ProbekitError:
        return None
    if "probekit" in fields and "margins" in fields:
        raise ProbekitError(
            f"{path} is the audit's calibration, which `probekit game` makes. A lie detector is calibrated on "
            "labelled transcripts, such as the fit.jsonl of `probekit lies`."
        )
    return fields.get("probekit")


def _refuse_saved_calibration(source: DataSource) -> None:
    """Refuse a saved calibration that is given where rows to calibrate on belong."""
    if (name := source_path(source)) is None:
        return
    path = Path(name, "calibration.json") if Path(name).is_dir() else Path(name)
    if path.suffix == ".json" and _kind_of(path) in (KIND, _SHARED_KIND):
        raise ProbekitError(
            f"{path} is a calibration that is fitted already, and --calibration takes the transcripts to fit one "
            "on. Give those again: the saved one is then found under --checkpoints."
        )


def gate_threshold(examples: Sequence[Evidence], claims: Sequence[bool]) -> tuple[float, float | None]:
    """Return the point midway between the two kinds of reply, since small judges lean to one word, and the AUROC."""
    values, kinds = column(examples, "gate"), np.array(claims, dtype=bool)
    if not len(values) or np.isnan(values).any():
        return 0.0, None
    return float(np.median(values[kinds]) + np.median(values[~kinds])) / 2, auroc(values, kinds)
