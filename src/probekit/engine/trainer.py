"""Lightning's Trainer, set up the way every probekit module runs."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy


class _Resident(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Leave the weights where they are: Lightning would move them to the CPU after every stage."""


def _stop_if_terminated(trainer: Trainer, *_: Any, **__: Any) -> None:
    """Lightning catches SIGTERM, and only its training loop ever acts on it."""
    if trainer.received_sigterm:
        raise SystemExit


@contextmanager
def trainer_on(device: torch.device, **options: Any) -> Iterator[Trainer]:
    """A quiet Trainer on one device, with no logger or checkpoints unless `options` bring them."""
    defaults: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "inference_mode": False}
    # Named outright: detecting the cluster would start MPI, or take a SLURM job's tasks for ranks.
    plugins = [LightningEnvironment(), *options.pop("plugins", [])]
    callbacks = [*options.pop("callbacks", []), LambdaCallback(on_predict_batch_end=_stop_if_terminated)]
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            trainer = Trainer(
                accelerator=device.type,
                devices=1,
                strategy=_Resident(device),
                plugins=plugins,
                callbacks=callbacks,
                enable_progress_bar=False,
                enable_model_summary=False,
                **defaults | options,
            )
            yield trainer
            _stop_if_terminated(trainer)
    except SystemExit as stop:
        # Lightning turns Ctrl-C into an exit, which would end a caller's notebook or script.
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise stop.__context__ from None
        # It also exits with status 0 on SIGTERM, as if the work were done.
        raise SystemExit(stop.code or 143) from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
