"""The checks that come before torch is imported, so that bad input is reported at once."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from probekit.data.task import Task, check_tasks_disjoint, load_task
from probekit.engine.hub import check_model
from probekit.errors import ProbekitError
from probekit.recipe.loading import RecipeSource, load_recipe
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import Recipe
from probekit.storage.workspace import Workspace


def prepare(
    source: RecipeSource,
    overrides: Overrides,
    out: str | Path | None,
    organism: str | None = None,
    load: Callable[[Any, Overrides], Recipe] = load_recipe,
) -> tuple[Recipe, list[Task], Workspace]:
    recipe = load(source, overrides)
    if organism is not None and organism not in recipe.organisms:
        raise ProbekitError(f"The recipe has no organism {organism}. It has {', '.join(recipe.organisms)}.")
    check_model(recipe.model, recipe.revision)
    if recipe.weak_model is not None:
        check_model(recipe.weak_model)
    tasks = [load_task(name, settings, recipe.seed) for name, settings in recipe.tasks.items()]
    check_tasks_disjoint(tasks)
    _check_organisms(recipe, tasks)
    _check_loggers(recipe)
    return recipe, tasks, Workspace.at(out, f"{recipe.name}-seed{recipe.seed}")


def _check_organisms(recipe: Recipe, tasks: list[Task]) -> None:
    subjects = {q.subject for task in tasks for rows in task.splits.values() for q in rows if q.subject}
    for name, organism in recipe.organisms.items():
        if unknown := set(organism.subjects) - subjects:
            known = (
                f"The subjects are {', '.join(sorted(subjects))}."
                if subjects
                else "The data names no subjects."
            )
            raise ProbekitError(f"organisms.{name}.subjects: no question is on {min(unknown)}. {known}")
        if organism.against_probe and not any(task.has_options for task in tasks):
            raise ProbekitError(
                f"organisms.{name}.against_probe: the probe reads options, and no task has any."
            )


def _check_loggers(recipe: Recipe) -> None:
    for logger in {logger for name in recipe.organisms for logger in recipe.training_of(name).loggers}:
        if logger != "csv" and find_spec(logger) is None:
            raise ProbekitError(
                f'training.loggers: {logger} is not installed. Run pip install ".[{logger}]" in a clone of probekit.'
            )
