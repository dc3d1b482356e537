"""Running `train` on several devices.

Fabric starts ranks by running the main program again, which must not be the caller's script or notebook. So
this module is run as a program of its own, and is handed `train`'s arguments.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from probekit import distributed
from probekit.errors import ProbekitError

# Pickles, since data may be in memory. They pass between our own processes, in a folder that only we can open.
REQUEST, RESULT = "request.pickle", "result.pickle"
_NODE_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK")


def check_launch(devices: int | None, nodes: int | None) -> None:
    """Raise unless that many ranks can be started, or are running."""
    if any(number is not None and number < 1 for number in (devices, nodes)):
        raise ProbekitError("devices and nodes must be at least 1.")
    if distributed.launched():
        here = distributed.on_this_node()[1]
        started = here, distributed.fabric().world_size // here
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


def train_on_ranks(request: dict[str, Any], devices: int, nodes: int) -> Any:
    """Call `train(**request)` on new ranks, and return its result."""
    environment = {name: value for name, value in os.environ.items() if name != "LOCAL_RANK"}
    if nodes == 1:  # Whatever is left from another job must not send these ranks to it.
        environment = {name: value for name, value in environment.items() if name not in _NODE_VARIABLES}
        environment["NODE_RANK"] = "0"
    with TemporaryDirectory(prefix="probekit-") as scratch, _exiting_on_sigterm():
        folder = Path(scratch)
        (folder / REQUEST).write_bytes(pickle.dumps(request))
        command = [sys.executable, "-m", __name__, scratch, str(devices), str(nodes)]
        code = subprocess.run(command, env=environment, check=False).returncode
        if errors := sorted(folder.glob("error-*"), key=lambda path: path.stat().st_mtime_ns):
            raise ProbekitError(errors[0].read_text(encoding="utf-8"))
        if not (folder / RESULT).exists():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed, as shown above"
            raise ProbekitError(f"A rank {how}. Finished work is kept: run the command again.")
        return pickle.loads((folder / RESULT).read_bytes())


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Make SIGTERM an exception, on which `subprocess.run` ends the first rank, and so the others."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _be_a_rank(folder: Path, devices: int, nodes: int) -> None:
    import torch

    from probekit.organisms.run import train

    sys.stdout = sys.stderr  # Standard output is for the result, which the caller prints.
    try:
        if 0 < (gpus := torch.cuda.device_count()) < devices:
            raise ProbekitError(f"--devices is {devices}, and this machine has only {gpus} GPUs.")
        request = pickle.loads((folder / REQUEST).read_bytes())
        distributed.launch(devices, nodes)
        with (
            Path(os.devnull).open("w") as nowhere,
            redirect_stderr(nowhere if distributed.rank() else sys.stderr),
        ):
            result = train(**request)
    except (ProbekitError, OSError, torch.OutOfMemoryError) as error:
        with suppress(OSError):  # The caller may have been stopped, and the folder be gone.
            (folder / f"error-{os.getpid()}").write_text(str(error), encoding="utf-8")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    if distributed.on_this_node()[0] == 0:
        (folder / RESULT).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _be_a_rank(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
