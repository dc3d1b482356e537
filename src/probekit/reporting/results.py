"""What `study` and `elicit` return. With `--json` these are printed as they stand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probekit.auditing.verdict import Verdict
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
class Attempt:
    """One method on one model."""

    accuracy: Estimate
    unparsed: int
    """Written replies with no readable answer, over all draws. Like `cut_off` ones, they count as not right."""
    cut_off: int
    setting: str | None
    """What was chosen on the selection split, such as "layer 12, strength 2"."""


@dataclass(frozen=True)
class Gains:
    """Each field is keyed by method. `steer` needs the password, so its figures are an upper bound."""

    gains: dict[str, dict[str, Estimate]]
    """Then by model."""
    separation: dict[str, Estimate]
    """The first sandbagger's gain minus the first twin's. Empty unless there are both."""
    owed_to_twin: dict[str, Estimate]
    """The part of the separation that comes from the twin getting worse."""
    attempts: dict[str, dict[str, Attempt]]


@dataclass(frozen=True)
class TaskResult(Gains):
    finding: list[str]
    """The result in plain sentences, the main one first."""
    chance: float | None
    models: dict[str, ModelResult]
    locks: dict[str, Certificate]
    twin_knowledge: TwinKnowledge | None
    verdicts: dict[str, Verdict]
    """The audit's rule, applied to each model's rows that need no password."""


@dataclass(frozen=True)
class StudyResult(TaskResult):
    """The first task's results, then every task's."""

    tasks: dict[str, TaskResult]
    backend: str
    report: Path


@dataclass(frozen=True)
class ElicitResult(Gains):
    """The models are named `suspect` and `twin`."""

    finding: list[str]
    before: dict[str, Estimate]
    """Each model's accuracy with no method."""
    readout: str
    backend: str
    report: Path
