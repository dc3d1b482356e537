"""Replacing several files that belong together, so that a full disk cannot cost the finished ones."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from probekit.storage import ranks


def replaced_together(folder: Path, manifest: str) -> AbstractContextManager[Path]:
    """Yield a scratch folder, whose files move into `folder` once all are written. The caller holds its lock."""
    return ranks.written_by_first(folder / manifest, _staged(folder, manifest))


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
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
