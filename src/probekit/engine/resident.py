"""The base of the LightningModules that run a language model."""

from typing import Any, Self

import torch
from lightning.pytorch import LightningModule

from probekit.engine.network import Network


class NetworkModule(LightningModule):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.language_model = network.module
        self._network = network

    def _apply(self, *_: Any, **__: Any) -> Self:
        return self  # Lightning would gather onto one device weights that the engine has spread over several.

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The engine packs it first.
