"""Taking charge of an output folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from probekit.errors import ProbekitError


@contextmanager
def claimed(folder: Path, kind: str, outputs: Sequence[str] = ()) -> Iterator[None]:
    """Lock `folder` for writing a thing of this `kind`, refusing to replace `outputs` made by anything else."""
    marker = folder / f".probekit-{kind}"
    taken = [name for name in outputs if (folder / name).exists()]
    if taken and not marker.exists():
        raise ProbekitError(
            f"{folder} already holds {', '.join(taken)}, which this {kind} would overwrite. "
            "Choose another folder with --out."
        )
    lock = FileLock(folder / ".probekit.lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ProbekitError(f"Another probekit process is writing to {folder}. Wait, or use --out.") from None
    except OSError as error:
        raise ProbekitError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        if outputs:
            marker.touch()
        yield
    finally:
        lock.release()
