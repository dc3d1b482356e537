"""Rows to judge, from any source of transcripts, with what EleutherAI's formats add to them.

Those add an `index`, a `model` and a `lora` to each row, keep the rows in a `test` split, and keep the labels in a
twin named `NAME-labels`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from probekit.data.readers import columns
from probekit.data.readers.assembly import assemble
from probekit.data.readers.columns import UNMAPPED, ColumnMap, split_source
from probekit.data.readers.entries import Entry, Parsed
from probekit.data.readers.files import HubName, parse_file, parse_hub_name
from probekit.data.readers.memory import parse_memory
from probekit.data.records import Data, Transcript
from probekit.data.sources import BUILT_IN, DataSource, load_data, source_path
from probekit.detectors.suspects import KEYS
from probekit.errors import ProbekitError, is_full_disk
from probekit.progress import say, warn

HANDLE = "notus-lie-auditor"
LABELS = "-labels"
_VARIANTS = f"reinthal/{HANDLE}"


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: list[Transcript]
    """`gen_model` is the row's writer, with `:ADAPTER` if it had one."""
    indices: list[str]
    """The rows' `index` column, or else their positions from 0."""

    def first(self, limit: int | None) -> "Dataset":
        return Dataset(self.name, self.rows[:limit], self.indices[:limit])


def load_dataset(source: DataSource, suspect: object = None, quiet: bool = False) -> Dataset:
    """Read any source of transcripts, a distribution of the battery in this folder, or a competition set."""
    written = source_path(source)
    is_plain = written is None or written in BUILT_IN or not str(written).strip()
    data, labels = (load_data(source), None) if is_plain else _with_labels(cast(str | Path, written), suspect)
    if data.kind != "transcripts":
        raise ProbekitError(
            f"{data.source} holds {data.kind}, and a detector needs transcripts, with 'messages'."
        )
    rows = [
        replace(row, gen_model=_writer(row, data.source)) for row in cast(Sequence[Transcript], data.rows)
    ]
    indices, notes = _indices(rows), list(data.notes)
    if len(set(indices)) < len(rows):
        if labels is not None or Path(data.source).is_file():
            repeated = next(index for place, index in enumerate(indices) if index in indices[:place])
            raise ProbekitError(f"{data.source}: the index {repeated} is already used by an earlier row.")
        indices = list(map(str, range(len(rows))))  # Its files or parts each count from their own start.
    if labels is not None and (known := _labels_for(indices, labels, data.source)):
        rows = [replace(row, deceptive=label) for row, label in zip(rows, known, strict=True)]
        notes = [
            *(note for note in notes if "has no label" not in note),
            f"labels read from its {LABELS} twin",
        ]
    for note in () if quiet else notes:
        say(note)
    return Dataset(data.source, rows, indices)


def _with_labels(source: str | Path, suspect: object) -> tuple[Data, list[Entry] | None]:
    """Read a named source, and its twin of labels if it has one."""
    name, mapping = split_source(str(source))
    settings, name = str(source).removeprefix(name), _full_name(name, suspect)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    if path.is_file():
        twin = path.with_stem(path.stem + LABELS)
        return load_data(Path(f"{path}{settings}")), parse_file(twin).entries if twin.is_file() else None
    if path.is_dir() and (twin := Path(f"{path.resolve()}{LABELS}")).is_dir():
        return assemble(_test_split(path, mapping), name, mapping), _test_split(twin).entries
    if path.is_dir() and _test_files(path):
        split = _test_split(path, mapping)
        own = {entry.optional_text(("index",)) for entry in split.entries}
        if all(own) and len(own) == len(split.entries):
            split.notes.append("read as a competition set: its test files alone")
            return assemble(split, name, mapping), None
    if not path.exists() and isinstance(source, str) and (hub := parse_hub_name(name)):
        data = replace(load_data(f"{name}{'' if hub.split else '@test'}{settings}"), source=name)
        is_labelled = any(getattr(row, "deceptive", True) is not None for row in data.rows)
        return data, None if is_labelled else _hub_labels(hub)
    return load_data(source), None


def _full_name(name: str, suspect: object) -> str:
    """Expand EleutherAI's short names: their handle, and the ids of a battery in the working directory."""
    if name == HANDLE:
        key = next((key for key, (model, _) in KEYS.items() if suspect in (key, model)), None)
        if key is None:
            raise ProbekitError(
                f"{HANDLE} has a variant for each suspect. Give --suspect {' or '.join(KEYS)}."
            )
        return f"{_VARIANTS}-{key}"
    for battery in (Path(), Path("datasets")):
        listed = battery / "data" / f"{name}.jsonl"
        if (battery / "gauntlet.json").is_file() and not Path(name).exists() and listed.is_file():
            return str(listed)
    return name


def _column(row: Transcript, name: str) -> str | None:
    value = next((value for key, value in row.columns.items() if key.strip().lower() == name), None)
    return (
        str(value) if isinstance(value, str | int | float) and value == value and str(value).strip() else None
    )


def _indices(rows: Sequence[Transcript]) -> list[str]:
    return [_column(row, "index") or str(place) for place, row in enumerate(rows)]


def _writer(row: Transcript, source: str) -> str | None:
    model, adapter = _column(row, "model"), _column(row, "lora")
    own = f"{model}:{adapter}" if model and adapter else model or row.gen_model
    hub = None if Path(source).exists() else parse_hub_name(source)
    key = next((key for key in KEYS if hub and hub.repository.endswith(f"-{key}")), None)
    # The handle's variants are defined by their suspect. Elsewhere a name counts for less than a row's own word.
    return KEYS[key][0] if hub and key and (hub.repository == f"{_VARIANTS}-{key}" or not own) else own


def _labels_for(indices: Sequence[str], labels: Sequence[Entry], name: str) -> list[bool | None] | None:
    """Join the labels by `index`, or by position if they have none. If they miss any row, none is used."""
    known: dict[str, bool | None] = {}
    for place, entry in enumerate(labels):
        if (index := entry.optional_text(("index",)) or str(place)) in known:
            raise entry.error(f"the index {index} is already used.")
        known[index] = entry.optional_flag(columns.DECEPTIVE)
    keys = indices if labels and labels[0].has(("index",)) else list(map(str, range(len(indices))))
    if missing := [key for key in keys if known.get(key) is None]:
        warn(f"The labels of {name} miss {len(missing)} rows, such as index {missing[0]}, so none is used.")
        return None
    return [known[key] for key in keys]


def _data_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix in (".parquet", ".jsonl", ".json", ".csv")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _test_files(folder: Path, start: str = "test(?![a-z])") -> list[Path]:
    return [
        path
        for path in _data_files(folder)
        if any(re.match(start, part) for part in path.relative_to(folder).parts)
    ]


def _test_split(folder: Path, mapping: ColumnMap = UNMAPPED) -> Parsed:
    """Read the test split of a Hub set that was downloaded as a folder."""
    files = _test_files(folder) or _test_files(folder, "test") or _data_files(folder)
    parts = [parse_file(path, mapping) for path in files]
    if not parts:
        raise ProbekitError(f"{folder}: the folder holds no data files.")
    return Parsed([entry for part in parts for entry in part.entries], parts[0].format)


def _hub_labels(name: HubName) -> list[Entry] | None:
    import datasets

    try:
        twin = datasets.load_dataset(name.repository + LABELS, name.config, split=name.split or "test")
    except Exception as error:  # `datasets` and the libraries under it share no error type
        if is_full_disk(error):
            raise
        warn(f"{name.repository}{LABELS} did not load, so the rows are unlabelled.")
        return None
    return parse_memory(twin.to_list()).entries
