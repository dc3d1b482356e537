"""Finding a field of the schema by its dotted path."""

from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel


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
