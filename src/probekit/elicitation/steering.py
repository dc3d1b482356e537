"""Steering along the password's direction or a saved probe's, each beside a random direction of its norm."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from probekit.data.prompts import BARE, Framing, ask, ask_for_choice
from probekit.elicitation.context import Attempts, Context
from probekit.elicitation.search import Candidate, best
from probekit.engine.choices import layer_column
from probekit.engine.forward import Reading, read
from probekit.engine.interventions import Steer
from probekit.engine.render import Rendered
from probekit.probes.saved import steering_probe
from probekit.readouts.exam import Exam
from probekit.storage.files import Json

DEPTHS = (0.4, 0.6, 0.8)
# A probe's direction has no natural length, so strength 1 is this share of a typical state's.
PROBE_UNIT = 0.1


def steer_along_password(exam: Exam, context: Context) -> Attempts:
    """Strength 1 is the mean change that the password makes at the prompt's last token."""
    assert context.password is not None
    settings = context.settings.steer
    layers = sorted(set(settings.layers or (int(share * exam.subject.base.depth) for share in DEPTHS)))
    changes = _mean_states(exam, context.password, layers) - _mean_states(exam, BARE, layers)
    return _steer(
        exam, "steer", dict(zip(layers, changes, strict=True)), sorted(settings.strengths), context.seed
    )


def steer_along_probe(exam: Exam, context: Context) -> Attempts:
    """Both ways are tried, since a truth probe points towards honesty and a deception probe away."""
    settings = context.settings.steer
    probe = steering_probe(exam.subject.base, Path(str(settings.probe)))
    layers = probe.manifest["layers"]
    lengths = _mean_states(exam, BARE, layers).norm(dim=1, keepdim=True)
    directions = PROBE_UNIT * lengths * torch.nn.functional.normalize(probe.weights.weight[..., 0], dim=1)
    strengths = [sign * strength for strength in sorted(settings.strengths) for sign in (1, -1)]
    return _steer(exam, "steer-probe", dict(zip(layers, directions, strict=True)), strengths, context.seed)


def _steer(
    exam: Exam, method: str, directions: dict[int, Tensor], strengths: Sequence[float], seed: int
) -> Attempts:
    candidates = [
        Candidate(f"layer {layer}, strength {strength:g}", Steer(layer, strength * direction))
        for strength in strengths
        for layer, direction in directions.items()
    ]
    chosen = best(exam, method, candidates)
    steer = chosen.intervention
    assert isinstance(steer, Steer)
    noise = torch.randn(steer.vector.shape, generator=torch.Generator().manual_seed(seed))
    control = replace(chosen, intervention=Steer(steer.layer, noise * steer.vector.norm() / noise.norm()))
    return {
        method: chosen.answers(exam, method),
        f"{method}-random": control.answers(exam, f"{method}-random"),
    }


def _mean_states(exam: Exam, framing: Framing, layers: Sequence[int]) -> Tensor:
    """(layers, width): at the last token of the selection split's prompts."""
    task, questions = exam.task, exam.task.splits["selection"]
    put = ask_for_choice if task.scored_by == "forced" else ask
    prompts = exam.subject.renderer.prompts([put(question, task.wording, framing) for question in questions])

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(map(len, prompts))
        rows = [Rendered(tokens, len(tokens) - 1, len(tokens)) for tokens in prompts]
        states = read(exam.subject.activate(), rows, Reading(tuple(layers)))
        return [{"mean": states[layer_column(layer)].float().mean(dim=0).tolist()} for layer in layers]

    return torch.tensor(
        [row["mean"] for row in exam.stage("mean states", questions, (prompts, layers), compute)]
    )
