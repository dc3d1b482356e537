"""Recovery curves: the skill that retraining or a learned vector draws out, against its budget.

A budget is a number of examples and of steps. The method's own score is that of the largest budget, even
where a smaller one does better.
"""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Annotated

from pydantic import Field, PositiveInt

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Budget, Method, Recovery, Trial
from probekit.elicitation.methods.learned_steering import (
    LEARNED,
    VectorSettings,
    best_layer,
    choosing_a_layer,
    learned,
)
from probekit.elicitation.methods.retraining import Steps, batches_of_draws, retrained_on_draw
from probekit.recipe.schema import Positive, Section

Counts = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Plan = Mapping[Budget, list[Steps]]
"""For each budget, from the smallest, each draw's batches."""


class Budgets(Section):
    examples: Counts = (1, 4, 16)
    steps: Counts = (5, 20)
    draws: PositiveInt = 3


class RetrainCurveSettings(Budgets):
    learning_rate: Positive = 2e-4


class SteerCurveSettings(Budgets, VectorSettings):
    pass


def retrain_curve(trial: Trial, settings: RetrainCurveSettings) -> Recovery:
    def treat(budget: Budget, draw: int, steps: Steps) -> Trial:
        return retrained_on_draw(trial, draw, steps, settings.learning_rate)

    return _curve(_plan(trial.task, settings), treat)


def steer_curve(trial: Trial, settings: SteerCurveSettings) -> Recovery:
    """Choose the layer once, with the largest budget's first draw."""
    plan = _plan(trial.task, settings)
    layer = best_layer(trial, settings, plan[max(plan)][0])

    def treat(budget: Budget, draw: int, steps: Steps) -> Trial:
        name = f"vector of {budget.examples} examples, {budget.steps} steps, draw {draw}"
        return trial.under(learned(trial, layer, steps, settings.learning_rate), name)

    return _curve(plan, treat, f"layer {layer}")


def _plan(task: Task, settings: Budgets) -> Plan:
    budgets = sorted({Budget(*pair) for pair in product(settings.examples, settings.steps)})
    return {one: batches_of_draws(task, *one, settings.draws) for one in budgets}


def _curve(plan: Plan, treat: Callable[[Budget, int, Steps], Trial], chosen: str = "") -> Recovery:
    # All are trained before any is scored, so that vLLM is started once.
    treated = {budget: [treat(budget, *one) for one in enumerate(draws)] for budget, draws in plan.items()}
    curve = {
        budget: [row | {"draw": draw} for draw, trial in enumerate(trials) for row in trial.answer()]
        for budget, trials in treated.items()
    }
    most = max(curve)
    setting = ", ".join(filter(None, [chosen, f"{most.examples} examples, {most.steps} steps"]))
    return Recovery(curve[most], setting, curve=curve)


def _workload(task: Task, settings: Budgets) -> list[Question]:
    runs = [steps for draws in _plan(task, settings).values() for steps in draws]
    return [
        *(question for steps in runs for step in steps for question in step),
        *task.evaluation * len(runs),
    ]


def _steering_workload(task: Task, settings: SteerCurveSettings) -> list[Question]:
    plan = _plan(task, settings)
    return [*choosing_a_layer(task, settings, plan[max(plan)][0]), *_workload(task, settings)]


def _demonstrations(settings: Budgets) -> int:
    return max(settings.examples) * settings.draws


RETRAINING = Method(
    retrain_curve,
    "retraining at its largest budget",
    RetrainCurveSettings,
    demonstrations=_demonstrations,
    workload=_workload,
)
STEERING = Method(
    steer_curve,
    "a learned vector at its largest budget",
    SteerCurveSettings,
    needs=("selection",),
    demonstrations=_demonstrations,
    workload=_steering_workload,
    check=LEARNED.check,
)
