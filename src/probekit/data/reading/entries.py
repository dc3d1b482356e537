"""A row as the file has it, with checked access to its values."""

import ast
import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from probekit.data.reading.columns import Names
from probekit.data.reading.limits import MOST_CHARACTERS, TOO_DEEP, TOO_LONG, is_too_deep
from probekit.data.reading.mapping import UNMAPPED, ColumnMap
from probekit.errors import ProbekitError

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)
_ZERO_OR_ONE = re.compile(
    r"([01])(?:[.,]0{1,2}|\.0+)?(?:e[-+]?0+)?"
)  # Spreadsheets write 1.00, 1,0 and 1E+00.
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?""")

_brief = reprlib.Repr()
_brief.maxstring = 60


class NumberText(str):
    """A JSON number with a point, as it was written: an answer of 2.50 stays "2.50"."""


def shown(value: object) -> str:
    """A value for a message: quoted, shortened, and with control codes escaped."""
    return _brief.repr(value)


def listed(names: Iterable[str], most: int = 12) -> str:
    names = [name if name.isprintable() and len(name) <= 60 else shown(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _python_literal(text: str) -> Any:
    """NumPy prints no comma between texts, and Python alone would join them into one."""
    return ast.literal_eval(_STRING.sub(lambda found: found[1] + ("," if found[2] else ""), text))


class Entry:
    """Values are looked up by any of several names, ignoring case, spaces and punctuation."""

    def __init__(
        self, source: str, place: str, values: Mapping[str, Any], mapping: ColumnMap = UNMAPPED
    ) -> None:
        self.source = source
        self.place = place
        self.values = values
        self.notes: list[str] = []
        self.columns: dict[str, list[str]] = defaultdict(list)
        for column in values:
            self.columns[mapping.key(column)].append(column)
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
        if number := _ZERO_OR_ONE.fullmatch(text.casefold()):
            return number[1] == "1"
        if text.casefold() not in _FLAGS:
            raise self.error(f"{shown(self._column(names))} is {shown(text)}; use 1/0, true/false or yes/no.")
        return _FLAGS[text.casefold()]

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
        for parse in (partial(json.loads, parse_float=NumberText), _python_literal):
            try:
                unpacked = parse(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            if is_too_deep(unpacked):
                raise self.error(TOO_DEEP)
            return unpacked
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
        if len(str(value)) > MOST_CHARACTERS:
            raise self.error(TOO_LONG)
        if "\N{NO-BREAK SPACE}" in str(value).strip():
            self.notes.append("non-breaking spaces were kept, and a model reads them unlike plain ones")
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
