"""Working together under torchrun.

Every rank runs the same job and holds the same results. Rows are shared out where a model runs, and only the
first rank writes or prints. So each rank must reach these functions in the same order. In one process, and
within `alone`, they do the work directly. torch is imported only when ranks first meet.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from probekit.errors import ProbekitError
from probekit.progress import speaking_as

Item = TypeVar("Item")
Result = TypeVar("Result")

# One rank may train for hours while another waits. A rank that dies is noticed at once, as its sockets close.
PATIENCE = timedelta(days=1)
SECONDS_FOR_A_FILE_TO_SHOW = 90

_alone = False


def launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def count() -> int:
    return int(os.environ["WORLD_SIZE"]) if launched() and not _alone else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def on_this_node() -> tuple[int, int]:
    """This process's number on its node, and how many are there."""
    return (int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])) if launched() else (0, 1)


@contextmanager
def alone() -> Iterator[None]:
    """Within this, a rank works as if it were the only one."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def all_gather(work: Callable[[], Result], about: str) -> list[Result]:
    """Each rank does `work` alone, and gets every rank's result. If any fails, all do."""
    with _apart(about) as results:
        results.append(work())
    return results


def on_rank_zero(work: Callable[[], Result], about: str) -> Result:
    """The first rank does `work`, after the others have stopped looking at what it may change."""
    leads = rank() == 0
    all_gather(lambda: None, about)
    results: list[Any] = all_gather(lambda: work() if leads else None, about)
    return results[0]


def shared(owners: Sequence[int], work: Callable[[list[int]], Sequence[Result]], about: str) -> list[Result]:
    """Item n goes to rank `owners[n]`, modulo their count. `work` gives the results for a list of numbers."""
    mine = [number for number, owner in enumerate(owners) if owner % count() == rank()]
    parts = all_gather(lambda: dict(zip(mine, work(mine) if mine else [], strict=True)), about)
    results = {number: result for part in parts for number, result in part.items()}
    return [results[number] for number in range(len(owners))]


def map_jobs(items: Sequence[Item], work: Callable[[Item], Result], about: str) -> list[Result]:
    """Whole jobs, one rank each, in turn. Each writes and prints for itself, so they must share no folder."""
    # None starts while another is listing what is left.
    all_gather(lambda: None, f"{len(items)} jobs of {about}")
    with speaking_as(f"[rank {rank()}] ") if count() > 1 else nullcontext():
        return shared(range(len(items)), lambda mine: [work(items[number]) for number in mine], about)


@contextmanager
def written_by_first(path: Path, writing: AbstractContextManager[Path]) -> Iterator[Path]:
    """Only the first rank enters `writing`, which makes `path`. The others get a folder that is thrown away."""
    leads = rank() == 0
    all_gather(lambda: None, path.name)
    with _apart(path.name), writing if leads else TemporaryDirectory() as scratch:
        yield Path(scratch)
    if not leads:
        await_file(path)


def await_file(path: Path) -> None:
    """A network file system takes a while to show what another node has written."""
    deadline = time.monotonic() + SECONDS_FOR_A_FILE_TO_SHOW
    while count() > 1 and not path.exists():
        if time.monotonic() > deadline:
            raise ProbekitError(f"Rank {rank()} cannot see {path}. Use a folder that every node shares.")
        time.sleep(0.2)
        with suppress(OSError):
            os.scandir(path.parent).close()  # Opening a folder makes NFS look at it afresh.


def join() -> None:
    import torch
    import torch.distributed as distributed

    if distributed.is_initialized():
        return
    (number, ranks), gpus = on_this_node(), torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(number % gpus)
    # NCCL refuses ranks that share a GPU.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus >= ranks else "gloo", timeout=PATIENCE)
    atexit.register(_leave)


def _leave() -> None:
    import torch.distributed as distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def in_lockstep() -> Iterator[None]:
    """Round work in which the ranks wait on each other. One that fails exits without taking leave of them."""
    try:
        yield
    except BaseException:
        atexit.unregister(_leave)
        raise


@contextmanager
def raising_on_lost_rank() -> Iterator[None]:
    """Round a step in which ranks only talk."""
    try:
        with in_lockstep():
            yield
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ProbekitError(
            f"Another rank has stopped, or cannot be reached ({cause}). Finished work is kept: run the command "
            "again, on any number of ranks."
        ) from error


@contextmanager
def _apart(about: str) -> Iterator[list[Any]]:
    """Yields a list, which afterwards holds what every rank put in it."""
    results: list[Any] = []
    if count() == 1:
        yield results
        return
    try:
        with alone():
            yield results
    except Exception as error:
        cause = str(error) if isinstance(error, ProbekitError) else f"{type(error).__name__}: {error}"
        with suppress(ProbekitError):
            _exchange((about, cause, []))
        raise
    parts = _exchange((about, None, results))
    for number, (theirs, failure, _) in enumerate(parts):
        if failure is not None:
            raise ProbekitError(f"Rank {number} failed. {failure}")
        if theirs != about:
            raise ProbekitError(
                f"The ranks are not doing the same work: rank {rank()} is at {about}, and rank {number} at "
                f"{theirs}. Give each the same command, files and kind of device."
            )
    results[:] = [result for _, _, part in parts for result in part]


def _exchange(message: Any) -> list[Any]:
    import torch.distributed as distributed

    messages: list[Any] = [None] * count()
    with raising_on_lost_rank():
        join()
        distributed.all_gather_object(messages, message)
    return messages
