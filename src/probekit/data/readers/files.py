"""Files and folders on disk."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from probekit.data.readers.arrow import looks_like_parquet, parse_parquet, typed_entries
from probekit.data.readers.assembly import assemble, join
from probekit.data.readers.columns import UNMAPPED, ColumnMap, split_source
from probekit.data.readers.entries import Parsed, listed, read_within_limits
from probekit.data.readers.inspect_logs import LOG_INDEXES, is_inspect_log, read_inspect_log
from probekit.data.readers.json_rows import looks_like_json, parse_json
from probekit.data.readers.tables import parse_delimited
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


# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as CSV",
    b"\x1f\x8b": "gzip-compressed. Unpack it first",
    b"%PDF-": "a PDF. Give JSON Lines, JSON, CSV or Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_CONTROL_CODE = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1e]")


def decode(content: bytes, source: str) -> tuple[str, str]:
    """The text, with every line ending in `\\n`, and the name of its encoding."""
    for signature, what in _NOT_TEXT.items():
        if content.startswith(signature):
            raise ProbekitError(f"{source}: this is {what}.")

    declared = _evident_encoding(content)
    encoding = declared or ("UTF-8" if _is_meant_as_utf8(content) else "Windows-1252")
    text = content.decode(encoding, errors="replace").removesuffix("\x1a")  # DOS's end-of-file mark
    if len(_CONTROL_CODE.findall(text[:4096])) > max(1, len(text[:4096]) // 50):
        raise ProbekitError(f"{source}: this is binary, not text. Give JSON Lines, JSON, CSV or Parquet.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ProbekitError(f"{source}, line {line}: there is a NUL byte, so the file is binary or damaged.")
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        cause = (
            "the file is cut off in the middle of a character"
            if "end of data" in error.reason or "truncated" in error.reason
            else f"byte 0x{content[error.start]:02x} is not valid {encoding}. Save the whole file as UTF-8"
        )
        raise ProbekitError(f"{source}, line {line}: {cause}.") from error

    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    # Files joined end to end carry a byte-order mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n"), encoding


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # In UTF-16 without a mark, each ASCII character has a zero byte on the same side.
    start = content[:400]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "UTF-16LE" if odd > even else "UTF-16BE"
    return None


def _is_meant_as_utf8(content: bytes) -> bool:
    """UTF-8 with a few bad bytes must be refused: as Windows-1252, all its accents would be garbled."""
    text = content.decode("utf-8", errors="replace")
    bad = text.count("\ufffd") - content.count("\ufffd".encode())
    good = len(text) - len(text.encode("ascii", errors="ignore")) - bad
    # Windows-1252 text spells a valid UTF-8 character only by rare accident.
    return good * 20 >= bad


_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^@/]+))?(?:@([^@/]+))?", re.ASCII)
_FILE_ENDING = re.compile(
    r"\.(jsonl?|ndjson|[ct]sv|txt|dat|parquet|arrow|xlsx?|gz|zip|ya?ml)$", re.IGNORECASE
)


class HubName(NamedTuple):
    written: str
    repository: str
    config: str | None
    split: str | None


def parse_hub_name(name: str) -> HubName | None:
    """None for anything that looks like a path, so that a mistyped one is never sent to the Hub."""
    match = _HUB_NAME.fullmatch(name)
    if not match:
        return None
    repository, config, split = match.groups()
    in_local_folder = Path(repository).parent.exists() and not (config or split)
    if in_local_folder or _FILE_ENDING.search(repository):
        return None
    return HubName(name, repository, config, split)


def read_hub(name: HubName, mapping: ColumnMap = UNMAPPED) -> Data:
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


def read_source(source: str | Path, built_in: Iterable[str]) -> Data:
    """A `Path` is never a Hub set. `built_in` is only for the message when nothing is found."""
    name, mapping = split_source(str(source))
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a file named "~x")
    try:
        if name and path.is_dir():
            return read_folder(path, mapping)
        if name and path.exists():
            return read_file(path, mapping)
        hub_name = parse_hub_name(name) if isinstance(source, str) else None
    except OSError as error:
        raise ProbekitError(f"{error.filename or name}: cannot be read ({error.strerror}).") from error
    if hub_name:
        return read_hub(hub_name, mapping)
    if mapping.read_as and name in built_in:
        raise ProbekitError(f"{name} is built in, and has no columns to map.")
    raise ProbekitError(
        f"{name}: no such file or folder. Built-in data: {', '.join(built_in)}. "
        "A Hub set is written owner/name[:config][@split]."
    )
