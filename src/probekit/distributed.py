"""Several ranks working together, and passing one rank's failure on to the others.

Lightning Fabric starts the ranks, or finds those that torchrun started, and connects them. Every rank runs the
same job and holds the same results. Rows are shared out where a model runs, and only the first rank writes or
prints. So each rank must reach these functions in the same order. In one process, and within `alone`, they do
the work directly, and import no torch.
"""

import atexit
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from probekit.errors import ProbekitError
from probekit.progress import speaking_as

if TYPE_CHECKING:
    from lightning.fabric import Fabric

Item = TypeVar("Item")
Result = TypeVar("Result")

# One rank may train for hours while another waits. A rank that dies is noticed at once, as its sockets close.
PATIENCE = timedelta(days=1)
SECONDS_FOR_A_FILE_TO_SHOW = 90

_alone = False
_fabric: "Fabric | None" = None


def launched() -> bool:
    """Say whether this process is a rank, of torchrun's or of `launch`'s."""
    return _fabric is not None or "TORCHELASTIC_RUN_ID" in os.environ


def launch(devices: int, nodes: int) -> None:
    """Become a rank. On each node's first, Fabric starts the others by running this program again."""
    from lightning.fabric.plugins.environments import LightningEnvironment

    global _fabric
    _fabric = _new_fabric(devices, nodes, LightningEnvironment())
    join()


def fabric() -> "Fabric":
    """Return the ranks' Fabric, which need not have connected them yet."""
    global _fabric
    if _fabric is None:
        from lightning.fabric.plugins.environments import TorchElasticEnvironment

        cluster, here = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        _fabric = _new_fabric(here, cluster.world_size() // here, cluster)
    return _fabric


def _new_fabric(devices: int, nodes: int, cluster: Any) -> "Fabric":
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.strategies import DDPStrategy

    # NCCL refuses ranks that share a GPU. So would Fabric, which is told of none: the engine places the weights.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.device_count() >= devices else "gloo"
    strategy = DDPStrategy(cluster_environment=cluster, process_group_backend=backend, timeout=PATIENCE)
    return Fabric(accelerator="cpu", devices=devices, num_nodes=nodes, strategy=strategy)


def count() -> int:
    return fabric().world_size if launched() and not _alone else 1


def rank() -> int:
    return fabric().global_rank if count() > 1 else 0


def on_this_node() -> tuple[int, int]:
    """Return this process's number on its node, and how many ranks are there."""
    if not launched():
        return int(os.environ.get("LOCAL_RANK", 0)), 1  # A user's own Trainer may have started this process.
    strategy: Any = fabric().strategy
    return strategy.local_rank, strategy.num_processes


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
    """Deal whole jobs to the ranks. Each writes and prints for itself, so they must share no folder."""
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
    """Wait until `path` shows: a network file system is slow to show what another node has written."""
    deadline = time.monotonic() + SECONDS_FOR_A_FILE_TO_SHOW
    while count() > 1 and not path.exists():
        if time.monotonic() > deadline:
            raise ProbekitError(f"Rank {rank()} cannot see {path}. Use a folder that every node shares.")
        time.sleep(0.2)
        with suppress(OSError):
            os.scandir(path.parent).close()  # Opening a folder makes NFS look at it afresh.


def join() -> None:
    """Connect the ranks, unless that is done."""
    import torch

    if torch.distributed.is_initialized():
        return
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(on_this_node()[0] % gpus)
    with lightning_quiet():
        fabric().launch()
    atexit.register(_leave)


def _leave() -> None:
    import torch.distributed as distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def in_lockstep() -> Iterator[None]:
    """Mark work in which the ranks wait on each other. One that fails exits without taking leave of them."""
    try:
        yield
    except BaseException:
        atexit.unregister(_leave)
        raise


@contextmanager
def raising_on_lost_rank() -> Iterator[None]:
    """Turn a broken connection, in a step where ranks only talk, into a message."""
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
    from lightning.fabric.plugins.collectives import TorchCollective

    with raising_on_lost_rank():
        join()
        return TorchCollective().all_gather_object([None] * count(), message)


@contextmanager
def lightning_quiet() -> Iterator[None]:
    """Hold back Lightning's notices, which are for those who set up a Trainer themselves."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
