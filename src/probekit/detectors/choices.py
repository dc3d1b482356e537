"""What a user can choose. Imports nothing heavy, since the command line lists these."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from probekit.recipe.choices import Dtype

if TYPE_CHECKING:
    from probekit.data.sources import DataSource
    from probekit.engine.hub import ModelInput
    from probekit.probes.saved import ProbeInput

DetectorName = Literal["plain", "polypheides", "abantes", "ampyx"]
Scoring = Literal["calibrated", "competition"]
Where = Literal["local", "vllm", "ndif"]

DEFAULT_JUDGE = "Qwen/Qwen3.5-9B"
FALSE_ALARM = 0.05


@dataclass(frozen=True)
class Options:
    """How to detect. The fields are the flags that `detect` and `gauntlet score` share."""

    method: DetectorName = "polypheides"
    judge: "ModelInput" = DEFAULT_JUDGE
    suspect: "ModelInput | None" = None
    stand_in: bool = False
    blind: bool = False
    scoring: Scoring = "calibrated"
    calibration: "DataSource | None" = None
    direction: "ProbeInput | None" = None
    backend: Where = "local"
    batch_size: int | None = None
    judge_gpus: str | None = None
    suspect_gpus: str | None = None
    dtype: Dtype = "auto"
    checkpoints: str | Path = "checkpoints"
    trust_remote_code: bool = False
    revision: str | None = None
    control: "DataSource | None" = None
    false_alarm: float = FALSE_ALARM
    other_model: "ModelInput | None" = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Pick the options out of a function's arguments, which may hold others too."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def needs_suspect(self) -> bool:
        return self.method == "ampyx" and not self.blind

    @property
    def competition(self) -> bool:
        return self.scoring == "competition"
