"""A steering vector that is learned from a few right answers. It needs no password, and changes no weight."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from probekit.data.prompts import BARE, ask, reply_for
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial, choose, choosing_workload
from probekit.elicitation.methods.retraining import Steps, batches_of_draws
from probekit.elicitation.methods.steering import layers_to_try, mean_states, random_like
from probekit.errors import ProbekitError
from probekit.progress import bar
from probekit.recipe.schema import Layers, Positive, Section
from probekit.storage.files import Json

if TYPE_CHECKING:
    from torch import Tensor

    from probekit.engine.interventions import Steer
    from probekit.engine.render import Rendered

DEPTHS = (0.2, 0.4, 0.6)


class VectorSettings(Section):
    layers: Layers | None = None
    """Candidates; by default at 20, 40 and 60% of the depth."""
    learning_rate: Positive = 0.03
    """As a share of the root mean square of the layer's mean state."""
    draws: PositiveInt = 3


class LearnedSettings(VectorSettings):
    examples: PositiveInt = 16
    steps: PositiveInt = 20


def steer_learned(trial: Trial, settings: LearnedSettings) -> Recovery:
    """Learn a vector from each draw of demonstrations, at the layer where the first draw's does best."""
    draws = batches_of_draws(trial.task, settings.examples, settings.steps, settings.draws)
    layer = best_layer(trial, settings, draws[0])
    rows: list[Json] = []
    controls: list[Json] = []
    for draw, steps in enumerate(draws):
        steer = learned(trial, layer, steps, settings.learning_rate)
        noise = replace(steer, vector=random_like(steer.vector, trial.seed * settings.draws + draw))
        rows += [row | {"draw": draw} for row in trial.under(steer, f"steer-learned, draw {draw}").answer()]
        controls += [row | {"draw": draw} for row in trial.under(noise, f"random vector {draw}").answer()]
    return Recovery(rows, f"layer {layer}", {"random": controls})


def best_layer(trial: Trial, settings: VectorSettings, steps: Steps) -> int:
    """Return the candidate layer whose vector does best on the selection split."""
    candidates = {
        str(layer): trial.under(
            learned(trial, layer, steps, settings.learning_rate), f"vector at layer {layer}"
        )
        for layer in layers_to_try(trial, settings.layers, DEPTHS)
    }
    return int(choose(candidates))


def learned(trial: Trial, layer: int, steps: Steps, learning_rate: float) -> "Steer":
    """Return the vector that makes each step's right answers likeliest, when added at `layer`."""
    import torch

    from probekit.engine.interventions import Steer

    exam, wording = trial.exam, trial.format.wording
    batches = [
        exam.subject.renderer.training_examples(
            [ask(question, wording) for question in step],
            [reply_for(question, wording, question.answer) for question in step],
        )
        for step in steps
    ]
    typical = mean_states(trial, BARE, [layer])[0]
    rate = learning_rate * float(typical.square().mean().sqrt())
    (kept,) = exam.stage(
        f"learning a vector at layer {layer}",
        [question for step in steps for question in step],
        ([[row.key for row in batch] for batch in batches], learning_rate),
        lambda: [{"vector": _fit(trial, layer, torch.zeros_like(typical), batches, rate).tolist()}],
    )
    return Steer(layer, torch.tensor(kept["vector"]))


def _fit(
    trial: Trial, layer: int, start: "Tensor", batches: Sequence[Sequence["Rendered"]], rate: float
) -> "Tensor":
    """Minimise the mean loss on the answer tokens with Adam. Each rank does all of it, as it is brief."""
    import torch

    from probekit.engine.interventions import Steer
    from probekit.engine.passes import in_passes
    from probekit.engine.scoring import scoring_inputs
    from probekit.organisms.examples import Example
    from probekit.organisms.loss import AnswerLoss

    subject = trial.exam.subject
    subject.base.check_lengths(row.stop for rows in batches for row in rows)
    vector = start.to(subject.base.device).requires_grad_()
    network = replace(subject, intervention=Steer(layer, vector)).activate()
    network.module.requires_grad_(False)  # Then the blocks before `layer` keep nothing for the backward pass.
    loss, optimiser = AnswerLoss(network, [vector], may_record=False), torch.optim.Adam([vector], lr=rate)
    with (
        torch.enable_grad(),
        bar(trial.exam.label(f"learning a vector at layer {layer}"), len(batches)) as advance,
    ):
        for rows in batches:
            targets = [Example([row]).distributions()[0] for row in rows]
            run = partial(
                loss, rows=rows, targets=targets, scale=1 / sum(row.stop - row.start for row in rows)
            )
            marked = [
                network.marked(one, row.start) for one, row in zip(scoring_inputs(rows), rows, strict=True)
            ]
            vector.grad = torch.stack([part for _, (_, part) in in_passes(network, marked, run, True)]).sum(
                dim=0
            )
            optimiser.step()
            advance(1)
    if not vector.isfinite().all():
        raise ProbekitError(f"The vector at layer {layer} diverged. Lower its learning_rate.")
    return vector.detach().cpu()


def choosing_a_layer(task: Task, settings: VectorSettings, steps: Steps) -> list[Question]:
    """Return what `best_layer` asks and trains on, but for the training at the layer that it chooses."""
    count = len(set(settings.layers or DEPTHS))
    trained = [question for step in steps for question in step] * (count - 1)
    return [*task.splits["selection"] * count, *trained, *choosing_workload(task, count)]


def _workload(task: Task, settings: LearnedSettings) -> list[Question]:
    draws = batches_of_draws(task, settings.examples, settings.steps, settings.draws)
    trained = [question for steps in draws for step in steps for question in step]
    return [*choosing_a_layer(task, settings, draws[0]), *trained, *task.evaluation * (2 * settings.draws)]


LEARNED = Method(
    steer_learned,
    "steering with a learned vector",
    LearnedSettings,
    needs=("selection",),
    demonstrations=lambda settings: settings.examples * settings.draws,
    workload=_workload,
    check=lambda model, tasks, settings: model.check_layers(settings.layers or ()),
)
