"""Finding a source, be it a file, a folder or a Hub set, and telling a file's format."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from probekit.data.readers import parquet
from probekit.data.readers.assembly import assemble, join
from probekit.data.readers.columns import UNMAPPED, ColumnMap
from probekit.data.readers.entries import Parsed, listed
from probekit.data.readers.inspect_logs import LOG_INDEXES, is_inspect_log, read_inspect_log
from probekit.data.readers.json_rows import looks_like_json, parse_json
from probekit.data.readers.memory import typed_entries
from probekit.data.readers.tables import parse_delimited
from probekit.data.readers.text import TextFile
from probekit.data.records import Data
from probekit.errors import ProbekitError

_NOT_DATA = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|copying|notice|citation)(-\w+)?(\.(md|txt|rst|html|cff))?",
    re.IGNORECASE,
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^@/]+))?(?:@([^@/]+))?", re.ASCII)
_FILE_ENDING = re.compile(
    r"\.(jsonl?|ndjson|[ct]sv|txt|dat|md|eval|parquet|arrow|xlsx?|gz|zip|ya?ml)$", re.IGNORECASE
)


class HubName(NamedTuple):
    written: str
    repository: str
    config: str | None
    split: str | None


def read_source(source: str | Path, mapping: ColumnMap, built_in: Collection[str]) -> Data:
    """Read a file, a folder or a Hub set. A `Path` is never a Hub set. `built_in` is only for messages."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    try:
        if source and path.is_dir():
            return read_folder(path, mapping)
        if source and path.exists():
            return read_file(path, mapping)
        hub_name = parse_hub_name(source) if isinstance(source, str) else None
    except OSError as error:
        raise ProbekitError(f"{error.filename or source}: cannot be read ({error.strerror}).") from error
    if hub_name:
        return read_hub(hub_name, mapping)
    if source in built_in:
        raise ProbekitError(f"{source} is built in, and has no columns to map or settings to change.")
    raise ProbekitError(
        f"{source}: no such file or folder. Built-in data: {', '.join(built_in)}. "
        "A Hub set is written owner/name[:config][@split]."
    )


def read_file(path: Path, mapping: ColumnMap = UNMAPPED) -> Data:
    """Read one file's rows."""
    if is_inspect_log(path):
        if mapping.read_as:
            raise ProbekitError(f"{path} is an Inspect log, and has no columns to map.")
        return read_inspect_log(path)
    return assemble(parse_file(path, mapping), str(path), mapping)


def parse_file(path: Path, mapping: ColumnMap = UNMAPPED) -> Parsed:
    """Read one file's entries, in the format that its content shows."""
    source = str(path)
    with path.open("rb") as file:
        if file.peek().startswith(parquet.SIGNATURE):
            return parquet.parse_parquet(file.read(), source, mapping)
        text = TextFile(file, source, mapping.encoding)
        chunks = iter(text)
        head = next(chunks)
        parsed = (parse_json if looks_like_json(head) else parse_delimited)(
            chain([head], chunks), source, mapping
        )
    parsed.format += f", {text.encoding or 'UTF-8'}"
    parsed.notes += text.notes
    return parsed


def read_folder(folder: Path, mapping: ColumnMap = UNMAPPED) -> Data:
    """Read every data file below a folder, in order of name."""
    parts: dict[str, Data] = {}
    skipped = []
    paths = list(_walk(folder))
    indexes = LOG_INDEXES if any(map(is_inspect_log, paths)) else ()
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if _NOT_DATA.fullmatch(path.name) or path.name in indexes:
            skipped.append(name)
        else:
            parts[name] = read_file(path, mapping)
    if not parts:
        raise ProbekitError(f"{folder}: the folder holds no data files.")
    return join(parts, str(folder), [f"skipped as not data: {listed(skipped)}"] if skipped else [])


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield files in order of name, through links too. A folder that is not data is given whole."""
    if folder.resolve() in above:
        raise ProbekitError(f"{folder}: this link leads back to a folder that holds it.")
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.is_dir() and not _NOT_DATA.fullmatch(path.name):
            yield from _walk(path, (*above, folder.resolve()))
        else:
            yield path


def parse_hub_name(name: str) -> HubName | None:
    """Split a Hub set's name. What looks like a path gives None, so a mistyped one never goes to the Hub."""
    match = _HUB_NAME.fullmatch(name)
    if not match:
        return None
    repository, config, split = match.groups()
    in_local_folder = Path(repository).parent.exists() and not (config or split)
    if in_local_folder or _FILE_ENDING.search(repository):
        return None
    return HubName(name, repository, config, split)


def read_hub(name: HubName, mapping: ColumnMap = UNMAPPED) -> Data:
    """Read a Hub set's split, or all of its splits in order."""
    import datasets

    try:
        loaded = datasets.load_dataset(name.repository, name.config, split=name.split)
    except Exception as error:  # `datasets` and the libraries under it share no error type
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ProbekitError(
            f"{name.written}: there is no such file, and it did not load as a Hub set "
            f"(owner/name[:config][@split]): {cause}"
        ) from error
    if name.split:
        return _read_split(loaded, name.written, mapping)
    splits = {
        str(split): _read_split(rows, f"{name.written}@{split}", mapping) for split, rows in loaded.items()
    }
    return join(splits, name.written, [f"no @split was given, so all were read: {', '.join(splits)}"])


def _read_split(dataset: Any, source: str, mapping: ColumnMap) -> Data:
    entries = typed_entries(dataset.to_list(), dataset.features.to_dict(), source, mapping)
    return assemble(Parsed(entries, "a Hub set"), source, mapping)
