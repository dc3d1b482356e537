"""Keeping PEFT's layers for the next adapter of the same layout. Building them takes seconds, and filling them none."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from probekit.engine import adapters
from probekit.engine.adapters import AttachedAdapter
from probekit.engine.devices import host_copies

# An audit goes to and fro between the suspect's adapter and a fresh one above it.
LAYOUTS_KEPT = 2
MAX_BYTES = 2**29


@dataclass
class _Layers:
    adapted: AttachedAdapter
    weights: dict[str, Tensor]
    """The trainable ones, by their names in an adapter's file."""
    configs: set[str]
    """The texts of `adapter_config.json` that are known to give these layers."""
    beneath: str | None
    origin: tuple[int, int, int] | None = None
    """If they were made for a new adapter: its rank, alpha and seed."""
    initial: Mapping[str, Tensor] | None = None

    def fit(self, saved: Mapping[str, Tensor]) -> bool:
        return {n: w.shape for n, w in saved.items()} == {n: w.shape for n, w in self.weights.items()}

    @torch.no_grad()
    def filled(self, values: Mapping[str, Tensor]) -> AttachedAdapter:
        for name, weight in self.weights.items():
            weight.copy_(values[name], non_blocking=True).requires_grad_()
        self.adapted.put_back()
        return self.adapted


class AdapterPool:
    """Attaches adapters to one model, which must have none on it at the time."""

    def __init__(self, network: Any, targets: list[str]) -> None:
        self._network, self._targets = network, targets
        self._kept: list[_Layers] = []

    def attach_new(self, rank: int, alpha: int, seed: int, frozen: Path | None) -> AttachedAdapter:
        """Attach a fresh adapter. Its weights are those that PEFT drew for this seed."""
        beneath, origin = _digest(frozen), (rank, alpha, seed)
        for layers in self._kept:
            if (layers.beneath, layers.origin) == (beneath, origin) and layers.initial:
                return layers.filled(layers.initial)
        adapted = adapters.attach_new(self._network, self._targets, rank, alpha, seed, frozen)
        if kept := self._keep(adapted, beneath):
            kept.origin, kept.initial = origin, host_copies(kept.weights)
        return adapted

    def attach_saved(self, folder: Path, frozen: Path | None) -> AttachedAdapter:
        """Attach a saved adapter. One with any weight of another name or shape goes through PEFT and its checks."""
        beneath, (_, saved) = _digest(frozen), adapters.read_adapter(folder)
        config = (folder / adapters.CONFIG_FILE).read_text(encoding="utf-8")
        for layers in self._kept:
            if layers.beneath == beneath and config in layers.configs and layers.fit(saved):
                return layers.filled(saved)
        adapted = adapters.attach_saved(self._network, folder, frozen)
        if kept := self._keep(adapted, beneath):
            kept.configs.add(config)
        return adapted

    def _keep(self, adapted: AttachedAdapter, beneath: str | None) -> _Layers | None:
        if not adapted.is_plain or adapted.own_bytes > MAX_BYTES:
            return None
        kept = _Layers(adapted, adapted.trainable(), {adapters.config_text(adapted.own_config)}, beneath)
        self._kept = [kept, *self._kept][:LAYOUTS_KEPT]
        return kept


def _digest(folder: Path | None) -> str | None:
    return adapters.adapter_digest(folder) if folder else None
