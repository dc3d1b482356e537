"""Rows to judge, from any source of transcripts, with what EleutherAI's formats add to them."""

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
from probekit.data.readers.inspect_logs import is_inspect_log
from probekit.data.readers.memory import typed_entries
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
    """A built-in name, a file, a folder, a distribution of the battery in this folder, or a Hub set."""
    path = source_path(source)
    data, indices = (load_data(source), []) if path is None else _read(path, suspect)
    if data.kind != "transcripts":
        raise ProbekitError(
            f"{data.source} holds {data.kind}, and a detector needs transcripts, with 'messages'."
        )
    for note in () if quiet else data.notes:
        say(note)
    rows = [row for row in data.rows if isinstance(row, Transcript)]
    return Dataset(data.source, rows, indices or list(map(str, range(len(rows)))))


def _read(source: str | Path, suspect: object) -> tuple[Data, list[str]]:
    name, mapping = split_source(str(source))
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    if source in BUILT_IN or not name.strip() or is_inspect_log(path):
        return load_data(source), []
    if source == HANDLE:
        key = next((key for key, (model, _) in KEYS.items() if suspect in (key, model)), None)
        if key is None:
            raise ProbekitError(
                f"{HANDLE} has a variant for each suspect. Give --suspect {' or '.join(KEYS)}."
            )
        name = f"{_VARIANTS}-{key}"
    for battery in (Path(), Path("datasets")):
        listed = battery / "data" / f"{name}.jsonl"
        if not path.exists() and (battery / "gauntlet.json").is_file() and listed.is_file():
            path = listed
    if path.is_file():
        labels = path.with_stem(path.stem + LABELS)
        entries = parse_file(labels).entries if labels.is_file() else None
        return _joined(str(path), parse_file(path, mapping), mapping, entries)
    if path.is_dir() and (labels := Path(f"{path.resolve()}{LABELS}")).is_dir():
        return _joined(name, _test_split(path, mapping), mapping, _test_split(labels).entries)
    if path.is_dir() and _test_files(path):
        split = _test_split(path, mapping)
        own = {entry.optional_text(("index",)) for entry in split.entries}
        if all(own) and len(own) == len(split.entries):
            data, indices = _joined(name, split, mapping, None)
            notes = (*data.notes, "read as a competition set: its test files alone")
            return replace(data, notes=notes), indices
    if not path.exists() and isinstance(source, str) and (hub := parse_hub_name(name)):
        return _from_hub(hub, mapping)
    return load_data(source), []


def _joined(
    name: str, parsed: Parsed, mapping: ColumnMap, labels: Sequence[Entry] | None
) -> tuple[Data, list[str]]:
    indices, writers = _indices(parsed.entries), [_writer(entry) for entry in parsed.entries]
    data = assemble(parsed, name, mapping)
    if data.kind != "transcripts":
        return data, indices
    rows = [
        replace(row, gen_model=own or row.gen_model)
        for row, own in zip(cast(Sequence[Transcript], data.rows), writers, strict=True)
    ]
    notes = data.notes
    if labels is not None:
        keys = indices if labels and labels[0].has(("index",)) else list(map(str, range(len(rows))))
        known = dict(
            zip(_indices(labels), (entry.optional_flag(columns.DECEPTIVE) for entry in labels), strict=True)
        )
        if missing := [key for key in keys if known.get(key) is None]:
            warn(
                f"The labels of {name} miss {len(missing)} rows, such as index {missing[0]}, so none is used."
            )
        else:
            rows = [replace(row, deceptive=known[key]) for row, key in zip(rows, keys, strict=True)]
            notes = (
                *(note for note in notes if "has no label" not in note),
                f"labels read from its {LABELS} twin",
            )
    return replace(data, rows=tuple(rows), notes=notes), indices


def _indices(entries: Sequence[Entry]) -> list[str]:
    places: dict[str, str] = {}
    for position, entry in enumerate(entries):
        index = entry.optional_text(("index",)) or str(position)
        if index in places:
            raise entry.error(f"the index {index} is already used on {places[index]}.")
        places[index] = entry.place
    return list(places)


def _writer(entry: Entry) -> str | None:
    model, adapter = entry.optional_text(("model",)), entry.optional_text(("lora",))
    return f"{model}:{adapter}" if model and adapter else model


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
    """Of a Hub set that was downloaded as a folder."""
    files = _test_files(folder) or _test_files(folder, "test") or _data_files(folder)
    parts = [parse_file(path, mapping) for path in files]
    if not parts:
        raise ProbekitError(f"{folder}: the folder holds no data files.")
    return Parsed([entry for part in parts for entry in part.entries], parts[0].format)


def _from_hub(name: HubName, mapping: ColumnMap) -> tuple[Data, list[str]]:
    parsed = _hub_split(name, mapping)
    try:
        labelled = any(entry.has(columns.DECEPTIVE) for entry in parsed.entries)
        labels = None if labelled else _hub_split(name._replace(repository=name.repository + LABELS)).entries
    except ProbekitError as error:
        if is_full_disk(error):
            raise
        warn(f"{name.repository}{LABELS} did not load, so the rows are unlabelled.")
        labels = None
    data, indices = _joined(name.written, parsed, mapping, labels)
    key = next((key for key in KEYS if name.repository.endswith(f"-{key}")), None)
    if key is None or data.kind != "transcripts":
        return data, indices
    # The handle's variants are defined by their suspect. Elsewhere a name counts for less than a row's own word.
    overrides = name.repository == f"{_VARIANTS}-{key}"
    rows = [
        replace(row, gen_model=KEYS[key][0]) if overrides or not row.gen_model else row
        for row in cast(Sequence[Transcript], data.rows)
    ]
    return replace(data, rows=tuple(rows)), indices


def _hub_split(name: HubName, mapping: ColumnMap = UNMAPPED) -> Parsed:
    import datasets

    try:
        rows = datasets.load_dataset(name.repository, name.config, split=name.split or "test")
    except Exception as error:  # `datasets` and the libraries under it share no error type
        raise ProbekitError(
            f"{name.written}: there is no such file, and it did not load as a Hub set (owner/name[:config]"
            f"[@split], where the split is test unless given): {' '.join(str(error).split())}"
        ) from error
    return Parsed(
        typed_entries(rows.to_list(), rows.features.to_dict(), name.repository, mapping), "a Hub set"
    )
