"""A model's weights in memory, with at most one adapter attached."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch.utils.hooks import RemovableHandle

from probekit.engine import adapters, budgets, families, fast
from probekit.engine.devices import free_bytes
from probekit.engine.fast.lora import fuse_adapter
from probekit.engine.fast.onednn import use_onednn
from probekit.engine.interventions import Intervention, Steer
from probekit.engine.packing import Batch, Budget, plan_batches, plan_flat_batches
from probekit.engine.render import Tokens
from probekit.errors import ProbekitError

# Added to the ids of steered tokens, so that the packer never merges them with unsteered ones.
_STEERED = 1 << 30


class Network:
    def __init__(self, module: Any, devices: Sequence[torch.device] = ()) -> None:
        """The first of `devices` takes the inputs."""
        self.module = module.eval().requires_grad_(False)
        self.spread = len(set((getattr(module, "hf_device_map", None) or {}).values())) > 1
        self.devices: Sequence[torch.device] = devices if self.spread else devices[:1] or [module.device]
        self.device = self.devices[0]
        self.blocks = families.blocks_path(module)
        self.can_pack = families.can_pack(module.config)
        self.fused = not self.spread and fast.available(self.device) and self._fuse()
        self.budget = self.affordable()
        self.adapted: PeftModel | None = None
        self._adapter_digest: str | None = None
        self._targets = families.lora_targets(module, self.blocks)
        self.projections = [module.get_submodule(path) for path in self._targets]
        self.replying: torch.Tensor | None = None
        """(packs, width): the positions of the pass in hand that are steered."""
        self._intervention: Intervention | None = None
        self._hooks: list[RemovableHandle] = []
        self.sharded = False
        if self.device.type == "cpu":
            use_onednn(module)
        else:
            # cuDNN's attention builds a plan for each new shape, and nearly every pass here has one.
            torch.backends.cuda.enable_cudnn_sdp(False)

    def _fuse(self) -> bool:
        from probekit.engine.fast.blocks import fuse_blocks  # Needs Triton.

        return fuse_blocks(self.module, self.blocks)

    def affordable(self, recomputing: bool = False) -> Budget:
        """What fits in the memory that is free now."""
        if self.device.type == "cpu":
            return Budget.on(self.device)
        free = min(free_bytes(device) for device in self.devices if device.type != "cpu")
        return budgets.fitting(self.module.config, self.module.dtype, free, self.fused, recomputing)

    def plan(self, sequences: Sequence[Tokens], training: bool = False) -> list[Batch]:
        budget = self.budget.for_training if training else self.budget
        if self.fused:
            return plan_flat_batches(sequences, budget.batch)
        return plan_batches(sequences, budget, self.can_pack)

    def put(self, values: torch.Tensor) -> torch.Tensor:
        """Send values to the device, without waiting for the work that is queued there."""
        if values.is_cpu and self.device.type == "cuda":
            return values.pin_memory().to(self.device, non_blocking=True)
        return values

    def use(self, adapter: Path | None, digest: str | None, intervention: Intervention | None) -> None:
        """From now on, run with this saved adapter and this intervention. Either may be None."""
        if adapter is None:
            self.detach()
        elif digest != self._adapter_digest:
            self.detach()
            self._attached(adapters.attach_saved(self.module, adapter))
            self._adapter_digest = digest
        self._intervene(intervention)
        self.module.eval()

    def _intervene(self, intervention: Intervention | None) -> None:
        for hook in self._hooks:
            hook.remove()
        self._intervention, self._hooks = intervention, intervention.attach(self) if intervention else []
        self.replying = None

    def marked(self, tokens: Tokens, reply_start: int) -> Tokens:
        """While steering, flag the positions that predict the reply: the prompt's last, and all after it."""
        if not isinstance(self._intervention, Steer):
            return tokens
        flagged = tokens.copy()
        flagged[reply_start - 1 :] += _STEERED
        return flagged

    def start_training(self, start: Path | None, rank: int, alpha: int, seed: int) -> PeftModel:
        """Attach a trainable adapter: a copy of the one saved at `start`, or else a new one."""
        if self.spread and "cpu" in self.module.hf_device_map.values():
            raise ProbekitError(
                "A model that is partly on the CPU cannot be trained. Name more GPUs, or use train --strategy fsdp."
            )
        self.detach()
        if start is None:
            return self._attached(adapters.attach_new(self.module, self._targets, rank, alpha, seed))
        return self._attached(adapters.attach_saved(self.module, start))

    def _attached(self, adapted: PeftModel) -> PeftModel:
        self.adapted = adapted
        if self.fused or (self.device.type == "cpu" and fast.switched_on("PROBEKIT_FUSED")):
            fuse_adapter(self.module)
        return adapted

    def detach(self) -> None:
        self._intervene(None)
        if self.adapted is not None:
            self.adapted.unload()
        self.adapted = self._adapter_digest = None

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The keyword arguments of a forward pass over `batch`."""
        tokens = self.put(batch.tokens)
        if isinstance(self._intervention, Steer):
            self.replying, tokens = tokens >= _STEERED, tokens % _STEERED
        inputs: dict[str, Any] = {"input_ids": tokens, "use_cache": False}
        if batch.flat:
            from probekit.engine.fast.blocks import tree_for

            assert batch.ends is not None
            positions = self.put(batch.positions)
            inputs["tree"] = tree_for(self.module, self.blocks, self.put(batch.ends), positions)
            # Given a mask of four dimensions, transformers builds none of its own. This one is never read.
            inputs |= {"position_ids": positions, "attention_mask": positions.new_empty(1, 1, 1, 1)}
        elif batch.ends is not None:
            windows = families.attention_windows(self.module.config)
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
