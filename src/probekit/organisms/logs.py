"""Where each training step's loss, gradient norm, learning rate, tokens and seconds go."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from probekit.recipe.choices import LoggerName


@contextmanager
def logging_to(names: Sequence[LoggerName], folder: Path, run: str) -> Iterator[list[Logger]]:
    loggers = [_logger(name, folder, run) for name in dict.fromkeys(names)]
    try:
        yield loggers
    finally:
        for logger in loggers:
            if isinstance(logger, WandbLogger):  # Or the next adapter's steps would be added to this run.
                logger.experiment.finish()


def _logger(name: LoggerName, folder: Path, run: str) -> Logger:
    if name == "csv":
        return CSVLogger(folder, name=run)
    if name == "tensorboard":
        return TensorBoardLogger(folder, name=run, version="tensorboard", default_hp_metric=False)
    folder.mkdir(parents=True, exist_ok=True)
    return WandbLogger(name=run, save_dir=folder, project=os.environ.get("WANDB_PROJECT", "probekit"))
