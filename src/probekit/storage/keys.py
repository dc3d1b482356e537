"""Content keys and provenance."""

import hashlib
import json
import platform
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError
from probekit.version import __version__

_LIBRARIES = ("torch", "transformers", "peft", "lightning", "nnsight", "vllm")


def digest(*parts: Any) -> str:
    """Hash JSON values and arrays."""
    text = json.dumps(parts, sort_keys=True, default=_array_digest)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _array_digest(array: Any) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def stage_key(*parts: Any) -> str:
    """Name a result by everything that went into it, probekit's version included."""
    return digest(__version__, *parts)


def files_digest(paths: Iterable[Path]) -> str:
    with ThreadPoolExecutor() as pool:  # A model's weights are gigabytes, in several files.
        return digest(dict(pool.map(_name_and_hash, paths)))


def _name_and_hash(path: Path) -> tuple[str, str]:
    try:
        with path.open("rb") as file:
            return path.name, hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ProbekitError(f"Cannot read {path}: {error.strerror}.") from error


def versions() -> dict[str, str | None]:
    libraries = {name: _installed(name) for name in _LIBRARIES}
    return {"probekit": __version__, "python": platform.python_version(), **libraries}


@cache
def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
