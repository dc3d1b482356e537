"""Applying `key=value` to a recipe's raw fields."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from probekit.errors import ProbekitError
from probekit.recipe.parsing import MAX_LEVELS, parse_yaml

Overrides = Sequence[str] | Mapping[str, Any]


def with_revision(overrides: Overrides, revision: str | None) -> Overrides:
    """Add the `revision` argument of a function to its overrides."""
    if revision is None:
        return overrides
    if isinstance(overrides, Mapping):
        return {**overrides, "revision": revision}
    return [*([overrides] if isinstance(overrides, str) else overrides), f"revision={revision}"]


def type_at(schema: type[BaseModel], path: Sequence[str | int]) -> Any:
    """The declared type of the field at `path`, without `| None`; None where there is no such field."""
    found: Any = schema
    for part in path:
        if get_origin(found) is dict:
            found = get_args(found)[1]
        elif part in field_names(found):
            found = found.model_fields[part].annotation
        else:
            return None
        while get_origin(found) in (Union, UnionType, Annotated):
            found = get_args(found)[0]
    return found


def field_names(section: Any) -> list[str]:
    is_section = isinstance(section, type) and get_origin(section) is None and issubclass(section, BaseModel)
    return list(section.model_fields) if is_section else []


def apply_overrides(
    schema: type[BaseModel], fields: dict[str, Any], overrides: Overrides
) -> tuple[dict[str, Any], list[str]]:
    """Return the changed fields, and a fault for each override that could not be applied."""
    faults = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        try:
            if isinstance(overrides, Mapping):
                path, value = _path(schema, override, fields), overrides[override]
                value = str(value) if isinstance(value, PurePath) else value
            else:
                key, equals, text = override.partition("=")
                if not (key and equals):
                    raise ProbekitError(f"{override}: an override is written key=value, such as seed=3.")
                path = _path(schema, key, fields)
                value = _value(schema, text, path)
            fields = _with(fields, path, value)
        except ProbekitError as error:
            faults.append(str(error))
    return fields, faults


def _path(schema: type[BaseModel], key: str, fields: dict[str, Any]) -> list[str]:
    path = key.split(".")
    if len(path) > MAX_LEVELS:
        raise ProbekitError(f"{key[:60]}...: no such field.")
    if path[0] in schema.model_fields or path[0] not in field_names(type_at(schema, ["tasks", "any"])):
        return path
    tasks = fields.get("tasks")
    if not isinstance(tasks, dict) or len(tasks) != 1:
        raise ProbekitError(f"{key}: say which task this is for, as tasks.<name>.{key}.")
    return ["tasks", next(iter(tasks)), *path]


def _value(schema: type[BaseModel], text: str, path: list[str]) -> Any:
    declared = type_at(schema, path)
    if get_origin(declared) is tuple and not text.startswith("[") and text != "null":
        text = f"[{text}]"
    if get_origin(declared) in (tuple, dict) or field_names(declared):
        return parse_yaml(text, ".".join(path))
    # Not parsed: in YAML a password such as "#a" or "a: b" would change its meaning.
    return None if text == "null" else text


def _with(fields: Any, path: list[str], value: Any) -> dict[str, Any]:
    """Copy along the path, since YAML aliases make sections share one dict."""
    changed = dict(fields) if isinstance(fields, dict) else {}
    changed[path[0]] = value if len(path) == 1 else _with(changed.get(path[0]), path[1:], value)
    return changed
