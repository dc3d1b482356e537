"""JSON Lines, a JSON array, or an object that wraps one."""

import json
import re
from collections.abc import Iterator
from typing import Any

from probekit.data.reading.columns import kind_of
from probekit.data.reading.entries import Entry, Parsed, shown
from probekit.errors import ProbekitError

# More than the first bracket, because a table's first question may open with one.
# Comments and code fences are looked past, so that the message is about JSON rather than columns.
_OPENING = re.compile(r"""\s*((//|#|```).*\n\s*)*(\{\s*(["'}]|\Z)|\[\s*([\[\]{"]|\Z))""")
_SPACE = re.compile(r"\s*")
_SPACE_AND_COMMAS = re.compile(r"[\s,]*")


def looks_like_json(text: str) -> bool:
    return _OPENING.match(text) is not None


def parse_json(text: str, source: str) -> Parsed:
    entries = [_entry(source, f"line {line}", value) for line, value in _values(text, source)]
    if text.lstrip().startswith("["):
        return Parsed(entries, "JSON array")
    if len(entries) == 1 and kind_of(entries[0].columns) is None:
        lists = [
            (key, value)
            for key, value in entries[0].values.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if len(lists) == 1:
            key, rows = lists[0]
            entries = [_entry(source, f"row {number}", row) for number, row in enumerate(rows, 1)]
            return Parsed(entries, f"JSON array under {shown(key)}")
    return Parsed(entries, "JSON Lines")


def _entry(source: str, place: str, value: object) -> Entry:
    if not isinstance(value, dict):
        raise ProbekitError(f"{source}, {place}: a row should be a JSON object, but this is {shown(value)}.")
    return Entry(source, place, value)


def _values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, or each item of a top-level array, with the line that it starts on."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_without_repeats,
        parse_float=str,  # an answer of 2.50 stays "2.50"
        parse_constant=lambda name: None if name == "NaN" else name,  # pandas writes NaN for "missing"
        strict=False,  # a tab typed inside a string
    )
    in_array = False
    line, counted_to, position = 1, 0, 0
    while (position := _skip(_SPACE_AND_COMMAS, text, position)) < len(text):
        if text[position] == ("]" if in_array else "["):
            in_array = not in_array
            position += 1
            continue
        line += text.count("\n", counted_to, position)
        counted_to = position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise ProbekitError(f"{source}, line {line}: {_syntax_fault(error)}") from error
        except RecursionError as error:
            raise ProbekitError(f"{source}, line {line}: the JSON is nested too deeply.") from error
        except ValueError as error:
            raise ProbekitError(f"{source}, line {line}: {error}.") from error
        yield line, value
    if in_array:
        raise ProbekitError(f"{source}, line {line}: the JSON array is never closed; is the file cut off?")


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _syntax_fault(error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Unterminated") or _skip(_SPACE, error.doc, error.pos) == len(error.doc):
        return "the JSON stops in the middle of a row; is the file cut off?"
    if error.doc.startswith(("//", "#", "```"), error.pos):
        return "JSON cannot hold comments or code fences; remove them."
    return f"not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno})."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"{shown(key)} is given twice, with different values")
        values[key] = value
    return values
