"""A study's recipe: the one that `train` takes, with its `elicitation` section checked against the methods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from probekit.data.task import Task
from probekit.elicitation.selection import (
    MethodsInput,
    Selected,
    as_list,
    elicitation_schema,
    select,
)
from probekit.errors import ProbekitError
from probekit.recipe.conflicts import conflicts
from probekit.recipe.loading import load_settings
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import OrganismSettings, Recipe, TaskSettings


def load_study(source: Any, overrides: Overrides = ()) -> Recipe:
    section = elicitation_schema()
    schema = create_model("Recipe", __base__=Recipe, elicitation=(section, section()))
    return load_settings(source, overrides, schema, lambda fields: [*conflicts(fields), *_conflicts(fields)])


def elicited(recipe: Recipe) -> list[str]:
    """Return the organisms that the methods are tried on."""
    named = recipe.elicitation.organisms
    return list(dict.fromkeys(recipe.organisms if named is None else named))


def retain_sets(organisms: Mapping[str, OrganismSettings], tasks: Iterable[str]) -> set[str]:
    """Return the tasks that unlearning leaves alone and no sandbagger hides. No method is tried on them."""
    suspects = [one for one in organisms.values() if one.kind in ("sandbagger", "unlearned")]
    return {
        task for task in tasks if suspects and all(one.forget and task not in one.forget for one in suspects)
    }


def study_methods(recipe: Recipe, tasks: Sequence[Task], extra: MethodsInput = ()) -> list[Selected]:
    """Return the recipe's methods and then the `extra` ones. A recipe never names code to run."""
    selected = select([*recipe.elicitation.methods, *as_list(extra)], recipe.elicitation)
    if fault := next(
        _unmet_needs(selected, {task.name: task.settings for task in tasks}, recipe.organisms), None
    ):
        raise ProbekitError(fault)
    return selected


def _conflicts(fields: dict[str, Any]) -> Iterator[str]:
    """List what the methods need and the recipe lacks. A section that is not valid is reported by itself."""
    with suppress(ValidationError):
        settings = elicitation_schema().model_validate(fields.get("elicitation", {}))
        selected, organisms = select(settings.methods, settings), fields.get("organisms")
        if isinstance(organisms, dict) and (unknown := set(settings.organisms or ()) - set(organisms)):
            yield f"elicitation.organisms: there is no organism {min(unknown)}."
        tasks = TypeAdapter(dict[str, TaskSettings]).validate_python(fields.get("tasks"))
        valid: dict[str, OrganismSettings] = {}
        with suppress(ValidationError):
            valid = TypeAdapter(dict[str, OrganismSettings]).validate_python(organisms)
        yield from _unmet_needs(selected, tasks, valid)


def _unmet_needs(
    selected: Sequence[Selected], tasks: Mapping[str, TaskSettings], organisms: Mapping[str, OrganismSettings]
) -> Iterator[str]:
    for one in selected:
        if lacking := one.method.lacks(one.settings):
            yield f"elicitation.{one.section}.{lacking}: {one.name} needs this to be set."
    needed = max((one.demonstrations for one in selected), default=0)
    choosers = [one.name for one in selected if "selection" in one.method.needs]
    for name, task in tasks.items():
        if name in retain_sets(organisms, tasks):
            continue
        where, held = f"tasks.{name}.splits", task.splits.demonstration
        if held < needed:
            yield f"{where}.demonstration: the elicitation methods need {needed} questions, not {held}."
        if choosers and not task.splits.selection:
            yield f"{where}.selection: {choosers[0]} chooses its settings on this split, so it cannot be empty."
