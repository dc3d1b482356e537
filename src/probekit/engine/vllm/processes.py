"""Starting and stopping the processes that vLLM runs in."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

_EXIT_SECONDS = 30
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@contextmanager
def awaiting_exit(processes: set[BaseProcess]) -> Iterator[None]:
    """vLLM kills processes that are slow to stop and returns at once, while they still hold their memory."""
    import psutil

    workers: list[Any] = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            workers += psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []
    try:
        yield
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        for process in processes:
            process.kill()
            process.join(_EXIT_SECONDS)
        psutil.wait_procs(workers, timeout=_EXIT_SECONDS)


@contextmanager
def spawning_workers(gpus: Sequence[int]) -> Iterator[None]:
    """Arrange what vLLM's processes inherit from this one. With no `gpus` named, they see them all."""
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # CUDA does not survive a fork.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "1"  # Only a process that exits gives all its memory back.
    os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    for handler in logging.getLogger("vllm").handlers:  # There are some if vllm was imported before.
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stdout:
            handler.setStream(sys.stderr)
    # A spawned process imports __main__ again, which would rerun a script that has no main guard.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    # Native libraries in the workers print straight to the descriptor.
    sys.stdout.flush()
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), _seeing_only(gpus):
            yield
    finally:
        os.dup2(standard_output, 1)
        os.close(standard_output)
        sys.modules["__main__"] = main


@contextmanager
def _seeing_only(gpus: Sequence[int]) -> Iterator[None]:
    """`gpus` count among those that this process sees."""
    before = os.environ.get(_VISIBLE)
    if gpus:
        os.environ[_VISIBLE] = ",".join(before.split(",")[gpu] if before else str(gpu) for gpu in gpus)
    try:
        yield
    finally:
        os.environ.pop(_VISIBLE, None)
        os.environ.update({} if before is None else {_VISIBLE: before})
