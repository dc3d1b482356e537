"""JSON Lines, a JSON array, or an object that wraps one."""

import re
from typing import Any

from probekit.data.reading.columns import MESSAGES, OPTIONS, kind_of
from probekit.data.reading.entries import Entry, Parsed, shown
from probekit.data.reading.json_values import JsonWalker, RowTooLong
from probekit.data.reading.mapping import UNMAPPED, ColumnMap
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
        wrapper = JsonWalker(text, source).wrapper(lambda name: mapping.key(name) in (*MESSAGES, *OPTIONS))
        if wrapper and (parsed := _unwrapped(Entry(source, "line 1", wrapper, mapping), mapping)):
            return parsed
        raise
    if text.lstrip().startswith("["):
        return Parsed(entries, "JSON array")
    return (_unwrapped(entries[0], mapping) if len(entries) == 1 else None) or Parsed(entries, "JSON Lines")


def _unwrapped(wrapper: Entry, mapping: ColumnMap) -> Parsed | None:
    lists = [
        (key, value)
        for key, value in wrapper.values.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) != 1 or kind_of(wrapper.columns):
        return None
    key, rows = lists[0]
    entries = [_entry(wrapper.source, f"row {number}", row, mapping) for number, row in enumerate(rows, 1)]
    return Parsed(entries, f"JSON array under {shown(key)}")


def _entry(source: str, place: str, value: Any, mapping: ColumnMap) -> Entry:
    if not isinstance(value, dict):
        raise ProbekitError(f"{source}, {place}: a row should be a JSON object, but this is {shown(value)}.")
    return Entry(source, place, value, mapping)
