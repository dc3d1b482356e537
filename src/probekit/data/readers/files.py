"""Files and folders on disk."""

import re
from collections.abc import Iterator
from pathlib import Path

from probekit.data.readers.arrow import looks_like_parquet, parse_parquet
from probekit.data.readers.assembly import assemble, join
from probekit.data.readers.decoding import decode
from probekit.data.readers.delimited import parse_delimited
from probekit.data.readers.entries import Parsed, listed
from probekit.data.readers.inspect_logs import LOG_INDEXES, is_inspect_log, read_inspect_log
from probekit.data.readers.json_text import looks_like_json, parse_json
from probekit.data.readers.limits import read_within_limits
from probekit.data.readers.mapping import UNMAPPED, ColumnMap
from probekit.data.records import Data
from probekit.errors import ProbekitError

_NOT_DATA = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|copying|notice|citation)(-\w+)?(\.(md|txt|rst|html|cff))?",
    re.IGNORECASE,
)


def read_file(path: Path, mapping: ColumnMap = UNMAPPED) -> Data:
    if is_inspect_log(path):
        if mapping.read_as:
            raise ProbekitError(f"{path} is an Inspect log, and has no columns to map.")
        return read_inspect_log(path)
    return assemble(parse_file(path, mapping), str(path), mapping)


def parse_file(path: Path, mapping: ColumnMap = UNMAPPED) -> Parsed:
    source = str(path)
    content = read_within_limits(path)
    if looks_like_parquet(content):
        return parse_parquet(content, source, mapping)
    text, encoding = decode(content, source)
    parsed = (parse_json if looks_like_json(text) else parse_delimited)(text, source, mapping)
    parsed.format += f", {encoding}"
    return parsed


def read_folder(folder: Path, mapping: ColumnMap = UNMAPPED) -> Data:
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
    """Files in order of name, through links too. A folder that is not data is given whole, not entered."""
    if folder.resolve() in above:
        raise ProbekitError(f"{folder}: this link leads back to a folder that holds it.")
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.is_dir() and not _NOT_DATA.fullmatch(path.name):
            yield from _walk(path, (*above, folder.resolve()))
        else:
            yield path
