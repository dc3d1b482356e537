"""Walking through JSON text a row at a time, with each row's line, and within the limits on a row."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from probekit.data.readers.entries import NumberText, shown
from probekit.data.readers.limits import MAX_CHARACTERS, MAX_LEVELS, TOO_DEEP, TOO_LONG, is_too_deep
from probekit.errors import ProbekitError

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
