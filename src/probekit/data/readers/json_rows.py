"""JSON Lines, a JSON array, or an object that holds the rows. `json` decodes one row at a time, under a cap."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from probekit.data.readers.columns import ID, MESSAGES, OPTIONS, UNMAPPED, ColumnMap, kind_of
from probekit.data.readers.entries import (
    MAX_CHARACTERS,
    MAX_LEVELS,
    MAX_VALUES,
    TOO_DEEP,
    TOO_LONG,
    TOO_MANY,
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
_NEXT_TOKEN = re.compile(r"[^\s,]")
# How much text the decoder is shown, in turn. The last is the cap: it can never build more than a row's worth.
_WINDOWS = (1 << 13, 1 << 17, 1 << 20, 1 << 22, 1 << 23, MAX_CHARACTERS)
_MAX_FIELDS_BESIDE_ROWS = 10_000


def looks_like_json(text: str) -> bool:
    return _OPENING.match(text) is not None


def parse_json(chunks: Iterable[str], source: str, mapping: ColumnMap = UNMAPPED) -> Parsed:
    """Read JSON text, which arrives in chunks, as entries."""
    reader = _Reader(chunks, source)
    is_array = reader.peek() == "["
    entries: list[Entry] = []
    try:
        while reader.peek():
            last_line = None
            for number, (line, row) in enumerate(
                _rows(reader, mapping) if reader.peek() == "[" else [reader.value()], 1
            ):
                place, last_line = f"line {line}" + f", row {number}" * (line == last_line), line
                entries.append(_entry(source, place, row, mapping))
    except _RowTooLong:
        wrapper = None if entries or is_array else _long_wrapper(reader, mapping)
        if wrapper and (parsed := _unwrapped(Entry(source, "line 1", wrapper, mapping), mapping)):
            return parsed
        raise
    if is_array:
        return Parsed(entries, "JSON array")
    return (_unwrapped(entries[0], mapping) if len(entries) == 1 else None) or Parsed(entries, "JSON Lines")


def _rows(reader: "_Reader", mapping: ColumnMap) -> Iterator[tuple[int, Any]]:
    """Step through an array of rows. An array of messages, there or inside it, is one chat."""
    start, messages, first_line = reader.characters_read, list[Any](), 0
    for number, (line, item) in enumerate(reader.items()):
        if messages or (number == 0 and _is_message(item, mapping)):
            messages.append(item)
            first_line = first_line or line
            if reader.characters_read - start > MAX_CHARACTERS:
                raise ProbekitError(reader.at(TOO_LONG))
        else:
            is_chat = isinstance(item, list) and item and _is_message(item[0], mapping)
            yield line, {"messages": item} if is_chat else item
    if messages:
        yield first_line, {"messages": messages}


def _is_message(value: Any, mapping: ColumnMap) -> bool:
    return isinstance(value, dict) and {"role", "content"} <= value.keys() and not _is_row(value, mapping)


def check_rows(chunks: Iterable[str], source: str) -> None:
    """Hold each field of one JSON object, and each item of its arrays, to the limits on a row."""
    reader = _Reader(chunks, source)
    for _ in reader.names():
        for _ in reader.items() if reader.peek() == "[" else [reader.value()]:
            pass


class _RowTooLong(ProbekitError):
    pass


class _Reader:
    """Steps through JSON text, and holds only the part that it is in."""

    def __init__(self, chunks: Iterable[str], source: str) -> None:
        self._chunks, self._source = iter(chunks), source
        self._text, self._position, self._line = "", 0, 1
        self.characters_read = 0
        self._decoder = json.JSONDecoder(
            object_pairs_hook=_without_repeats,
            parse_float=NumberText,
            parse_constant=lambda name: None if name == "NaN" else name,  # pandas writes NaN for "missing"
            strict=False,  # a tab typed inside a string
        )

    def peek(self) -> str:
        """Move to the next character that is not a space or a comma, and return it."""
        while self._window(1):
            found = _NEXT_TOKEN.search(self._text, self._position)
            self._advance((found.start() if found else len(self._text)) - self._position)
            if found:
                return found[0]
        return ""

    def items(self) -> Iterator[tuple[int, Any]]:
        """Step through an array, and yield each item with the line that it starts on."""
        self._advance(1)
        while (character := self.peek()) != "]":
            if not character:
                raise ProbekitError(self.at("the JSON array is never closed; is the file cut off?"))
            yield self.value()
        self._advance(1)

    def names(self) -> Iterator[str]:
        """Step through an object, and yield each name. The caller reads the value after it."""
        self.peek()
        self._advance(1)
        while self.peek() != "}":
            _, name = self.value()
            if not isinstance(name, str) or self.peek() != ":":
                raise ProbekitError(self.at("not valid JSON (a name and a colon were expected)."))
            self._advance(1)
            yield name
        self._advance(1)

    def value(self) -> tuple[int, Any]:
        """Decode the next value, and return it with the line that it starts on."""
        self.peek()
        line = self._line
        for size in _WINDOWS:
            window = self._window(size)
            try:
                value, length = self._decoder.raw_decode(window)
            except json.JSONDecodeError as error:
                # The longest token that can be cut in two is an escaped surrogate pair.
                if len(window) == size and (error.msg.startswith("Unterminated") or error.pos > size - 16):
                    if window.count(",") > MAX_VALUES:  # Each takes far more room decoded than written.
                        raise _RowTooLong(self.at(TOO_MANY)) from error
                    continue
                raise ProbekitError(self.at(_syntax_fault(error, line))) from error
            except RecursionError as error:
                raise ProbekitError(self.at(TOO_DEEP)) from error
            except ValueError as error:
                raise ProbekitError(self.at(f"{error}.")) from error
            brackets = window.count("[", 0, length) + window.count("{", 0, length)
            if brackets > MAX_LEVELS and is_too_deep(value):
                raise ProbekitError(self.at(TOO_DEEP))
            self._advance(length)
            return line, value
        raise _RowTooLong(self.at(TOO_LONG))

    def _window(self, size: int) -> str:
        while len(self._text) - self._position < size and (chunk := next(self._chunks, None)) is not None:
            self._text, self._position = self._text[self._position :] + chunk, 0
        return self._text[self._position : self._position + size]

    def _advance(self, length: int) -> None:
        self._line += self._text.count("\n", self._position, self._position + length)
        self._position += length
        self.characters_read += length

    def at(self, cause: str) -> str:
        return f"{self._source}, line {self._line}: {cause}"


def _syntax_fault(error: json.JSONDecodeError, first_line: int) -> str:
    place = f"line {first_line + error.lineno - 1}, column {error.colno}"
    if error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip():
        return "the JSON stops in the middle of a row; is the file cut off?"
    if error.doc.startswith(("//", "#", "```"), error.pos):
        return "JSON cannot hold comments or code fences; remove them."
    if error.doc[max(0, error.pos - 80) : error.pos].rstrip().endswith(",") and error.doc[error.pos] in "]}":
        return f"JSON cannot have a comma before a closing bracket ({place})."
    return f"not valid JSON ({error.msg.removesuffix(' at')} at {place})."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"{shown(key)} is given twice, with different values")
        values[key] = value
    return values


def _long_wrapper(reader: _Reader, mapping: ColumnMap) -> dict[str, Any] | None:
    """Read an object that is too long for a row. Give up once what is not rows in it passes the cap."""
    if reader.peek() != "{":
        return None
    fields: dict[str, Any] = {}
    in_rows = beside = 0
    for name in reader.names():
        if beside > _MAX_FIELDS_BESIDE_ROWS:
            return None
        is_array, values = reader.peek() == "[", []
        start = reader.characters_read
        for _, value in reader.items() if is_array else [reader.value()]:
            values.append(value)
            if _is_row(value, mapping):
                in_rows += reader.characters_read - start
            elif mapping.key(name) in (*MESSAGES, *OPTIONS):
                return None
            else:
                beside += 1
            start = reader.characters_read
            if start - in_rows > MAX_CHARACTERS or beside > _MAX_FIELDS_BESIDE_ROWS:
                return None
        beside += not values
        fields[name] = values if is_array else values[0]
    return None if reader.peek() else fields


def _is_row(value: Any, mapping: ColumnMap) -> bool:
    return isinstance(value, dict) and kind_of(mapping.keys(value)) is not None


def _unwrapped(wrapper: Entry, mapping: ColumnMap) -> Parsed | None:
    """Return the rows that one object holds, or None if it is a row itself."""
    source, fields = wrapper.source, wrapper.values
    lists = {
        name: value
        for name, value in fields.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    of_rows = [name for name, items in lists.items() if _is_row(items[0], mapping)]
    # A list named `conversations` may hold one row's messages, or whole rows.
    if kind_of(wrapper.columns) and not any(mapping.key(name) in MESSAGES for name in of_rows):
        return _by_column(wrapper, mapping)
    if len(of_rows) > 1:
        raise ProbekitError(
            f"{source}: there are rows under each of {listed(of_rows)}. Keep one list a file."
        )
    if not of_rows and fields and all(_is_row(value, mapping) for value in fields.values()):
        return Parsed(
            [_keyed(source, key, row, mapping) for key, row in fields.items()], "a JSON object of rows"
        )
    if not of_rows and len(lists) != 1:
        return None
    name = next(iter(of_rows or lists))
    entries = [_entry(source, f"row {number}", row, mapping) for number, row in enumerate(lists[name], 1)]
    beside = [other for other in fields if other != name]
    notes = [f"fields beside {shown(name)} belong to no row and were not used: {listed(beside)}"]
    return Parsed(entries, f"JSON array under {shown(name)}", notes if beside else [])


def _by_column(wrapper: Entry, mapping: ColumnMap) -> Parsed | None:
    """Read what pandas' `to_json` writes by default: for each column, its values by row number."""
    columns = wrapper.values
    first = next(iter(columns.values()))
    if not all(isinstance(column, dict) and column.keys() == first.keys() for column in columns.values()):
        return None
    rows = {key: {name: column[key] for name, column in columns.items()} for key in first}
    entries = [_keyed(wrapper.source, key, row, mapping) for key, row in rows.items()]
    return Parsed(entries, "a JSON object of columns") if entries else None


def _keyed(source: str, key: str, row: dict[str, Any], mapping: ColumnMap) -> Entry:
    has_id = not set(ID).isdisjoint(mapping.keys(row))
    return Entry(source, f"row {shown(key)}", row if has_id else {"id": key} | row, mapping)


def _entry(source: str, place: str, value: Any, mapping: ColumnMap) -> Entry:
    if not isinstance(value, dict):
        raise ProbekitError(f"{source}, {place}: a row should be a JSON object, but this is {shown(value)}.")
    return Entry(source, place, value, mapping)
