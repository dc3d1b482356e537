"""The LightningModule whose predict step reads activations, and the callback that writes them."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import BasePredictionWriter
from torch import Tensor

from probekit.activations.shards import Chunk, write_shard
from probekit.engine.choices import LOGPROB
from probekit.engine.forward import read
from probekit.engine.network import Network
from probekit.engine.trainer import NetworkModule
from probekit.progress import Advance


class ActivationReader(NetworkModule):
    def __init__(self, network: Network, advance: Advance) -> None:
        super().__init__(network)
        self._advance = advance

    def predict_step(self, batch: Chunk) -> dict[str, Tensor]:
        return read(self._network, list(batch.items.values()), batch.reading, self._advance)


class ShardWriter(BasePredictionWriter):
    def __init__(self, folder: Path, prefix: str, dtype: torch.dtype) -> None:
        super().__init__(write_interval="batch")
        self._folder, self._prefix, self._dtype = folder, prefix, dtype

    def write_on_batch_end(
        self, _trainer: Any, _module: Any, prediction: dict[str, Tensor], _indices: Any, batch: Chunk, *_: Any
    ) -> None:
        keys = list(batch.items)
        columns = {name: v if name == LOGPROB else v.to(self._dtype) for name, v in prediction.items()}
        write_shard(self._folder / batch.file_name(self._prefix), keys, batch.counts, columns)
        prediction.clear()  # Lightning holds on to it while the next one is computed.
