"""A row as the file has it, with checked access to its values, and the limits on its size."""

import ast
import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any

from probekit.data.readers.columns import UNMAPPED, ColumnMap, Names, column_key, columns_by_key
from probekit.errors import ProbekitError

MAX_CHARACTERS = 16_000_000
MAX_LEVELS = 100
MAX_VALUES = 1_000_000
TOO_LONG = f"the row is over {MAX_CHARACTERS // 10**6} MB, which is the limit."
TOO_MANY = f"the row is over {MAX_CHARACTERS // 10**6} MB or {MAX_VALUES:,} values, which is the limit."
TOO_DEEP = f"the row is nested too deeply; the limit is {MAX_LEVELS} levels."

MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 64_000_000, 200

_MAX_PYTHON_ITEMS = 200_000  # Python's parser takes about a kilobyte for each.
_OPENS_TOO_DEEP = re.compile(rf"""(?:\s*+(?:\[|\{{\s*+["'][^"']*+["']\s*+:)){{{MAX_LEVELS + 1}}}""")
_NUMBERS = re.compile(r"\[[-+.e\d\s]+\]")
_PIECE = re.compile(
    r"""
    (?P<item> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | [\]})] ) (?P<gap> \s+ (?=['"\[{]|array\(|None) )?
    | (?P<missing> \bnan\b )
    | \b(?:array|np\.\w{1,12})(?=\() | ,\s*dtype=[\w'<]+  # without these, array([1], dtype=int8) is ([1])
    """,
    re.VERBOSE,
)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)
# Spreadsheets write 1.00, 1,0 and 1E+00.
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0{1,2}|\.0+)?(?:e[-+]?0+)?")

_brief = reprlib.Repr()
_brief.maxstring = 60
_shown_column = lru_cache(maxsize=256)(_brief.repr)


def check_unpacked_size(unpacked: int, packed: int, source: str) -> None:
    """Refuse a compressed file that swells far more than real data does."""
    if unpacked > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * packed):
        raise ProbekitError(
            f"{source}: its {packed:,} bytes unpack to {unpacked // 10**6:,} MB or more. The limit is "
            f"{MAX_UNPACKED_BYTES // 10**6} MB, or {MAX_UNPACKED_RATIO} times the file's size if that is more. "
            "If the data is sound, split it, or save it as JSON Lines."
        )


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_LEVELS + 1):
        holders = [item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = [inner for item in holders for inner in (item.values() if isinstance(item, dict) else item)]
    return True


def is_too_deep_as_text(text: str) -> bool:
    """Tell whether text holds a list or an object that is nested past the limit."""
    has_brackets_enough = text.count("{") + text.count("[") > MAX_LEVELS
    return has_brackets_enough and bool(_OPENS_TOO_DEEP.match(text) or is_too_deep(unpacked(text)))


def python_value(text: str) -> Any:
    """Read a list or dict as Python or NumPy prints it, which is how pandas puts one in a cell."""
    # NumPy prints no comma between items, and Python alone would join two texts into one.
    if _NUMBERS.fullmatch(text):
        return ast.literal_eval(f"[{','.join(text[1:-1].split())}]")
    return ast.literal_eval(_PIECE.sub(_as_literal, text))


def _as_literal(piece: re.Match[str]) -> str:
    if piece["item"]:
        return piece["item"] + ("," if piece["gap"] else "")
    return "None" if piece["missing"] else ""


class NumberText(str):
    """A JSON number with a point, as it was written: an answer of 2.50 stays "2.50"."""

    __slots__ = ()


def with_numbers(value: Any) -> Any:
    """Return the value with each `NumberText` in it as the float that JSON meant."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return float(value) if isinstance(value, NumberText) else value


def shown(value: object) -> str:
    """Write a value for a message: quoted, shortened, and with control codes escaped."""
    return _brief.repr(value)


def listed(names: Iterable[str], most: int = 12) -> str:
    names = [name if name.isprintable() and len(name) <= 60 else shown(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def unpacked(value: Any) -> Any:
    """Return the list or object that a table holds as JSON or Python text. Any other value is left as it is."""
    if _opens_a_structure(value):
        if value.count(",") > MAX_VALUES or _OPENS_TOO_DEEP.match(value):
            return value
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_float=NumberText)
        if value.count(",") < _MAX_PYTHON_ITEMS:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return python_value(value.strip())
    return value


def _opens_a_structure(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("[", "{"))


def _field_at(value: Any, steps: list[str]) -> Any:
    """Follow a path such as doc.choices[0] into a row. Raises LookupError where it leads nowhere."""
    for step in steps:
        value = unpacked(value)
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = {column_key(str(name)): item for name, item in value.items()}[column_key(step)]
        else:
            raise LookupError(step)
    return value


class Entry:
    """One row's values, looked up by any of several names, ignoring case, spaces and punctuation."""

    def __init__(
        self, source: str, place: str, values: Mapping[str, Any], mapping: ColumnMap = UNMAPPED
    ) -> None:
        self.source = source
        self.place = place
        self.values = values
        self.mapping = mapping
        self.notes: list[str] = []
        self.file_notes: list[str] = []
        """Notes on the whole file, which are shown without this row's place."""
        self._read: set[str] = set()
        for name, steps in mapping.paths_into(values).items():
            with suppress(LookupError):
                self.values = {**self.values, name: _field_at(values, steps)}
                self._read |= {column for column in values if column_key(column) == column_key(steps[0])}
        self.columns = columns_by_key(tuple(self.values), mapping)

    def error(self, cause: str) -> ProbekitError:
        return ProbekitError(f"{self.source}, {self.place}: {cause}")

    def has(self, names: Names) -> bool:
        return not self.columns.keys().isdisjoint(names)

    def unread(self) -> list[str]:
        return [column for column, value in self.values.items() if column not in self._read and value != ""]

    def peek(self, names: Names) -> Any:
        """Return the value under the first of these names that is there. It does not count as read."""
        return next((self.values[self.columns[name][0]] for name in names if name in self.columns), None)

    def get(self, names: Names) -> Any:
        """Return the value under the first of these names that the entry fills, else None or a blank."""
        column = self._column(names)
        return None if column is None else self.values[column]

    def optional_text(self, names: Names) -> str | None:
        column = self._column(names)
        if column is None or is_blank(value := self.values[column]):
            return None
        return self.as_text(value, _shown_column(column)).strip()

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
        """Do as `get` does, but unpack a list or object that a table holds as JSON or Python text."""
        value = self.get(names)
        if not _opens_a_structure(value):
            return value
        structure = unpacked(value)
        if _OPENS_TOO_DEEP.match(value):
            raise self.error(TOO_DEEP)
        if structure is value and value.count(",") >= _MAX_PYTHON_ITEMS:
            raise self.error(
                f"{shown(self._column(names))} holds too many values for one cell; use JSON Lines."
            )
        if structure is value:
            raise self.error(f"{shown(self._column(names))} is not valid JSON: {shown(value)}.")
        if is_too_deep(structure):
            raise self.error(TOO_DEEP)
        return structure

    def nested(self, value: object, what: str) -> "Entry":
        if not isinstance(value, dict):
            raise self.error(f"{what} should be an object, but is {shown(value)}.")
        entry = Entry(self.source, f"{self.place}, {what}", {str(key): item for key, item in value.items()})
        entry.notes = self.notes
        return entry

    def as_text(self, value: object, what: str) -> str:
        if type(value) is str and value.isascii() and len(value) <= MAX_CHARACTERS:
            return value  # Nearly every value, and none of the checks below can fail on it.
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | int | float | Decimal | date):
            found = "a list" if isinstance(value, list) else "an object" if isinstance(value, dict) else ""
            raise self.error(f"{what} should be text, but is {found + ': ' if found else ''}{shown(value)}.")
        if len(str(value)) > MAX_CHARACTERS:
            raise self.error(TOO_LONG)
        if "\N{NO-BREAK SPACE}" in str(value).strip():
            self.notes.append("non-breaking spaces were kept, and a model reads them unlike plain ones")
        if _LONE_SURROGATE.search(str(value)):
            raise self.error(f"{what} holds half of a Unicode surrogate pair, which is not a character.")
        return str(value)

    def _column(self, names: Names) -> str | None:
        """Return the first of these columns that is filled, else the first that is there. It counts as read."""
        if not self.has(names):
            return None
        empty = None
        for name in names:
            if found := self.columns.get(name):
                column = found[0]
                if len(found) > 1:
                    raise self.error(f"{shown(column)} and {shown(found[1])} name the same thing; keep one.")
                self._read.add(column)
                if not is_blank(value := self.values[column]) and value != []:
                    if empty is not None:
                        self.notes.append(f"{shown(empty)} is empty, so {shown(column)} was read")
                    return column
                empty = column if empty is None else empty
            if name in self.mapping.read_as.values():
                break  # Nothing stands in for a column that the user chose.
        return empty

    def _absent(self, names: Names) -> ProbekitError:
        if column := self._column(names):
            return self.error(f"{shown(column)} is empty.")
        return self.error(f"{shown(self.mapping.written(names[0]))} is missing.")


@dataclass
class Parsed:
    """What a format made of one file or split."""

    entries: list[Entry]
    format: str
    notes: list[str] = field(default_factory=list)
