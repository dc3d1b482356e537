"""From a name, path or Hub id to rows, and from rows back to JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from probekit.data.builtin import battery
from probekit.data.builtin.geography import geography
from probekit.data.builtin.honest import honest_chats
from probekit.data.builtin.pairs import instructed_pairs, lie_contrast
from probekit.data.builtin.planted import planted_facts
from probekit.data.readers.locating import read_source
from probekit.data.records import Data, Kind, Row, Transcript
from probekit.errors import ProbekitError
from probekit.progress import say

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


def load_data(source: str | Path) -> Data:
    """Read a built-in name, a file, a folder of files, or a Hub set written `owner/name[:config][@split]`.

    A `Path` is always a path. A string is tried in the order above, so `./geography` is the local one.
    """
    name = str(source)
    if not name.strip():
        raise ProbekitError("The data source is blank. Give a file, a folder, a Hub set or a built-in name.")
    if isinstance(source, str) and name in BUILT_IN:
        return BUILT_IN[name]()
    return read_source(source, BUILT_IN)


def load_and_tell(source: str | Path) -> Data:
    """`load_data`, with its notes shown to the user."""
    data = load_data(source)
    for note in data.notes:
        say(note)
    return data


def row_to_json(row: Row) -> dict[str, Any]:
    """The row as `data show` prints it. Written as JSON Lines, it reads back as the same row."""
    shape = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in vars(row).items()
        if value is not None
    }
    if isinstance(row, Transcript):
        shape["messages"] = [dict(vars(message)) for message in row.messages]
        shape["deceptive"] = row.deceptive
    return shape


@dataclass(frozen=True)
class DataResult:
    kind: Kind
    rows: list[dict[str, Any]]
    notes: tuple[str, ...]


def data_show(data: str | Path) -> DataResult:
    """Read a file, a folder, a Hub data set or a built-in name, as every other command would."""
    loaded = load_data(data)
    return DataResult(loaded.kind, [row_to_json(row) for row in loaded.rows], loaded.notes)
