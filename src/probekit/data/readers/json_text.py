"""JSON Lines, a JSON array, or an object that wraps one."""

import re
from functools import partial
from typing import Any

from probekit.data.readers.columns import MESSAGES, OPTIONS, kind_of
from probekit.data.readers.entries import Entry, Parsed, listed, shown
from probekit.data.readers.json_values import JsonWalker, RowTooLong
from probekit.data.readers.mapping import UNMAPPED, ColumnMap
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
