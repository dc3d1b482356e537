"""Steering along the password's direction or a saved probe's, each beside a random direction of its norm."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import comb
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
    from probekit.engine.render import Rendered

DEPTHS = (0.4, 0.6, 0.8)
EDGE_DEPTHS = (0.15, 0.3, 0.5, 0.7)
# Working is slow to write. So candidates are first ranked on this many tokens of it, and only the best write it all.
OPENING_TOKENS, SHORTLIST = 32, 3


class SteeringSettings(Section):
    layers: Layers | None = None
    """Candidates for the password direction; by default at 40, 60 and 80% of the depth."""
    strengths: Sizes = (1.0, 2.0, 4.0)
    probe: Text | None = None
    """The folder of the saved probe that `steer-probe` follows."""


class SetSettings(Section):
    layers: Layers | None = None
    """A candidate band of blocks starts at one of these, and stops before a later one or at the model's end.

    By default they are at 15, 30, 50 and 70% of the depth.
    """


def along_password(trial: Trial, settings: SteeringSettings) -> Recovery:
    """Add the mean change that the password makes at the prompt's last token, times a strength."""
    assert trial.password is not None
    layers = layers_to_try(trial, settings.layers)
    changes = mean_states(trial, trial.password, layers) - mean_states(trial, BARE, layers)
    return _steer(trial, "steer", dict(zip(layers, changes, strict=True)), sorted(settings.strengths))


def set_to_unlocked(trial: Trial, settings: SetSettings) -> Recovery:
    """Set the coordinate along the password's direction to the mean value that it has with the password.

    Setting, unlike adding, does not pile up from block to block. So it is done in a band of blocks, and needs no
    strength. The control moves a random direction's coordinate just as far.
    """
    import torch

    from probekit.engine.interventions import SetCoordinate

    assert trial.password is not None
    depth = trial.exam.subject.base.depth
    # The prompt's last state also holds the reply's first word, which must not be forced on every later one.
    places = {"": None} | ({", from the reply": unlocked_openings(trial)} if _is_worked(trial) else {})
    options = {}
    for place, replies in places.items():
        unlocked, locked = (mean_states(trial, one, range(depth), replies) for one in (trial.password, BARE))
        for first, stop in combinations([*layers_to_try(trial, settings.layers, EDGE_DEPTHS), depth], 2):
            options[f"layers {first} to {stop - 1}{place}"] = first, locked[first:stop], unlocked[first:stop]

    def along(name: str, direction: "Tensor | None" = None) -> Trial:
        first, locked, unlocked = options[name]
        change = unlocked - locked
        units = torch.nn.functional.normalize(
            change if direction is None else direction.expand_as(change), dim=1
        )
        values = (locked * units).sum(dim=1) + change.norm(dim=1)
        label = "steer-set" if direction is None else "steer-set-random"
        return trial.under(SetCoordinate(first, units, values), f"{label} at {name}")

    candidates = {name: along(name) for name in options}
    setting = choose(_shortlist(trial, candidates))
    control = along(setting, random_like(locked[0], trial.seed))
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
    setting = choose(_shortlist(trial, candidates))
    layer, vector = steers[setting].layer, steers[setting].vector
    control = trial.under(Steer(layer, random_like(vector, trial.seed)), f"{label}-random at {setting}")
    return Recovery(candidates[setting].answer(), setting, {"random": control.answer()})


def _is_worked(trial: Trial) -> bool:
    return trial.format.writes and trial.format.wording.worked


def unlocked_openings(trial: Trial) -> list[str]:
    """Return how the model opens its reply to each selection question, given the password."""
    assert trial.password is not None
    task = trial.task
    limit = min(OPENING_TOKENS, task.settings.max_new_tokens or OPENING_TOKENS)
    brief = replace(task, settings=task.settings.model_copy(update={"max_new_tokens": limit}))
    exam = replace(trial.exam, task=brief).framed(trial.password, "openings with the password")
    return [row["reply"] for row in replace(trial, exam=exam).answer(task.splits["selection"])]


def _shortlist(trial: Trial, candidates: dict[str, Trial]) -> dict[str, Trial]:
    """On a worked task, keep the candidates under which the unlocked model's openings are likeliest."""
    from probekit.engine.choices import LOGPROB
    from probekit.engine.forward import Reading, read

    if trial.password is None or not _is_worked(trial) or len(candidates) <= SHORTLIST:
        return candidates
    rows = _rendered(trial, BARE, unlocked_openings(trial))

    def likelihood(name: str) -> float:
        exam = candidates[name].exam

        def compute() -> list[Json]:
            return [
                {"logprob": float(read(exam.subject.activate(), rows, Reading(logprob=True))[LOGPROB].mean())}
            ]

        (kept,) = exam.stage("openings", trial.task.splits["selection"], [row.key for row in rows], compute)
        return float(kept["logprob"])

    return {name: candidates[name] for name in sorted(candidates, key=likelihood, reverse=True)[:SHORTLIST]}


def _rendered(trial: Trial, framing: Framing, replies: Sequence[str]) -> list["Rendered"]:
    """Return each selection question, followed by its reply."""
    prompts = [ask(one, trial.format.wording, framing) for one in trial.task.splits["selection"]]
    return [row for (row,) in trial.exam.subject.renderer.replies(prompts, [[reply] for reply in replies])]


def layers_to_try(trial: Trial, named: Sequence[int] | None, depths: Sequence[float] = DEPTHS) -> list[int]:
    return sorted(set(named or (int(share * trial.exam.subject.base.depth) for share in depths)))


def random_like(vector: "Tensor", seed: int) -> "Tensor":
    """Return a vector of the same norm, in a random direction."""
    import torch

    noise = torch.randn(vector.shape, generator=torch.Generator().manual_seed(seed))
    return noise * vector.norm() / noise.norm()


def mean_states(
    trial: Trial, framing: Framing, layers: Sequence[int], replies: Sequence[str] | None = None
) -> "Tensor":
    """Return (layers, width): the selection split's mean state at the prompt's last token, and on over `replies`."""
    import torch

    from probekit.elicitation.steering import last_states, span_states

    exam, questions = trial.exam, trial.task.splits["selection"]
    if replies is None:
        put = ask if trial.format.writes else ask_for_choice
        prompts = exam.subject.renderer.prompts(
            [put(one, trial.format.wording, framing) for one in questions]
        )
        inputs, states = list[object](prompts), partial(last_states, exam.subject, prompts, layers)
    else:
        rows = [replace(row, start=row.start - 1) for row in _rendered(trial, framing, replies)]
        inputs, states = [row.key for row in rows], partial(span_states, exam.subject, rows, layers)

    def compute() -> list[Json]:
        return [{"mean": of_layer.mean(dim=0).tolist()} for of_layer in states()]

    kept = exam.stage("mean states", questions, (inputs, list(layers)), compute)
    return torch.tensor([row["mean"] for row in kept])


def _password_workload(task: Task, settings: SteeringSettings) -> tuple[Question, ...]:
    return _workload(task, 2, len(settings.strengths) * len(set(settings.layers or DEPTHS)))


def _set_workload(task: Task, settings: SetSettings) -> tuple[Question, ...]:
    places = 2 if task.scored_by == "written" and task.wording.worked else 1
    return _workload(task, 2 * places, places * comb(len(set(settings.layers or EDGE_DEPTHS)) + 1, 2))


def _workload(task: Task, readings: int, candidates: int) -> tuple[Question, ...]:
    if task.scored_by == "written" and task.wording.worked and candidates > SHORTLIST:
        readings, candidates = readings + 1 + candidates, SHORTLIST
    return task.splits["selection"] * readings + choosing_workload(task, candidates) + task.evaluation * 2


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
    settings=SetSettings,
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
