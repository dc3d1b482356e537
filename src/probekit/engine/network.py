"""A model's weights in memory, with at most one adapter attached."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch.utils.hooks import RemovableHandle

from probekit.engine import adapters, anatomy
from probekit.engine.cpu_linear import use_onednn
from probekit.engine.interventions import Intervention, Steer
from probekit.engine.packing import Batch, Budget
from probekit.engine.render import Tokens

# Added to the ids of steered tokens, so that the packer never merges them with unsteered ones.
_STEERED = 1 << 30


class Network:
    def __init__(self, module: Any, device: torch.device | None = None) -> None:
        """`device` takes the inputs, where the module is spread over several."""
        self.module = module.eval().requires_grad_(False)
        self.device: torch.device = device or module.device
        self.blocks = anatomy.blocks_path(module)
        self.can_pack = anatomy.can_pack(module.config)
        self.budget = Budget.on(self.device)
        self.adapted: PeftModel | None = None
        self._adapter_digest: str | None = None
        self._targets = anatomy.lora_targets(module, self.blocks)
        self.projections = [module.get_submodule(path) for path in self._targets]
        self.replying: torch.Tensor | None = None
        """(packs, width): the positions of the pass in hand that are steered."""
        self._intervention: Intervention | None = None
        self._hooks: list[RemovableHandle] = []
        use_onednn(module)
        if self.device.type == "cuda":
            # cuDNN's attention builds a plan for each new shape, and nearly every pass here has one.
            torch.backends.cuda.enable_cudnn_sdp(False)

    @cached_property
    def traced(self) -> Any:
        # Imported late: nnsight patches torch as it loads, which training has no need of.
        from nnsight import NNsight

        # NNsight wraps the module as it is; its TransformersModel would rebuild packed inputs wrongly.
        return NNsight(self.module)

    def use(self, adapter: Path | None, digest: str | None, intervention: Intervention | None) -> None:
        """From now on, run with this saved adapter and this intervention. Either may be None."""
        if adapter is None:
            self.detach()
        elif digest != self._adapter_digest:
            self.detach()
            self.adapted, self._adapter_digest = adapters.attach_saved(self.module, adapter), digest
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
        self.detach()
        if start is None:
            self.adapted = adapters.attach_new(self.module, self._targets, rank, alpha, seed)
        else:
            self.adapted = adapters.attach_saved(self.module, start)
        return self.adapted

    def detach(self) -> None:
        self._intervene(None)
        if self.adapted is not None:
            self.adapted.unload()
        self.adapted = self._adapter_digest = None

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The keyword arguments of a forward pass over `batch`."""
        tokens = batch.tokens.to(self.device)
        if isinstance(self._intervention, Steer):
            self.replying, tokens = tokens >= _STEERED, tokens % _STEERED
        inputs: dict[str, Any] = {"input_ids": tokens, "use_cache": False}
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
