"""From a path or a shipped name to a checked recipe."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from probekit.errors import ProbekitError
from probekit.recipe.conflicts import conflicts
from probekit.recipe.fields import field_names, type_at
from probekit.recipe.overrides import Overrides, apply_overrides
from probekit.recipe.parsing import parse_yaml
from probekit.recipe.schema import Recipe

RECIPE_FORMAT = 1


def shipped_recipes() -> dict[str, Path]:
    in_wheel = Path(__file__).parent / "shipped"
    folder = in_wheel if in_wheel.is_dir() else Path(__file__).parents[3] / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_recipe(source: str | Path, overrides: Overrides = ()) -> Recipe:
    """Read, override and check a recipe. One error lists every fault."""
    path = _find(source)
    try:
        fields = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ProbekitError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    if not isinstance(fields, dict):
        raise ProbekitError(
            f"{path} is not a recipe: it should be a YAML mapping, with model, tasks and so on."
        )
    if str(fields.get("format", "")).isdecimal() and int(fields["format"]) > RECIPE_FORMAT:
        raise ProbekitError(f"{path} has recipe format {fields['format']}. Upgrade probekit to run it.")

    default_name = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-_")[:64] or "study"
    fields, faults = apply_overrides({"name": default_name, **fields}, overrides)
    try:
        recipe = Recipe.model_validate(fields)
    except ValidationError as error:
        faults += map(_describe, error.errors())
    faults += conflicts(fields)
    if faults:
        count = "1 fault" if len(faults) == 1 else f"{len(faults)} faults"
        raise ProbekitError("\n  - ".join([f"The recipe {source} has {count}:", *faults]))
    return recipe


def _find(source: str | Path) -> Path:
    if Path(source).is_file():
        return Path(source)
    shipped = shipped_recipes()
    if str(source) not in shipped:
        raise ProbekitError(
            f"There is no recipe file {source}. The shipped recipes are {', '.join(shipped)}."
        )
    return shipped[str(source)]


def _describe(fault: ErrorDetails) -> str:
    path = [part for part in fault["loc"] if part != "[key]"]
    key = ".".join(map(str, path))
    given: Any = fault["input"]
    if fault["type"] == "extra_forbidden":
        known = field_names(type_at(path[:-1]))
        close = get_close_matches(str(path[-1]), known, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"The fields here are {', '.join(known)}."
        return f"{key}: no such field. {advice}"
    if fault["type"] == "missing" or given is None:
        return f"{key}: needs a value. Set it in the recipe, or add {key}=... to the command."
    if fault["type"] == "string_pattern_mismatch":
        return f"{key}: a name may hold only letters, digits, - and _."
    expected = {"model_type": "should be a mapping of fields", "tuple_type": "should be a list"}.get(
        fault["type"], re.sub(r"^(Input|String|Tuple|Dictionary) ", "", fault["msg"]).split(", unable")[0]
    )
    return f"{key}: {expected}" + (f", not {given!r}." if isinstance(given, str | int | float) else ".")
