"""Starting `train` on several devices, through torchrun's own launcher."""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from probekit import distributed
from probekit.errors import ProbekitError
from probekit.storage.files import Json

REQUEST, RESULT = "request.json", "result.json"
_NODE_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK")


def check_launch(devices: int | None, nodes: int | None) -> None:
    if any(number is not None and number < 1 for number in (devices, nodes)):
        raise ProbekitError("devices and nodes must be at least 1.")
    if distributed.launched():
        here = distributed.on_this_node()[1]
        started = here, int(os.environ["WORLD_SIZE"]) // here
        if (devices or started[0], nodes or started[1]) != started:
            raise ProbekitError(
                f"torchrun started {started[0]} ranks on each of {started[1]} nodes. Make --devices and --nodes "
                "match, or leave them out."
            )
    elif (nodes or 1) > 1 and not all(os.environ.get(name) for name in _NODE_VARIABLES):
        raise ProbekitError(
            f"With --nodes, run the command on each node with {', '.join(_NODE_VARIABLES)} set, or use torchrun."
        )
    elif (nodes or 1) > 1 and os.environ["NODE_RANK"] not in map(str, range(nodes or 1)):
        raise ProbekitError(f"NODE_RANK must be a number from 0, and below {nodes}.")


def train_on_ranks(request: Json, devices: int, nodes: int) -> Json:
    """`request` is `train`'s arguments; its result comes back as JSON."""
    import torch
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher import LaunchConfig, elastic_launch

    if 0 < (gpus := torch.cuda.device_count()) < devices:
        raise ProbekitError(f"--devices is {devices}, and this machine has only {gpus} GPUs.")
    host, port, node = (os.environ[name] for name in _NODE_VARIABLES) if nodes > 1 else _this_machine()
    config = LaunchConfig(
        min_nodes=nodes,
        max_nodes=nodes,
        nproc_per_node=devices,
        run_id="probekit",
        rdzv_backend="static",
        rdzv_endpoint=f"{host}:{port}",
        rdzv_configs={"rank": int(node)},
        max_restarts=0,
    )
    with TemporaryDirectory(prefix="probekit-") as scratch, _keeping_signal_handlers():
        folder = Path(scratch)
        (folder / REQUEST).write_text(json.dumps(request, default=str))
        try:
            elastic_launch(config, sys.executable)("-m", __name__, scratch)
        except SignalException as stop:
            raise KeyboardInterrupt if stop.sigval == signal.SIGINT else SystemExit(143) from None
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            if failure.exitcode > 0 and (message := folder / f"error-{failure.local_rank}").exists():
                raise ProbekitError(message.read_text()) from None
            how = (
                f"was killed by {failure.signal_name()}" if failure.exitcode < 0 else "failed, as shown above"
            )
            raise ProbekitError(f"Rank {rank} {how}. Finished work is kept: run the command again.") from None
        return dict(json.loads((folder / RESULT).read_text()))


def _this_machine() -> tuple[str, str, str]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return "127.0.0.1", str(free.getsockname()[1]), "0"


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    """The launcher leaves its own in place, which would end a caller's notebook."""
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _work(folder: Path) -> None:
    import torch

    from probekit.organisms.run import train

    number, here = distributed.on_this_node()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // here))
    sys.stdout = sys.stderr  # Standard output is for the result, which the parent prints.
    try:
        result = train(**json.loads((folder / REQUEST).read_text()))
    except (ProbekitError, OSError, torch.OutOfMemoryError) as error:
        (folder / f"error-{number}").write_text(str(error))
        raise SystemExit(1) from None
    if number == 0:
        (folder / RESULT).write_text(json.dumps(asdict(result), default=str))


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
