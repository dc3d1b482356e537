"""Atomic writes, of one file or of several together, and reads that explain a damaged or too-new file."""

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from probekit import distributed
from probekit.errors import ProbekitError

Json = dict[str, Any]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only if the block succeeds."""
    leads = distributed.rank() == 0
    with distributed.written_by_first(path, _replacing(path)) as scratch:
        yield scratch if leads else scratch / path.name


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    _remove(scratch)
    try:
        yield scratch
        for written in scratch.iterdir() if scratch.is_dir() else [scratch]:
            follow_umask(written)
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        _remove(scratch)


def follow_umask(path: Path) -> None:
    """Give a file the mode that a new one gets there. safetensors writes for the owner alone."""
    # Reading the umask means setting it, for every thread. A new file shows it, and any default ACL too.
    sample = path.with_name(f".{path.name}.mode")
    sample.touch()
    mode = sample.stat().st_mode
    sample.unlink()
    if path.is_file() and path.stat().st_mode != mode:
        path.chmod(stat.S_IMODE(mode))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def read_rows(path: Path) -> list[Json]:
    lines = _read(path).splitlines()
    return [_parse(line, f"{path}, line {number}") for number, line in enumerate(lines, 1)]


def read_json(path: Path) -> Json:
    return _parse(_read(path), str(path))


def read_manifest(path: Path, kind: str, newest_format: int, fields: Iterable[str] = ()) -> Json:
    """Read the JSON file that describes a stored thing of this `kind`, such as "run" or "store"."""
    if not path.is_file():
        raise ProbekitError(f"{path.parent} holds no finished probekit {kind}: there is no {path.name}.")
    manifest = read_json(path)
    if manifest.get("probekit") != kind or not isinstance(manifest.get("format"), int):
        raise ProbekitError(f"{path} does not describe a probekit {kind}.")
    if manifest["format"] > newest_format:
        raise ProbekitError(
            f"{path} has format {manifest['format']}, and this probekit reads up to format "
            f"{newest_format}. Upgrade probekit to open it."
        )
    if missing := [field for field in fields if field not in manifest]:
        raise ProbekitError(f"{path} is damaged: it has no {missing[0]}.")
    return manifest


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ProbekitError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(text: bytes, where: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise ProbekitError(f"{where} is damaged: {error}.") from error
    except RecursionError as error:
        raise ProbekitError(f"{where} is damaged: it is nested too deeply.") from error
    if not isinstance(value, dict):
        raise ProbekitError(f"{where} is damaged: it is not a JSON object.")
    return value


def replaced_together(folder: Path, manifest: str) -> AbstractContextManager[Path]:
    """Yield a scratch folder, whose files move into `folder` once all are written. The caller holds its lock."""
    return distributed.written_by_first(folder / manifest, _staged(folder, manifest))


@contextmanager
def _staged(folder: Path, manifest: str) -> Iterator[Path]:
    scratch = folder / f".{manifest}.staged"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        # The manifest goes first and comes back last, so that it never describes another run's files.
        (folder / manifest).unlink(missing_ok=True)
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == manifest):
            follow_umask(path)
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_shapes(path: Path, manifest: Json, **shapes: type) -> None:
    """Each shape is `list` or `dict`."""
    for field, shape in shapes.items():
        if not isinstance(manifest.get(field), shape):
            raise ProbekitError(
                f"{path} is damaged: {field} is not {'a list' if shape is list else 'an object'}."
            )
