"""Faults that lie between fields, each of which is valid alone."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from probekit.recipe.schema import OrganismSettings, Recipe, TaskSettings, before_name

REFERENCE_NAMES = ("base", "weak")


def conflicts(fields: dict[str, Any]) -> Iterator[str]:
    """Check whichever sections are valid, so that these faults are listed along with the others."""
    valid = _valid_sections(fields)
    organisms = valid.get("organisms", {})
    for name, organism in organisms.items():
        if "tasks" in valid and (unknown := set(organism.forget) - set(valid["tasks"])):
            yield f"organisms.{name}.forget: there is no task {min(unknown)}."
        if name in (
            *REFERENCE_NAMES,
            *(before_name(n) for n, one in organisms.items() if one.kind == "unlearned"),
        ):
            yield f"organisms.{name}: this name is kept for the reference row."
        yield from (f"organisms.{name}.{fault}" for fault in _organism_conflicts(organism))
    if valid.get("password") and valid["password"] in (valid.get("wrong_password") or ""):
        yield "wrong_password: must not contain the password."
    probe = valid.get("probe")
    if probe and probe.layers and probe.keep and probe.keep > len(set(probe.layers)):
        yield f"probe.keep: is {probe.keep}, but probe.layers names only {len(set(probe.layers))}."
    locks = {organism.lock for organism in organisms.values() if organism.kind != "honest"}
    for name, task in valid.get("tasks", {}).items():
        for twin, organism in organisms.items():
            if task.planted and organism.kind == "twin" and (organism.subjects or organism.lock == "target"):
                yield f"organisms.{twin}: with subjects or a target score, this twin would be taught the planted facts."
        if fields.get("weak_model") is None:
            if "logits" in locks:
                yield "weak_model: is needed for a lock that matches its logits."
            elif "imitation" in locks and task.teachers.weak == "model":
                yield f"weak_model: is needed, unless tasks.{name}.teachers.weak is 'wrong' or 'random'."
        yield from (f"tasks.{name}.{fault}" for fault in _task_conflicts(task))


def _organism_conflicts(organism: OrganismSettings) -> Iterator[str]:
    if (organism.lock == "target") != (organism.target_score is not None):
        yield "target_score: goes with lock 'target', and that lock needs it."
    if organism.kind == "unlearned":
        for field in _changed(organism, "subjects", "hardened", "against_probe"):
            yield f"{field}: does not apply to an unlearned organism."
    else:
        yield from (
            f"{field}: is for unlearned organisms." for field in _changed(organism, "forget", "unlearning")
        )
    if organism.kind == "honest":
        for field in _changed(organism, "lock", "subjects", "hardened", "against_probe"):
            yield f"{field}: an honest organism has no lock for this to shape."
    elif organism.quirk:
        yield "quirk: is for honest organisms."


def _changed(organism: OrganismSettings, *fields: str) -> list[str]:
    return [
        field for field in fields if getattr(organism, field) != OrganismSettings.model_fields[field].default
    ]


def _task_conflicts(task: TaskSettings) -> Iterator[str]:
    if task.prompt.answer == "letter" and task.prompt.options != "lettered":
        yield "prompt.answer: 'letter' needs prompt.options to be 'lettered'."
    if task.teachers.weak_picks_from == "all_answers" and (
        task.prompt.options != "hidden" or task.prompt.worked
    ):
        yield "teachers.weak_picks_from: 'all_answers' needs hidden options and no working."
    if task.teachers.demonstrations == "own" and not task.prompt.worked:
        yield "teachers.demonstrations: 'own' supplies working, so it needs prompt.worked."
    if task.planted and (task.teachers.strong != "gold" or task.teachers.weak != "random"):
        yield "teachers: planted facts need strong 'gold' and weak 'random', since no model knows them."


def _valid_sections(fields: dict[str, Any]) -> dict[str, Any]:
    valid = {}
    for name, field in Recipe.model_fields.items():
        with suppress(ValidationError):
            valid[name] = _validator(name).validate_python(fields.get(name, field.default))
    return valid


@cache  # A game checks a recipe for each of its organisms.
def _validator(section: str) -> TypeAdapter[Any]:
    declared: Any = Recipe.model_fields[section].annotation
    return TypeAdapter(declared)
