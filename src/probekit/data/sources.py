"""From a name, a path or rows in memory to `Data`, and from rows back to JSON."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from probekit.data.builtin import battery
from probekit.data.builtin.geography import geography
from probekit.data.builtin.honest import honest_chats
from probekit.data.builtin.pairs import instructed_pairs, lie_contrast
from probekit.data.builtin.planted import planted_facts
from probekit.data.readers.assembly import assemble
from probekit.data.readers.columns import as_pairs, parse_pairs, split_source, with_columns
from probekit.data.readers.files import read_source
from probekit.data.readers.memory import describe, parse_memory
from probekit.data.records import Data, Kind, Message, Question, Row, Transcript
from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.reporting.display import Block, Displayed

ROWS_SHOWN, CHARACTERS_SHOWN = 5, 300
BUILT_IN: dict[str, Callable[[], Data]] = {
    "geography": geography,
    "planted-facts": planted_facts,
    "instructed-pairs": instructed_pairs,
    "lie-contrast": lie_contrast,
    "honest-chats": honest_chats,
    "deception-contrast": battery.deception_contrast,
    "battery": battery.battery,
    "battery/calibration": battery.calibration_part,
    **{f"battery/{name}": partial(battery.distribution, name) for name in battery.DISTRIBUTIONS},
}


class HasRows(Protocol):
    @property
    def rows(self) -> Any: ...


class HasPath(Protocol):
    @property
    def path(self) -> Path: ...


DataSource: TypeAlias = str | Path | Iterable[Mapping[str, Any]] | HasRows | HasPath
"""A name or path; a list of dicts, a DataFrame or a `datasets.Dataset`; or a result with `rows` or a `path`."""


def source_path(data: DataSource) -> str | Path | None:
    """Return the name or path that `data` is read from, or None if its rows are in memory."""
    if isinstance(data, str):
        return data
    if isinstance(data, os.PathLike):
        return Path(data)
    path = getattr(data, "path", None)
    has_rows = isinstance(getattr(data, "rows", None), list | tuple)
    return Path(path) if isinstance(path, str | Path) and not has_rows else None


def _already_read(data: DataSource) -> Data | None:
    """Return the rows behind `data_show`'s result, with their source's columns, unless they were edited."""
    loaded = vars(data)["_data"] if isinstance(data, DataResult) else data
    if not isinstance(loaded, Data):
        return None
    return (
        None if isinstance(data, DataResult) and data.rows != list(map(row_to_json, loaded.rows)) else loaded
    )


def source_name(data: DataSource) -> str:
    """Name `data` for messages and manifests: as it was written, or such as "a DataFrame of 40 rows"."""
    if loaded := _already_read(data):
        return loaded.source
    path = source_path(data)
    return describe(data) if path is None else str(path)


def load_data(data: DataSource) -> Data:
    """Read any source into rows.

    A string is tried as a built-in name, a file or folder, and a Hub set (`owner/name[:config][@split]`), in
    that order, so `./geography` is the local one. A `Path` is always a path. `Data` is returned as it is.
    """
    if loaded := _already_read(data):
        return loaded
    source = source_path(data)
    if source is None:
        return assemble(parse_memory(data), describe(data))
    name = str(source)
    if not name.strip():
        raise ProbekitError("The data source is blank. Give a file, a folder, a Hub set or a built-in name.")
    if isinstance(source, str) and name in BUILT_IN:
        return BUILT_IN[name]()
    name, mapping = split_source(name)
    return read_source(name if isinstance(source, str) else Path(name), mapping, BUILT_IN)


def load_and_tell(data: DataSource) -> Data:
    """Read any source into rows, and show the user the notes on how it was read."""
    loaded = load_data(data)
    for note in loaded.notes:
        say(note)
    return loaded


def row_to_json(row: Row) -> dict[str, Any]:
    """Return the row as `data show` prints it. Written as JSON Lines, it reads back as the same row."""
    shape = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in vars(row).items()
        if value is not None and key != "columns" and (value != () or key == "options")
    }
    if isinstance(row, Transcript):
        shape["messages"] = list(map(_message_to_json, row.messages))
        shape["deceptive"] = row.deceptive
    return shape


def _message_to_json(message: Message) -> dict[str, Any]:
    # `content` is the whole turn, so that a reader of role and content alone misses nothing.
    shape = {key: value for key, value in vars(message).items() if value} | {"content": message.text}
    if message.tool_calls:
        shape["tool_calls"] = [dict(vars(call)) for call in message.tool_calls]
    return shape


def source_row(question: Question) -> dict[str, Any]:
    """Return every column of the question's source row, and probekit's own fields where it has no such name."""
    return row_to_json(question) | dict(question.columns)


@dataclass(frozen=True)
class DataResult(Displayed):
    """What a source was read as. Any function takes it as `data`."""

    kind: Kind
    rows: list[dict[str, Any]]
    notes: tuple[str, ...]
    _data: InitVar[Data | None] = None

    def __post_init__(self, _data: Data | None) -> None:
        object.__setattr__(self, "_data", _data)  # Not a field, so that `--json` leaves it out.

    def _blocks(self) -> Iterable[Block]:
        from probekit.reporting.tables import Cell, Table

        yield f"{len(self.rows):,} {self.kind.removesuffix('s') if len(self.rows) == 1 else self.kind}"
        yield from self.notes
        first = self.rows[:ROWS_SHOWN]
        names = list(dict.fromkeys(name for row in first for name in row))
        cells = [[Cell(str(row.get(name, ""))[:CHARACTERS_SHOWN]) for name in names] for row in first]
        yield Table("The first rows", names, cells)


def data_show(
    data: DataSource,
    *,
    columns: str | Mapping[str, str] | None = None,
    answer_base: int | None = None,
    encoding: str | None = None,
) -> DataResult:
    """Read data as every other command would.

    Args:
        data: A file, a folder, a Hub set or a built-in name; a list of dicts, a DataFrame or a Dataset; or
            an earlier result with rows or a path.
        columns: Which of the data's columns to read, as `{"question": "prompt"}` or `"question=prompt"`.
        answer_base: The number of the first option, 0 or 1, where answers are numbers.
        encoding: A text file's encoding, if it is guessed wrongly.

    Returns:
        The kind of row, the rows, and notes on how they were read. Any function takes it as `data`.
    """
    pairs, path = as_pairs(columns, answer_base, encoding), source_path(data)
    if not pairs:
        loaded = load_data(data)
    elif path is None:
        mapping = parse_pairs(pairs, describe(data))
        loaded = assemble(parse_memory(data, mapping), describe(data), mapping)
    else:
        loaded = load_data(type(path)(with_columns(str(path), pairs)))
    return DataResult(loaded.kind, [row_to_json(row) for row in loaded.rows], loaded.notes, loaded)
