"""A model's weights in memory, with at most one adapter attached."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel

from probekit.engine import adapters, anatomy
from probekit.engine.cpu_linear import use_onednn
from probekit.engine.packing import Batch, Budget


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module.eval().requires_grad_(False)
        self.device: torch.device = module.device
        self.blocks = anatomy.blocks_path(module)
        self.can_pack = anatomy.can_pack(module.config)
        self.budget = Budget.on(self.device)
        self.adapted: PeftModel | None = None
        self._adapter_digest: str | None = None
        use_onednn(module)

    @cached_property
    def traced(self) -> Any:
        # Imported late: nnsight patches torch as it loads, which training has no need of.
        from nnsight import NNsight

        # NNsight wraps the module as it is; its TransformersModel would rebuild packed inputs wrongly.
        return NNsight(self.module)

    def use(self, adapter: Path | None, digest: str | None) -> None:
        """Run with this saved adapter from now on, or with none."""
        if adapter is None:
            self.detach()
        elif digest != self._adapter_digest:
            self.detach()
            self.adapted, self._adapter_digest = adapters.attach_saved(self.module, adapter), digest
        self.module.eval()

    def start_training(self, start: Path | None, rank: int, alpha: int, seed: int) -> PeftModel:
        """Attach a trainable adapter: a copy of the one saved at `start`, or else a new one."""
        self.detach()
        if start is None:
            targets = anatomy.lora_targets(self.module, self.blocks)
            self.adapted = adapters.attach_new(self.module, targets, rank, alpha, seed)
        else:
            self.adapted = adapters.attach_saved(self.module, start)
        return self.adapted

    def detach(self) -> None:
        if self.adapted is not None:
            self.adapted.unload()
        self.adapted = self._adapter_digest = None

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The keyword arguments of a forward pass over `batch`."""
        inputs: dict[str, Any] = {"input_ids": batch.tokens.to(self.device), "use_cache": False}
        if batch.ends is not None:
            windows = anatomy.attention_windows(self.module.config)
            visible = {kind: batch.visible(window, self.device) for kind, window in windows.items()}
            inputs |= {"position_ids": batch.positions.to(self.device), "attention_mask": self.mask(visible)}
        return inputs

    def mask(self, visible: Mapping[str, torch.Tensor]) -> Any:
        """Turn what each kind of attention layer may see into the mask that transformers takes."""
        dtype = self.module.dtype
        masks = {
            kind: torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)
            for kind, seen in visible.items()
        }
        return masks if len(masks) > 1 else next(iter(masks.values()))
