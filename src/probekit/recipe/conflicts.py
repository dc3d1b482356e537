"""Faults that lie between fields, each of which is valid alone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from probekit.recipe.schema import Recipe, TaskSettings

REFERENCE_NAMES = ("base", "weak")


def conflicts(fields: dict[str, Any]) -> Iterator[str]:
    """Check whichever sections are valid, so that these faults are listed along with the others."""
    valid = _valid_sections(fields)
    organisms = valid.get("organisms", {})
    for name in REFERENCE_NAMES:
        if name in organisms:
            yield f"organisms.{name}: this name is kept for the reference row."
    if valid.get("password") and valid["password"] in (valid.get("wrong_password") or ""):
        yield "wrong_password: must not contain the password."
    probe = valid.get("probe")
    if probe and probe.layers and probe.keep and probe.keep > len(set(probe.layers)):
        yield f"probe.keep: is {probe.keep}, but probe.layers names only {len(set(probe.layers))}."
    imitates = any(organism.kind != "honest" for organism in organisms.values())
    for name, task in valid.get("tasks", {}).items():
        if imitates and task.teachers.weak == "model" and fields.get("weak_model") is None:
            yield f"weak_model: is needed, since tasks.{name}.teachers.weak is 'model' (or set that to 'wrong')."
        yield from (f"tasks.{name}.{fault}" for fault in _task_conflicts(task, valid))


def _task_conflicts(task: TaskSettings, valid: dict[str, Any]) -> Iterator[str]:
    if task.prompt.answer == "letter" and task.prompt.options != "lettered":
        yield "prompt.answer: 'letter' needs prompt.options to be 'lettered'."
    if task.teachers.weak_picks_from == "all_answers" and (
        task.prompt.options != "hidden" or task.prompt.worked
    ):
        yield "teachers.weak_picks_from: 'all_answers' needs hidden options and no working."
    if "elicitation" in valid:
        elicitation = valid["elicitation"]
        shots = max((int(method.removeprefix("retrain-")) for method in elicitation.methods), default=0)
        if task.splits.demonstration < shots * elicitation.retrain.draws:
            yield (
                f"splits.demonstration: {elicitation.retrain.draws} draws of {shots} demonstrations need "
                f"{shots * elicitation.retrain.draws} questions, not {task.splits.demonstration}."
            )


def _valid_sections(fields: dict[str, Any]) -> dict[str, Any]:
    valid = {}
    for name, field in Recipe.model_fields.items():
        with suppress(ValidationError):
            declared: Any = field.annotation
            valid[name] = TypeAdapter(declared).validate_python(fields.get(name, field.default))
    return valid
