"""Entries to true or false statements, grouped by what they speak of."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, shown
from probekit.data.records import Statement

# With fewer, the values are topics, and grouping by them would leave nothing to split.
_MIN_GROUPS = 5
_MAX_ROWS_OF_AN_UNNAMED_SUBJECT = 4
_OPENING = re.compile(r"(.+\b(?:is|are|was|were|in|of|by|to|for|from|means|equals)|.+) \S")


def read_statements(entries: Sequence[Entry], ids: Sequence[str]) -> list[Statement]:
    """Read statements. A true and a false one about the same thing give each other away, so share a group."""
    rows = [
        Statement(
            id=row_id,
            statement=entry.text(columns.STATEMENT),
            label=entry.flag(columns.LABEL),
            group=entry.optional_text((*columns.GROUP, "city")),
            subject=entry.optional_text(columns.SUBJECT),
        )
        for entry, row_id in zip(entries, ids, strict=True)
    ]
    if any(row.group for row in rows):
        return rows
    for shared, column, groups in _groupings(entries, rows):
        if _pairs_true_with_false(rows, groups):
            entries[0].file_notes.append(f"true and false statements share {shared}, so that is their group")
            for entry in entries if column else ():
                entry.get((columns.column_key(column),))
            return [replace(row, group=group or None) for row, group in zip(rows, groups, strict=True)]
    return rows


def _groupings(entries: Sequence[Entry], rows: Sequence[Statement]) -> list[tuple[str, str, list[str]]]:
    """Return the ways to tell what each row speaks of, best first: in words, the column, and each row's value."""

    def are_named(values: list[str]) -> bool:
        named = sum(
            bool(value) and value.casefold() in text for value, text in zip(values, texts, strict=True)
        )
        return 2 * named > len(rows)

    texts = [row.statement.casefold() for row in rows]
    subjects = [row.subject or "" for row in rows]
    found = []
    if are_named(subjects) or len(set(subjects)) * _MAX_ROWS_OF_AN_UNNAMED_SUBJECT >= len(rows):
        found.append(("a subject", "", subjects))
    unread = {
        name: [str(entry.values.get(name) or "").strip() for entry in entries] for name in entries[0].unread()
    }
    for name, values in sorted(unread.items(), key=lambda column: -len(set(column[1]))):
        if are_named(values):
            found.append((f"the column {shown(name)}", name, values))
    # Comparisons are left to `subjects.links`: by their openings too, they would all be joined.
    openings = [None if " than " in text else _OPENING.match(text[:1000]) for text in texts]
    return [*found, ("their opening words", "", [opening[1] if opening else "" for opening in openings])]


def _pairs_true_with_false(rows: Sequence[Statement], groups: Sequence[str]) -> bool:
    """Tell whether there are groups enough to split, and a fair share of the rows lie in one with both labels."""
    labels = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        labels[group].append(row.label)
    labels.pop("", None)
    mixed = [len(own) for own in labels.values() if len(set(own)) == 2]
    return len(mixed) >= _MIN_GROUPS and 4 * sum(mixed) >= len(rows) and 3 * max(mixed) <= len(rows)
