"""Telling a file from a folder from a Hub set."""

import os
from collections.abc import Iterable
from pathlib import Path

from probekit.data.readers.files import read_file, read_folder
from probekit.data.readers.hub import parse_hub_name, read_hub
from probekit.data.readers.mapping import split_source
from probekit.data.records import Data
from probekit.errors import ProbekitError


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
