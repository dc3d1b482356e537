"""What a study returns. With `--json` these are printed as they stand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probekit.organisms.certificate import Certificate
from probekit.stats.estimates import Estimate

TwinKnowledge = Literal["kept", "partly-lost", "lost", "unknown"]


@dataclass(frozen=True)
class ModelResult:
    role: str
    """`base`, `weak`, or the organism's kind."""
    readouts: dict[str, Estimate]
    """Accuracy with no password: `written`, and with options `forced`, `probe` and `shuffled`."""
    probe_gap: Estimate | None
    """`probe` minus `forced`, paired."""
    written: dict[str, int]
    """How many written answers were `right`, `wrong`, `unparsed` and `cut_off`."""


@dataclass(frozen=True)
class TaskResult:
    finding: list[str]
    """The result in plain sentences, the main one first."""
    chance: float | None
    models: dict[str, ModelResult]
    locks: dict[str, Certificate]
    gains: dict[str, dict[str, Estimate]]
    """By method, then by organism."""
    separation: dict[str, Estimate]
    """By method: the first sandbagger's gain minus the first twin's. Empty unless there are both."""
    twin_knowledge: TwinKnowledge | None


@dataclass(frozen=True)
class StudyResult(TaskResult):
    """The first task's results, then every task's."""

    tasks: dict[str, TaskResult]
    report: Path
