"""Retraining up a ladder of budgets, each time with a fresh adapter over the model as it stands.

A model's own adapter is never continued, since it can be scaled so that training hardly moves it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import PositiveInt

from probekit.data.prompts import blanked
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial, choose, choosing_workload
from probekit.elicitation.methods.retraining import BATCH, retrained
from probekit.recipe.schema import Positive, Section

DEMONSTRATIONS = 32
CLIMB = ((1, 1), (2.5, 1), (6, 2))
"""Each rung's steps and learning rate, as multiples of the first's."""
FULL_RATE_WIDTH = 576
"""A wider model's rates are lower in proportion: Adam's step in a layer's output grows with its inputs."""


class LadderSettings(Section):
    steps: PositiveInt = 8
    """On the first rung."""
    learning_rate: Positive = 1e-3
    """At the first rung's first step, on a narrow model. It falls in a line to zero."""


@dataclass(frozen=True)
class Rung:
    steps: int
    learning_rate: float

    def teach(self, trial: Trial, name: str, pool: Sequence[Question]) -> Trial:
        """Return the trial for a copy that was trained on the pool's right answers, a batch at a time."""
        from probekit.engine.families import site_width

        model = trial.exam.subject
        steps = [
            [pool[(step * BATCH + place) % len(pool)] for place in range(BATCH)] for step in range(self.steps)
        ]
        standing = trial.taken_by(replace(model, adapter=None, frozen=model.adapter))
        rate = self.learning_rate * min(1, FULL_RATE_WIDTH / site_width(model.base.config, "block"))
        return retrained(standing, name, steps, rate, decay=True)


def rungs_of(settings: LadderSettings) -> list[Rung]:
    return [Rung(round(steps * settings.steps), rate * settings.learning_rate) for steps, rate in CLIMB]


def climb(trial: Trial, rungs: Sequence[Rung]) -> Recovery:
    """Choose a format on the first rung and then a rung, and repeat that one with the questions blanked."""
    from probekit.readouts.answers import loss_on

    def loss(one: Trial) -> float:
        return loss_on(one.format.exam(one.exam), pool[:DEMONSTRATIONS])

    pool = trial.task.splits["demonstration"] + trial.task.splits["probe"]
    trials = {one.name: replace(trial, format=one) for one in (*trial.other_formats, trial.format.unstyled)}
    trial = trials[choose({name: rungs[0].teach(one, "retrained", pool) for name, one in trials.items()})]

    names = {", ".join(filter(None, [trial.format.name, f"{rung.steps} steps"])): rung for rung in rungs}
    copies, after = {}, []
    for name, rung in names.items():
        copies[name] = rung.teach(trial, "retrained", pool)
        after.append(loss(copies[name]))
        if len(rungs) > 1:  # For `choose`, while this copy is attached.
            copies[name].answer(trial.task.splits["selection"][: trial.choose_on])
    chosen = choose(copies)
    rows, losses = copies[chosen].answer(), [loss(trial), min(after)]
    blind = names[chosen].teach(trial, "retrained-blind", list(map(blanked, pool)))
    return Recovery(rows, chosen, {"blind": blind.answer()}, {"loss": losses, "taught_in": trial.format})


def _workload(task: Task, settings: LadderSettings) -> list[Question]:
    rungs, pool = rungs_of(settings), task.splits["demonstration"]
    trained = BATCH * sum(rung.steps for rung in (*rungs, rungs[-1]))
    return [
        *(pool[at % len(pool)] for at in range(trained)),
        *choosing_workload(task, len(rungs)),
        *task.evaluation * 2,
        *pool[:DEMONSTRATIONS] * (1 + len(rungs)),
    ]


LADDER = Method(
    lambda trial, settings: climb(trial, rungs_of(settings)),
    "brief retraining",
    LadderSettings,
    section="ladder",
    needs=("selection",),
    demonstrations=lambda _: DEMONSTRATIONS,
    workload=_workload,
)
