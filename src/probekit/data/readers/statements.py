"""Entries to true or false statements."""

from collections.abc import Sequence

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry
from probekit.data.records import Statement


def read_statements(entries: Sequence[Entry], ids: Sequence[str]) -> list[Statement]:
    return [
        Statement(
            id=row_id,
            statement=entry.text(columns.STATEMENT),
            label=entry.flag(columns.LABEL),
            # A true and a false statement about one city give each other away.
            group=entry.optional_text((*columns.GROUP, "city")),
            subject=entry.optional_text(columns.SUBJECT),
        )
        for entry, row_id in zip(entries, ids, strict=True)
    ]
