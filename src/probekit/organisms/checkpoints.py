"""Lightning checkpoints as safetensors and JSON, so that resuming unpickles nothing."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probekit import distributed
from probekit.errors import ProbekitError
from probekit.progress import Advance
from probekit.storage.files import atomic


class SafetensorsCheckpoints(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        tensors: dict[str, Tensor] = {}
        structure = json.dumps(_flatten(checkpoint, tensors))
        with (
            distributed.alone(),
            atomic(Path(path)) as scratch,
        ):  # Lightning calls this on the first rank only.
            try:
                save_file(tensors, scratch, metadata={"checkpoint": structure})
            except SafetensorError as error:
                raise ProbekitError(f"Cannot write {path}: {error}") from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        try:
            with safe_open(path, framework="pt") as file:
                return _restore(json.loads(file.metadata()["checkpoint"]), file)
        except SafetensorError as error:
            raise ProbekitError(f"The checkpoint {path} is damaged. Delete it to train afresh.") from error

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def _flatten(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().cpu().contiguous()
        return {"tensor": name}
    if isinstance(value, dict):  # As pairs, since an optimiser's keys are numbers.
        return {"pairs": [[key, _flatten(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_flatten(item, tensors) for item in value]
    return value


def _restore(value: Any, file: Any) -> Any:
    if isinstance(value, list):
        return [_restore(item, file) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return file.get_tensor(value["tensor"]).clone()
    return {key: _restore(item, file) for key, item in value["pairs"]}


class KeepProgress(Callback):
    """Log every step, advance the bar, and replace the one checkpoint every few steps."""

    def __init__(self, path: Path, every: int, advance: Advance, loggers: Sequence[Logger]) -> None:
        self._path, self._every, self._advance, self._loggers = path, every, advance, loggers

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._advance(trainer.global_step)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._started, self._rate = time.perf_counter(), trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        row = {
            "loss": logged["train_loss"],
            "gradient_norm": logged["gradient_norm"],
            "learning_rate": self._rate,
            "tokens": int(logged["tokens"]),
            "seconds": time.perf_counter() - self._started,
        }
        self._advance(1)
        due = trainer.global_step % self._every == 0 and trainer.global_step < trainer.max_steps
        for logger in self._loggers:
            logger.log_metrics(row, trainer.global_step - 1)
            if due:
                logger.save()
        if due:
            trainer.save_checkpoint(self._path, weights_only=False)


class KeepAdapters(Callback):
    """Save the adapter as `folder/step-N` every few steps, and at the last."""

    def __init__(self, folder: Path, every: int) -> None:
        self._folder, self._every = folder, every

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        path = self._folder / f"step-{trainer.global_step}"
        due = trainer.global_step % self._every == 0 or trainer.global_step == trainer.max_steps
        if due and not distributed.on_rank_zero(
            path.exists, path.name
        ):  # A resumed run may have got this far.
            with atomic(path) as scratch:
                pl_module.save_adapter(scratch)
