"""Lightning's Trainer as probekit sets it up, and the base of the modules that run a language model."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only

from probekit import distributed
from probekit.engine.network import Network


class NetworkModule(LightningModule):
    """The base of the modules that run a language model, whose weights stay where the engine put them."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.language_model = network.module
        self._network = network

    def _apply(self, *_: Any, **__: Any) -> Self:
        return self  # Lightning would gather onto one device weights that the engine has spread over several.

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The engine packs it first.


class _Resident(SingleDeviceStrategy):
    def setup(self, trainer: Trainer) -> None:
        """Skip it for reading: Lightning would wait for the GPU, and then give back its cached memory."""
        if trainer.predicting and isinstance(self.model, NetworkModule):
            # It does the same after resuming, even from no checkpoint, and has no setting against it.
            trainer._checkpoint_connector.resume_end = lambda: None  # type: ignore[method-assign]
        else:
            super().setup(trainer)

    def teardown(self) -> None:
        """Leave the weights where they are: Lightning would move them to the CPU after every stage."""


class _Replicated(DDPStrategy):
    """DDP over the ranks that are running, each on the device that already holds its weights."""

    def __init__(self, device: torch.device) -> None:
        distributed.join()
        # Every rank has loaded the same weights, and seeded the same adapter.
        super().__init__(
            parallel_devices=[device] * distributed.on_this_node()[1],
            init_sync=False,
            broadcast_buffers=False,
        )

    def determine_ddp_device_ids(self) -> None:
        return None

    def barrier(self, *_: Any, **__: Any) -> None:
        distributed.all_gather(lambda: None, "Lightning's barrier")


def _keeping_sigterm() -> Callback:
    """Return a callback that takes SIGTERM back from Lightning.

    Lightning's handler starts a collective wherever the signal lands, and then exits as if the work were done.
    Every write here is atomic, so the process may as well end at once.
    """
    before = signal.getsignal(signal.SIGTERM)

    def restore(trainer: Trainer, _: Any) -> None:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
            if trainer.received_sigterm:  # While it was setting up.
                signal.raise_signal(signal.SIGTERM)

    return LambdaCallback(on_train_start=restore, on_predict_start=restore)


@contextmanager
def trainer_on(device: torch.device, together: bool = False, **options: Any) -> Iterator[Trainer]:
    """Yield a quiet Trainer, with no logger or checkpoints unless `options` bring them.

    With `together` it spans the ranks. Otherwise each rank has its own, and the engine shares out the rows.
    """
    together = together and distributed.count() > 1
    defaults: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "inference_mode": False}
    # Named outright: detecting the cluster would start MPI, or take a SLURM job's tasks for ranks.
    ranks: Any = distributed.fabric().strategy if together else None
    plugins = [ranks.cluster_environment if together else LightningEnvironment(), *options.pop("plugins", [])]
    callbacks = [*options.pop("callbacks", []), _keeping_sigterm()]
    on_interrupt = signal.getsignal(signal.SIGINT)
    gate: Any = rank_zero_only
    rank_before, gate.rank = gate.rank, distributed.rank()  # A rank that works alone logs too.
    try:
        with distributed.lightning_quiet():
            # Nothing here changes it in place.
            warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")
            trainer = Trainer(
                accelerator=device.type,
                devices=1,
                num_nodes=ranks.num_nodes if together else 1,
                strategy=_Replicated(device) if together else _Resident(device),
                use_distributed_sampler=False,
                plugins=plugins,
                callbacks=callbacks,
                enable_progress_bar=False,
                enable_model_summary=False,
                **defaults | options,
            )
            yield trainer
    except SystemExit as stop:
        # Lightning turns Ctrl-C into an exit, which would end a caller's notebook or script.
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise stop.__context__ from None
        # Lightning's exit on SIGTERM has no code, which reads as success.
        raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
    finally:
        gate.rank = rank_before
