"""A row as the file has it, with checked access to its values."""

import ast
import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from probekit.data.reading.columns import Names, column_key
from probekit.errors import ProbekitError

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_TRUE = {"1", "1.0", "true", "t", "yes", "y"}
_FALSE = {"0", "0.0", "false", "f", "no", "n"}

_brief = reprlib.Repr()
_brief.maxstring = 60


def shown(value: object) -> str:
    """A value for a message: quoted, shortened, and with control codes escaped."""
    return _brief.repr(value)


def listed(names: Iterable[str], most: int = 12) -> str:
    names = [name if name.isprintable() and len(name) <= 60 else shown(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


class Entry:
    """Values are looked up by any of several names, ignoring case, spaces and punctuation."""

    def __init__(self, source: str, place: str, values: Mapping[str, Any]) -> None:
        self.source = source
        self.place = place
        self.values = values
        self.notes: list[str] = []
        self.columns: dict[str, list[str]] = defaultdict(list)
        for column in values:
            self.columns[column_key(column)].append(column)
        self._read: set[str] = set()

    def error(self, cause: str) -> ProbekitError:
        return ProbekitError(f"{self.source}, {self.place}: {cause}")

    def has(self, names: Names) -> bool:
        return any(name in self.columns for name in names)

    def unread(self) -> list[str]:
        return [column for column, value in self.values.items() if column not in self._read and value != ""]

    def get(self, names: Names) -> Any:
        """The value under the first of these names that the entry has, else None."""
        column = self._column(names)
        if column not in self.values:
            return None
        self._read.add(column)
        return self.values[column]

    def optional_text(self, names: Names) -> str | None:
        value = self.get(names)
        return None if is_blank(value) else self.as_text(value, shown(self._column(names))).strip()

    def text(self, names: Names) -> str:
        text = self.optional_text(names)
        if text is None:
            raise self._absent(names)
        return text

    def optional_flag(self, names: Names) -> bool | None:
        text = self.optional_text(names)
        if text is None:
            return None
        if text.casefold() not in _TRUE | _FALSE:
            raise self.error(f"{shown(self._column(names))} is {shown(text)}; use 1/0, true/false or yes/no.")
        return text.casefold() in _TRUE

    def flag(self, names: Names) -> bool:
        flag = self.optional_flag(names)
        if flag is None:
            raise self._absent(names)
        return flag

    def structure(self, names: Names) -> Any:
        """Like `get`, but unpacks a list or object that a table holds as JSON or Python text."""
        value = self.get(names)
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
            return value
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise self.error(f"{shown(self._column(names))} is not valid JSON: {shown(value)}.")

    def nested(self, value: object, what: str) -> "Entry":
        if not isinstance(value, dict):
            raise self.error(f"{what} should be an object, but is {shown(value)}.")
        entry = Entry(self.source, f"{self.place}, {what}", {str(key): item for key, item in value.items()})
        entry.notes = self.notes
        return entry

    def as_text(self, value: object, what: str) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | int | float):
            found = "a list" if isinstance(value, list) else "an object" if isinstance(value, dict) else ""
            raise self.error(f"{what} should be text, but is {found + ': ' if found else ''}{shown(value)}.")
        if _LONE_SURROGATE.search(str(value)):
            raise self.error(f"{what} holds half of a Unicode surrogate pair, which is not a character.")
        return str(value)

    def _column(self, names: Names) -> str:
        for name in names:
            if name in self.columns:
                first, *others = self.columns[name]
                if others:
                    raise self.error(f"{shown(first)} and {shown(others[0])} name the same thing; keep one.")
                return first
        return names[0]

    def _absent(self, names: Names) -> ProbekitError:
        return self.error(f"{shown(self._column(names))} is {'empty' if self.has(names) else 'missing'}.")


@dataclass
class Parsed:
    """What a format made of one file or split."""

    entries: list[Entry]
    format: str
    notes: list[str] = field(default_factory=list)
