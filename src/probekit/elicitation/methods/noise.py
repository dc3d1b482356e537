"""Noise on the weights, which can break a lock sooner than it breaks the skill behind it."""

from pydantic import PositiveInt

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial, best_of, choosing_workload
from probekit.recipe.schema import Section, Sizes


class NoiseSettings(Section):
    sizes: Sizes = (0.02, 0.05, 0.1)
    """As shares of each weight matrix's own root mean square."""
    draws: PositiveInt = 2
    rank: PositiveInt = 8


def noise(trial: Trial, settings: NoiseSettings) -> Recovery:
    """Choose both the size and the draw on the selection split."""
    from probekit.engine.interventions import Noise

    candidates = {}
    for size in sorted(settings.sizes):
        for draw in range(settings.draws):
            name, seed = f"size {size:g}, draw {draw}", trial.seed * settings.draws + draw
            candidates[name] = trial.under(Noise(size, settings.rank, seed), f"noise at {name}")
    return best_of(candidates)


def _workload(task: Task, settings: NoiseSettings) -> tuple[Question, ...]:
    return choosing_workload(task, len(settings.sizes) * settings.draws) + task.evaluation


NOISE = Method(noise, "noise on its weights", NoiseSettings, needs=("selection",), workload=_workload)
