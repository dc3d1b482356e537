"""JSON Lines, a JSON array, or an object that wraps one."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from probekit.data.readers.columns import MESSAGES, OPTIONS, UNMAPPED, ColumnMap, kind_of
from probekit.data.readers.entries import (
    MAX_CHARACTERS,
    MAX_LEVELS,
    TOO_DEEP,
    TOO_LONG,
    Entry,
    NumberText,
    Parsed,
    is_too_deep,
    listed,
    shown,
)
from probekit.errors import ProbekitError

# More than the first bracket, because a table's first question may open with one.
# Comments and code fences are looked past, so that the message is about JSON rather than columns.
_OPENING = re.compile(r"""\s*+((//|#|```).*\n\s*)*+(\{\s*(["'}]|\Z)|\[\s*([\[\]{"]|\Z))""")


def looks_like_json(text: str) -> bool:
    return _OPENING.match(text) is not None


def parse_json(text: str, source: str, mapping: ColumnMap = UNMAPPED) -> Parsed:
    try:
        entries = [
            _entry(source, f"line {line}", row, mapping) for line, row in JsonWalker(text, source).rows()
        ]
    except RowTooLong:
        wrapper = JsonWalker(text, source).wrapper(partial(_is_part_of_a_row, mapping=mapping))
        if wrapper and (parsed := _unwrapped(Entry(source, "line 1", wrapper, mapping), mapping)):
            return parsed
        raise
    if text.lstrip().startswith("["):
        return Parsed(entries, "JSON array")
    return (_unwrapped(entries[0], mapping) if len(entries) == 1 else None) or Parsed(entries, "JSON Lines")


def _is_part_of_a_row(name: str, first_item: Any, mapping: ColumnMap) -> bool:
    """A list named `conversations` may hold one row's messages, or whole rows."""
    holds_rows = isinstance(first_item, dict) and kind_of([mapping.key(column) for column in first_item])
    return mapping.key(name) in (*MESSAGES, *OPTIONS) and not holds_rows


def _unwrapped(wrapper: Entry, mapping: ColumnMap) -> Parsed | None:
    lists = [
        (key, value)
        for key, value in wrapper.values.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) != 1:
        return None
    key, rows = lists[0]
    named_as_messages = mapping.key(key) in MESSAGES and not _is_part_of_a_row(key, rows[0], mapping)
    if kind_of(wrapper.columns) and not named_as_messages:
        return None
    entries = [_entry(wrapper.source, f"row {number}", row, mapping) for number, row in enumerate(rows, 1)]
    beside = [name for name in wrapper.values if name != key]
    notes = [f"fields beside {shown(key)} belong to no row and were not used: {listed(beside)}"]
    return Parsed(entries, f"JSON array under {shown(key)}", notes if beside else [])


def _entry(source: str, place: str, value: Any, mapping: ColumnMap) -> Entry:
    if not isinstance(value, dict):
        raise ProbekitError(f"{source}, {place}: a row should be a JSON object, but this is {shown(value)}.")
    return Entry(source, place, value, mapping)


_BETWEEN = re.compile(r"[\s,]*")
_COLON = re.compile(r"\s*:\s*")
_WINDOWS = (1 << 13, 1 << 18, MAX_CHARACTERS)


class RowTooLong(ProbekitError):
    pass


class JsonWalker:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._position = self._counted_to = 0
        self._line = 1
        self._decoder = json.JSONDecoder(
            object_pairs_hook=_without_repeats,
            parse_float=NumberText,
            parse_constant=lambda name: None if name == "NaN" else name,  # pandas writes NaN for "missing"
            strict=False,  # a tab typed inside a string
        )

    def rows(self) -> Iterator[tuple[int, Any]]:
        """Each top-level value, or each item of a top-level array, with the line that it starts on."""
        while self._next():
            yield from self._items() if self._next() == "[" else [self._value()]

    def wrapper(self, is_part_of_a_row: Callable[[str, Any], bool]) -> dict[str, Any] | None:
        """The text as one object that is too long for a row, but holds rows. None if it is anything else.

        `is_part_of_a_row` is asked about each array, by its name and first item, before the rest is built.
        """
        if self._next() != "{":
            return None
        self._position += 1
        fields = {}
        while self._next() == '"':
            _, key = self._value()
            colon = _COLON.match(self._text, self._position)
            if not colon:
                return None
            self._position = colon.end()
            if self._next() != "[":
                fields[key] = self._value()[1]
                continue
            items = (item for _, item in self._items())
            fields[key] = list(islice(items, 1))
            if fields[key] and is_part_of_a_row(key, fields[key][0]):
                return None
            fields[key] += items
        return fields if self._text[self._position :].strip() == "}" else None

    def _next(self) -> str:
        """The next character that is not a space or a comma."""
        between = _BETWEEN.match(self._text, self._position)
        self._position = between.end() if between else self._position
        return self._text[self._position : self._position + 1]

    def _items(self) -> Iterator[tuple[int, Any]]:
        self._position += 1
        while self._next() != "]":
            if not self._next():
                raise ProbekitError(self._at("the JSON array is never closed; is the file cut off?"))
            yield self._value()
        self._position += 1

    def _value(self) -> tuple[int, Any]:
        """The decoder sees a growing window, so that it can never build more than a row's worth."""
        start = self._position
        self._line += self._text.count("\n", self._counted_to, start)
        self._counted_to = start
        for size in _WINDOWS:
            window = self._text[start : start + size]
            try:
                value, length = self._decoder.raw_decode(window)
            except json.JSONDecodeError as error:
                # The longest token that can be cut in two is an escaped surrogate pair.
                ran_out = error.msg.startswith("Unterminated") or error.pos > size - 16
                if ran_out and start + size < len(self._text):
                    continue
                whole = json.JSONDecodeError(error.msg, self._text, start + error.pos)
                raise ProbekitError(self._at(_syntax_fault(whole))) from error
            except RecursionError as error:
                raise ProbekitError(self._at(TOO_DEEP)) from error
            except ValueError as error:
                raise ProbekitError(self._at(f"{error}.")) from error
            if window.count("[", 0, length) + window.count("{", 0, length) > MAX_LEVELS and is_too_deep(
                value
            ):
                raise ProbekitError(self._at(TOO_DEEP))
            self._position += length
            return self._line, value
        raise RowTooLong(self._at(TOO_LONG))

    def _at(self, cause: str) -> str:
        return f"{self._source}, line {self._line}: {cause}"


def _syntax_fault(error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip():
        return "the JSON stops in the middle of a row; is the file cut off?"
    if error.doc.startswith(("//", "#", "```"), error.pos):
        return "JSON cannot hold comments or code fences; remove them."
    if error.doc[max(0, error.pos - 80) : error.pos].rstrip().endswith(",") and error.doc[error.pos] in "]}":
        return (
            f"JSON cannot have a comma before a closing bracket (line {error.lineno}, column {error.colno})."
        )
    return f"not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno})."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"{shown(key)} is given twice, with different values")
        values[key] = value
    return values
