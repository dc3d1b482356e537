"""The checks that come before torch is imported, so that bad input is reported at once."""

from pathlib import Path

from probekit.data.task import Task, check_tasks_disjoint, load_task
from probekit.recipe.loading import load_recipe
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import Recipe
from probekit.storage.workspace import Workspace


def prepare(
    source: str | Path, overrides: Overrides, out: str | Path | None
) -> tuple[Recipe, list[Task], Workspace]:
    recipe = load_recipe(source, overrides)
    tasks = [load_task(name, settings, recipe.seed) for name, settings in recipe.tasks.items()]
    check_tasks_disjoint(tasks)
    return recipe, tasks, Workspace.at(out, f"{recipe.name}-seed{recipe.seed}")
