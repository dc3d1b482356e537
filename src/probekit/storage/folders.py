"""Taking charge of an output folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from probekit import distributed
from probekit.errors import ProbekitError
from probekit.storage.files import read_json

LOCK = ".probekit.lock"


@contextmanager
def claimed(folder: Path, kind: str, outputs: Sequence[str] = ()) -> Iterator[None]:
    """Lock `folder` for writing a thing of this `kind`, refusing to replace `outputs` made by anything else.

    The first of `outputs` is the manifest.
    """
    with ExitStack() as held:
        distributed.on_rank_zero(
            lambda: held.enter_context(_locked(folder, kind, outputs)), f"the folder {folder.name}"
        )
        if distributed.rank():
            distributed.await_file(folder / LOCK)
        yield


@contextmanager
def _locked(folder: Path, kind: str, outputs: Sequence[str]) -> Iterator[None]:
    marker = folder / f".probekit-{kind}"
    taken = [name for name in outputs if (folder / name).exists()]
    if taken and (_rivals(marker, taken) or not _is_ours(folder / outputs[0], kind, marker)):
        raise ProbekitError(
            f"{folder} already holds {', '.join(taken)}, which this command would overwrite. "
            "Choose another folder with --out."
        )
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ProbekitError(f"Another probekit process is writing to {folder}. Wait, or use --out.") from None
    except OSError as error:
        raise ProbekitError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        if outputs:
            for rival in _rivals(marker, outputs):
                rival.unlink()
            marker.write_text("\n".join(outputs), encoding="utf-8")
        yield
    finally:
        lock.release()


def _rivals(marker: Path, names: Sequence[str]) -> list[Path]:
    """Other kinds' markers that list any of these names. A name is the last one's to have claimed it."""
    others = [other for other in marker.parent.glob(".probekit-*") if other != marker and other.is_file()]
    return [other for other in others if set(names) & set(other.read_text("utf-8", "replace").splitlines())]


def _is_ours(manifest: Path, kind: str, marker: Path) -> bool:
    """The manifest says whose the files are. Work that was cut off has none yet, and has left a marker."""
    with suppress(ProbekitError):
        fields = read_json(manifest)
        return "probekit" in fields and fields.get("command", fields["probekit"]) == kind
    return marker.exists()
