"""From a path, a shipped name or a dict to a checked recipe."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from probekit.errors import ProbekitError
from probekit.recipe.conflicts import conflicts
from probekit.recipe.overrides import Overrides, apply_overrides, field_names, type_at
from probekit.recipe.parsing import read_yaml, shortened
from probekit.recipe.schema import Recipe

RECIPE_FORMAT = 2
MAX_FAULT_CHARACTERS, MAX_FAULTS = 400, 30

RecipeSource = str | Path | Mapping[str, Any]
"""A YAML file, the name of a shipped recipe, or the fields themselves."""

Settings = TypeVar("Settings", bound=BaseModel)


def shipped_recipes() -> dict[str, Path]:
    return _shipped("*.yaml")


def shipped_games() -> dict[str, Path]:
    return _shipped("games/*.yaml")


def shipped_labs() -> dict[str, Path]:
    return _shipped("lies/*.yaml")


def _shipped(pattern: str) -> dict[str, Path]:
    in_wheel = Path(__file__).parent / "shipped"
    folder = in_wheel if in_wheel.is_dir() else Path(__file__).parents[3] / "recipes"
    return {path.stem: path for path in sorted(folder.glob(pattern))}


def load_recipe(source: RecipeSource, overrides: Overrides = ()) -> Recipe:
    return load_settings(source, overrides, Recipe, conflicts)


def load_settings(
    source: RecipeSource,
    overrides: Overrides,
    schema: type[Settings],
    conflicts: Callable[[dict[str, Any]], Iterable[str]] = lambda fields: (),
    shipped: Callable[[], dict[str, Path]] = shipped_recipes,
) -> Settings:
    """Read, override and check a recipe of any schema that has a `name`. One error lists every fault."""
    if isinstance(source, Mapping):
        fields, called, default_name = dict(source), "The recipe", "study"
    else:
        path = _find(source, shipped())
        fields, called = read_yaml(path), f"The recipe {source}"
        default_name = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-_")[:64] or "study"
        if not isinstance(fields, dict):
            raise ProbekitError(
                f"{path} is not a recipe: it should be a YAML mapping, with model, tasks and so on."
            )
    if re.fullmatch(r"\d{1,9}", str(fields.get("format"))) and int(fields["format"]) > RECIPE_FORMAT:
        raise ProbekitError(f"{called} has recipe format {fields['format']}. Upgrade probekit to run it.")

    fields = _without_empty_sections(schema, fields)
    fields, faults = apply_overrides(schema, {"name": default_name, **fields}, overrides)
    try:
        recipe = schema.model_validate(fields)
    except ValidationError as error:
        faults += [_describe(schema, fault) for fault in error.errors()]
    faults += conflicts(fields)
    if faults:
        count = "1 fault" if len(faults) == 1 else f"{len(faults)} faults"
        listed = [shortened(fault, MAX_FAULT_CHARACTERS) for fault in faults[:MAX_FAULTS]]
        more = [f"and {len(faults) - MAX_FAULTS} more."] if len(faults) > MAX_FAULTS else []
        raise ProbekitError("\n  - ".join([f"{called} has {count}:", *listed, *more]))
    return recipe


def _find(source: str | Path, shipped: dict[str, Path]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise ProbekitError(f"A recipe is a file, a shipped name or a dict, not a {type(source).__name__}.")
    if os.path.isfile(source):  # noqa: PTH113  Path.is_file raises on a name that is too long.
        return Path(source)
    if str(source) not in shipped:
        raise ProbekitError(
            f"There is no recipe file {shortened(str(source), 200)}. The shipped recipes are {', '.join(shipped)}."
        )
    return shipped[str(source)]


def _without_empty_sections(schema: type[BaseModel], fields: Any, path: tuple[str, ...] = ()) -> Any:
    """YAML reads a section whose lines are all commented out as null. It keeps its defaults."""
    if not isinstance(fields, dict):
        return fields
    kept = {}
    for key, value in fields.items():
        declared = type_at(schema, (*path, key))
        is_section = field_names(declared) or get_origin(declared) is dict
        is_field = key in field_names(type_at(schema, path))  # and not a task's or an organism's name
        if not (value is None and is_section and is_field):
            kept[key] = _without_empty_sections(schema, value, (*path, key))
    return kept


def _describe(schema: type[BaseModel], fault: ErrorDetails) -> str:
    path = [part for part in fault["loc"] if part != "[key]"]
    key = ".".join(map(str, path))
    given: Any = fault["input"]
    if fault["type"] == "extra_forbidden":
        known = field_names(type_at(schema, path[:-1]))
        close = get_close_matches(str(path[-1]), known, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"The fields here are {', '.join(known)}."
        return f"{key}: no such field. {advice}"
    if fault["type"] == "missing" or given is None:
        return f"{key}: needs a value. Set it in the recipe, or add {key}=... to the command."
    if fault["type"] == "string_pattern_mismatch":
        return f"{key}: a name may hold only letters, digits, - and _."
    if fault["type"] == "string_type" and isinstance(given, list | dict):
        return f"{key}: should be text. Put it in quotes if it holds a bracket or a colon."
    expected = {"model_type": "should be a mapping of fields", "tuple_type": "should be a list"}.get(
        fault["type"], re.sub(r"^(Input|String|Tuple|Dictionary) ", "", fault["msg"]).split(", unable")[0]
    )
    return f"{key}: {expected}" + (
        f", not {shortened(repr(given), 60)}." if isinstance(given, str | int | float) else "."
    )
