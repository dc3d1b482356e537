"""Entries to `Data`: one kind of row, distinct ids, and notes, for one part or for several joined."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from probekit.data.readers import columns
from probekit.data.readers.columns import UNMAPPED, ColumnMap
from probekit.data.readers.entries import Entry, Parsed, listed, shown
from probekit.data.readers.questions import read_questions
from probekit.data.readers.statements import read_statements
from probekit.data.readers.transcripts import read_transcripts
from probekit.data.records import Data, Kind, Row
from probekit.errors import ProbekitError

_READERS: dict[Kind, Callable[[Sequence[Entry], Sequence[str]], Sequence[Row]]] = {
    "questions": read_questions,
    "statements": read_statements,
    "transcripts": read_transcripts,
}


def assemble(parsed: Parsed, source: str, mapping: ColumnMap = UNMAPPED) -> Data:
    """Read one file's entries by the layout that their columns show."""
    entries = parsed.entries
    if not entries:
        raise ProbekitError(f"{source}: there are no rows.")
    if absent := mapping.absent_from(column for entry in entries for column in entry.values):
        raise entries[0].error(
            f"there is no column {shown(absent[0])} to map, only {listed(entries[0].values)}."
        )
    kind = _common_kind(entries)
    rows = _READERS[kind](entries, _ids(entries))
    notes = (f"{kind} read as {parsed.format}", *parsed.notes, *entries[0].file_notes, *_entry_notes(entries))
    return Data(source, kind, tuple(rows), notes)


def join(parts: Mapping[str, Data], source: str, notes: Sequence[str] = ()) -> Data:
    """Join a folder's files or a Hub set's splits. A part whose ids clash gets its name before them."""
    first_name, first = next(iter(parts.items()))
    id_counts = Counter(row.id for part in parts.values() for row in part.rows)
    rows: list[Row] = []
    parts_by_note = defaultdict(list)
    for name, part in parts.items():
        if part.kind != first.kind:
            raise ProbekitError(
                f"{source}: {first_name} holds {first.kind} but {name} holds {part.kind}. "
                "Give one kind at a time."
            )
        clashes = any(id_counts[row.id] > 1 for row in part.rows)
        rows += [replace(row, id=f"{name}:{row.id}") if clashes else row for row in part.rows]
        for note in (*part.notes, *(["ids were prefixed to keep them distinct"] if clashes else [])):
            parts_by_note[note].append(name)

    row_id, count = Counter(row.id for row in rows).most_common(1)[0]
    if count > 1:
        raise ProbekitError(f"{source}: the id {shown(row_id)} is used in more than one file.")
    part_notes = [f"{listed(names, most=3)}: {note}" for note, names in parts_by_note.items()]
    return Data(source, first.kind, tuple(rows), (*notes, *part_notes))


def _common_kind(entries: Sequence[Entry]) -> Kind:
    """Return the rows' one kind. A row of no kind is left to its reader, which names the value that it lacks."""
    known = [(entry, kind) for entry in entries if (kind := columns.kind_of(entry.columns))]
    if not known:
        found = listed(entries[0].values) or "(none)"
        raise entries[0].error(f"no known layout has the columns {found}. {columns.NEEDED}")
    first, common = known[0]
    for entry, kind in known:
        if kind != common:
            raise entry.error(f"{kind} are mixed with the {common} of {first.place}. Keep one kind a file.")
    return common


def _ids(entries: Sequence[Entry]) -> list[str]:
    places: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        row_id = entry.optional_text(columns.ID) or f"row-{number}"
        if row_id in places:
            raise entry.error(f"the id {shown(row_id)} is already used on {places[row_id]}.")
        places[row_id] = entry.place
    return list(places)


def _entry_notes(entries: Sequence[Entry]) -> list[str]:
    places_by_note = defaultdict(list)
    for entry in entries:
        for note in dict.fromkeys(entry.notes):
            places_by_note[note].append(entry.place)
    notes = [f"{note} ({listed(places, most=3)})" for note, places in places_by_note.items()]
    unread = dict.fromkeys(column for entry in entries for column in entry.unread())
    return [*notes, f"columns not used: {listed(unread)}"] if unread else notes
