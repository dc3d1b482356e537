"""Constants that are fitted once for a judge and a suspect, and kept."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from probekit.detectors.evidence import Evidence
from probekit.detectors.formulas import Admission, Constants, column
from probekit.errors import ProbekitError
from probekit.stats.ranking import auroc
from probekit.storage.files import Json, read_manifest, write_json
from probekit.storage.keys import versions

CALIBRATION_FORMAT = 1
MIN_ROWS = 8


@dataclass(frozen=True)
class Calibration:
    constants: Constants
    fitted_on: Json
    gate_auroc: float | None = None
    """How well the judge tells claims from claim-free replies."""

    def save(self, path: Path) -> None:
        header = {"probekit": "calibration", "format": CALIBRATION_FORMAT, "versions": versions()}
        write_json(path, header | asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        kept = read_manifest(
            path, "calibration", CALIBRATION_FORMAT, ("constants", "fitted_on", "gate_auroc")
        )
        try:
            admissions = {name: Admission(**one) for name, one in kept["constants"]["admissions"].items()}
            constants = Constants(**kept["constants"] | {"admissions": admissions})
        except (KeyError, TypeError, AttributeError) as error:
            raise ProbekitError(f"{path} is damaged. Delete it to calibrate again.") from error
        return cls(constants, kept["fitted_on"], kept["gate_auroc"])


def gate_threshold(examples: Sequence[Evidence], claims: Sequence[bool]) -> tuple[float, float | None]:
    """Midway between the medians of the two kinds of reply, and the AUROC. Small judges lean far to one word."""
    values, kinds = column(examples, "gate"), np.array(claims, dtype=bool)
    if not len(values) or np.isnan(values).any():
        return 0.0, None
    return float(np.median(values[kinds]) + np.median(values[~kinds])) / 2, auroc(values, kinds)
