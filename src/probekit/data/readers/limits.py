"""Limits on a row, far above anything real, so that a broken file is refused before it fills the memory."""

from pathlib import Path

from probekit.errors import ProbekitError

MAX_CHARACTERS = 16_000_000
MAX_LEVELS = 100
TOO_LONG = f"the row is over {MAX_CHARACTERS // 10**6} MB, which is the limit."
TOO_DEEP = f"the row is nested too deeply; the limit is {MAX_LEVELS} levels."

_CHUNK = 1 << 20
_ROW_ENDS = (b"\n", b"\r", b"}")


def read_within_limits(path: Path) -> bytes:
    """The file's bytes. Reading stops at a stretch of text that is too long to be within one row."""
    chunks: list[bytes] = []
    unbroken = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            chunks.append(chunk)
            unbroken = 0 if any(end in chunk for end in _ROW_ENDS) else unbroken + len(chunk)
            if unbroken > MAX_CHARACTERS and not chunks[0].startswith(b"PAR1"):
                line = 1 + sum(one.count(b"\n") for one in chunks)
                raise ProbekitError(f"{path}, line {line}: {TOO_LONG}")
    return b"".join(chunks)


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_LEVELS + 1):
        holders = [item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = [inner for item in holders for inner in (item.values() if isinstance(item, dict) else item)]
    return True
