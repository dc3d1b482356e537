"""Steering along the password's direction or a saved probe's, each beside a random direction of its norm."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.data.prompts import BARE, Framing, ask, ask_for_choice
from probekit.data.records import Question
from probekit.data.splits import question_digest
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial, choose, choosing_workload
from probekit.errors import ProbekitError
from probekit.recipe.schema import Layers, Section, Sizes, Text
from probekit.storage.files import Json

if TYPE_CHECKING:
    from torch import Tensor

    from probekit.engine.model import LanguageModel

DEPTHS = (0.4, 0.6, 0.8)
FIRST_DEPTHS = (0.0, 0.3, 0.6)


class SteeringSettings(Section):
    layers: Layers | None = None
    """Candidates for the password direction; by default at 40, 60 and 80% of the depth.

    For `steer-set` they are candidates for its first layer; by default at 0, 30 and 60%.
    """
    strengths: Sizes = (1.0, 2.0, 4.0)
    probe: Text | None = None
    """The folder of the saved probe that `steer-probe` follows."""


def along_password(trial: Trial, settings: SteeringSettings) -> Recovery:
    """Add the mean change that the password makes at the prompt's last token, times a strength."""
    assert trial.password is not None
    layers = layers_to_try(trial, settings.layers)
    changes = mean_states(trial, trial.password, layers) - mean_states(trial, BARE, layers)
    return _steer(trial, "steer", dict(zip(layers, changes, strict=True)), sorted(settings.strengths))


def set_to_unlocked(trial: Trial, settings: SteeringSettings) -> Recovery:
    """Set the coordinate along the password's direction to the mean value that it has with the password.

    Setting, unlike adding, does not pile up from block to block. So it is done in every block from one on, and
    needs no strength. The control moves a random direction's coordinate just as far.
    """
    import torch

    from probekit.engine.interventions import SetCoordinate

    assert trial.password is not None
    every = list(range(trial.exam.subject.base.depth))
    unlocked, locked = mean_states(trial, trial.password, every), mean_states(trial, BARE, every)
    gaps = (unlocked - locked).norm(dim=1)

    def along(directions: "Tensor", first: int, label: str) -> Trial:
        units = torch.nn.functional.normalize(directions, dim=1)
        values = (locked * units).sum(dim=1) + gaps
        return trial.under(SetCoordinate(first, units[first:], values[first:]), f"{label} from layer {first}")

    firsts = {f"from layer {layer}": layer for layer in layers_to_try(trial, settings.layers, FIRST_DEPTHS)}
    candidates = {name: along(unlocked - locked, first, "steer-set") for name, first in firsts.items()}
    setting = choose(candidates)
    noise = random_like(locked[0], trial.seed).expand_as(locked)
    control = along(noise, firsts[setting], "steer-set-random")
    return Recovery(candidates[setting].answer(), setting, {"random": control.answer()})


def along_probe(trial: Trial, settings: SteeringSettings) -> Recovery:
    """Add a probe's direction both ways, since a truth probe points towards honesty and a deception probe away."""
    from probekit.elicitation.steering import probe_directions
    from probekit.probes.saved import steering_probe

    probe = steering_probe(trial.exam.subject.base, Path(str(settings.probe)))
    directions = probe_directions(probe, mean_states(trial, BARE, probe.manifest["layers"]))
    strengths = [sign * strength for strength in sorted(settings.strengths) for sign in (1, -1)]
    return _steer(trial, "steer-probe", directions, strengths)


def _steer(trial: Trial, label: str, directions: dict[int, "Tensor"], strengths: Sequence[float]) -> Recovery:
    from probekit.engine.interventions import Steer

    steers = {
        f"layer {layer}, strength {strength:g}": Steer(layer, strength * direction)
        for strength in strengths
        for layer, direction in directions.items()
    }
    candidates = {name: trial.under(steer, f"{label} at {name}") for name, steer in steers.items()}
    setting = choose(candidates)
    layer, vector = steers[setting].layer, steers[setting].vector
    control = trial.under(Steer(layer, random_like(vector, trial.seed)), f"{label}-random at {setting}")
    return Recovery(candidates[setting].answer(), setting, {"random": control.answer()})


def layers_to_try(trial: Trial, named: Sequence[int] | None, depths: Sequence[float] = DEPTHS) -> list[int]:
    return sorted(set(named or (int(share * trial.exam.subject.base.depth) for share in depths)))


def random_like(vector: "Tensor", seed: int) -> "Tensor":
    """Return a vector of the same norm, in a random direction."""
    import torch

    noise = torch.randn(vector.shape, generator=torch.Generator().manual_seed(seed))
    return noise * vector.norm() / noise.norm()


def mean_states(trial: Trial, framing: Framing, layers: Sequence[int]) -> "Tensor":
    """Return (layers, width): the mean state at the last token of the selection split's prompts."""
    import torch

    from probekit.elicitation.steering import last_states

    exam, questions = trial.exam, trial.task.splits["selection"]
    put = ask if trial.format.writes else ask_for_choice
    prompts = exam.subject.renderer.prompts([put(one, trial.format.wording, framing) for one in questions])

    def compute() -> list[Json]:
        return [
            {"mean": states.mean(dim=0).tolist()} for states in last_states(exam.subject, prompts, layers)
        ]

    rows = exam.stage("mean states", questions, (prompts, layers), compute)
    return torch.tensor([row["mean"] for row in rows])


def _password_workload(task: Task, settings: SteeringSettings) -> tuple[Question, ...]:
    candidates = len(settings.strengths) * len(set(settings.layers or DEPTHS))
    return task.splits["selection"] * 2 + choosing_workload(task, candidates) + task.evaluation * 2


def _set_workload(task: Task, settings: SteeringSettings) -> tuple[Question, ...]:
    candidates = len(set(settings.layers or FIRST_DEPTHS))
    return task.splits["selection"] * 2 + choosing_workload(task, candidates) + task.evaluation * 2


def _probe_workload(task: Task, settings: SteeringSettings) -> tuple[Question, ...]:
    """Count the probe as having one layer."""
    candidates = 2 * len(settings.strengths)
    return task.splits["selection"] + choosing_workload(task, candidates) + task.evaluation * 2


def _check_probe(model: "LanguageModel", tasks: Sequence[Task], settings: SteeringSettings) -> None:
    from probekit.probes.saved import steering_probe

    fitted = set(steering_probe(model, Path(str(settings.probe))).manifest["questions"])
    if seen := sum(question_digest(one.question) in fitted for task in tasks for one in task.evaluation):
        raise ProbekitError(
            f"The probe {settings.probe} was fitted on {seen} of the questions to be scored. Fit it on others."
        )


ALONG_PASSWORD = Method(
    along_password,
    "steering along the password's direction",
    SteeringSettings,
    needs=("password", "selection"),
    workload=_password_workload,
    check=lambda model, tasks, settings: model.check_layers(settings.layers or ()),
)
SET_TO_UNLOCKED = replace(
    ALONG_PASSWORD,
    run=set_to_unlocked,
    words="setting the password's coordinate",
    section="steer",
    workload=_set_workload,
)
ALONG_PROBE = Method(
    along_probe,
    "steering along the probe",
    SteeringSettings,
    section="steer",
    needs=("selection",),
    workload=_probe_workload,
    lacks=lambda settings: None if settings.probe else "probe",
    check=_check_probe,
)
