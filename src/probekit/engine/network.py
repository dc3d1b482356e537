"""A model's weights in memory, with at most one adapter attached."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch.utils.hooks import RemovableHandle

from probekit import distributed
from probekit.engine import budgets, families, fast
from probekit.engine.adapter_pool import AdapterPool
from probekit.engine.devices import free_bytes
from probekit.engine.fast import routing
from probekit.engine.fast.blocks import fuse
from probekit.engine.fast.exactness import exactness
from probekit.engine.fast.lora import fuse_adapter, join_before_passes
from probekit.engine.fast.onednn import use_onednn
from probekit.engine.fast.recurrence import Chains
from probekit.engine.interventions import Intervention, Steer
from probekit.engine.packing import Batch, Budget, plan_batches, plan_flat_batches, plan_full_batches
from probekit.engine.render import Tokens
from probekit.errors import ProbekitError
from probekit.progress import warn

# Added to the ids of steered tokens, so that the packer never merges them with unsteered ones.
_STEERED = 1 << 30


class Network:
    """A transformers model, changed in place to take every fast path that is exact for it."""

    def __init__(self, module: Any, devices: Sequence[torch.device] = ()) -> None:
        """The first of `devices` takes the inputs."""
        self.module = module.eval().requires_grad_(False)
        self.spread = len(set((getattr(module, "hf_device_map", None) or {}).values())) > 1
        self.devices: Sequence[torch.device] = devices if self.spread else devices[:1] or [module.device]
        self.device = self.devices[0]
        self.blocks = families.blocks_path(module)
        self.recurrent = families.is_recurrent(module.config)
        self.can_pack = self.fused = False
        self._speed_up()
        self.may_record = self.fused and self.device.type == "cuda" and fast.switched_on("PROBEKIT_GRAPHS")
        """Whether passes may be replayed as CUDA graphs."""
        self.budget = self.affordable()
        self.adapted: PeftModel | None = None
        self._adapter_digest: str | None = None
        self._adapter_hooks: list[RemovableHandle] = []
        targets = families.lora_targets(module, self.blocks)
        self.projections = [module.get_submodule(path) for path in targets]
        self._adapters = AdapterPool(module, targets)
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

    def _speed_up(self) -> None:
        config, blocks = self.module.config, self.module.get_submodule(self.blocks)
        if getattr(config.get_text_config(), "attn_logit_softcapping", None):
            self.module.set_attn_implementation("eager")  # Older transformers choose one that drops the cap.
        exact = exactness(config)
        if exact.obstacle:
            _explain(config.model_type, "without shared prefixes or fused kernels", exact.obstacle)
            return
        unfused = "without shared prefixes" if self.recurrent else "without fused kernels"
        if not fast.available(self.device):
            if self.recurrent:
                _explain(
                    config.model_type, unfused, "its recurrent layers branch only in the fused GPU kernels"
                )
        elif self.spread:
            _explain(config.model_type, unfused, "it is spread over several devices")
        elif families.has_attention_dropout(config):
            _explain(config.model_type, unfused, "its attention has dropout")
        else:
            from probekit.engine.fast import kernels  # Needs Triton.

            fuse(blocks, exact.forms, kernels)
            self.fused = True
        self.can_pack = self.fused or not self.recurrent
        if self.can_pack:
            routing.route(blocks)

    def stop_recording(self) -> None:
        self.may_record = False
        _explain(self.module.config.model_type, "without CUDA graphs", "its code waits on the GPU")

    def affordable(self, recomputing: bool = False) -> Budget:
        """What fits in the memory that is free now."""
        if self.device.type == "cpu":
            return Budget.on(self.device)
        free = min(free_bytes(device) for device in self.devices if device.type != "cpu")
        lean = self.fused and not self.recurrent
        return budgets.fitting(self.module.config, self.module.dtype, free, lean, recomputing)

    def gains_by_recomputing(self, step_tokens: int) -> bool:
        """Whether a training step of this size is faster with gradient checkpointing, which allows larger passes.

        It never is where small passes are replayed as CUDA graphs.
        """
        tokens = self.budget.for_training.batch
        replays = self.may_record and distributed.count() == 1 and not self.recurrent
        return self.fused and not replays and tokens < budgets.MIN_BUSY_TOKENS and step_tokens > 2 * tokens

    def plan(self, sequences: Sequence[Tokens], training: bool = False) -> list[Batch]:
        budget = self.budget.for_training if training else self.budget
        if self.recurrent and (training or self.sharded):  # The kernel that branches has no gradient.
            return plan_batches(sequences, budget, branching=False)
        if self.fused and training and budget.batch < budgets.MIN_BUSY_TOKENS:
            return plan_full_batches(sequences, budget.batch)
        if self.fused:
            return plan_flat_batches(sequences, budget.batch)
        return plan_batches(sequences, budget, self.can_pack)

    def put(self, values: torch.Tensor) -> torch.Tensor:
        """Send values to the device, without waiting for the work that is queued there."""
        if values.is_cpu and self.device.type == "cuda":
            return values.pin_memory().to(self.device, non_blocking=True)
        return values

    def use(
        self,
        adapter: Path | None,
        digest: str | None,
        intervention: Intervention | None,
        frozen: Path | None = None,
    ) -> None:
        """From now on, run with this saved adapter, over a `frozen` one, and this intervention. Any may be None."""
        if adapter is None:
            self.detach()
        elif digest != self._adapter_digest:
            self.detach()
            self._attached(self._adapters.attach_saved(adapter, frozen))
            self._adapter_digest = digest
        self._intervene(intervention)
        if any(part.training for part in self.module.modules()):  # Several times quicker than setting each.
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

    def as_reply(self, tokens: torch.Tensor) -> torch.Tensor:
        """Flag every token as `marked` does."""
        return tokens + _STEERED if isinstance(self._intervention, Steer) else tokens

    def start_training(
        self, start: Path | None, rank: int, alpha: int, seed: int, frozen: Path | None = None
    ) -> PeftModel:
        """Attach a trainable adapter: a copy of the one saved at `start`, or else a new one."""
        if self.spread and "cpu" in self.module.hf_device_map.values():
            raise ProbekitError(
                "A model that is partly on the CPU cannot be trained. Name more GPUs, or use train --strategy fsdp."
            )
        if self.recurrent and self.fused:
            _explain(
                self.module.config.model_type, "padded rows in training", "its fused layers have no gradient"
            )
        self.detach()
        if start is None:
            return self._attached(self._adapters.attach_new(rank, alpha, seed, frozen))
        return self._attached(self._adapters.attach_saved(start, frozen))

    def _attached(self, adapted: PeftModel) -> PeftModel:
        self.adapted = adapted
        if self.fused or (self.device.type == "cpu" and fast.switched_on("PROBEKIT_FUSED")):
            layers = fuse_adapter(self.module)
            self._adapter_hooks = join_before_passes(self.module, layers) if self.fused else []
        return adapted

    def detach(self) -> None:
        self._intervene(None)
        while self._adapter_hooks:
            self._adapter_hooks.pop().remove()
        if self.adapted is not None:
            self.adapted.unload()
        self.adapted = self._adapter_digest = None

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The keyword arguments of a forward pass over `batch`."""
        tokens = self.put(batch.tokens)
        if batch.ends is None:
            return {"input_ids": self._unmarked(tokens), "use_cache": False}
        positions = self.put(batch.positions)
        if not batch.flat:
            return self.mixed_inputs(tokens, positions, routing.Masked(batch))
        from probekit.engine.fast.attention import Flat  # Needs Triton.

        inputs = self.mixed_inputs(tokens, positions, Flat(self.put(batch.ends)[0], positions[0]))
        return inputs | {"recurrence": Chains.of(batch, self.put)} if self.recurrent else inputs

    def mixed_inputs(
        self, tokens: torch.Tensor, positions: torch.Tensor, mixer: routing.Mixer
    ) -> dict[str, Any]:
        """The keyword arguments of a forward pass whose attention `mixer` does."""
        return routing.mixed_inputs(self._unmarked(tokens), positions, mixer)

    def _unmarked(self, tokens: torch.Tensor) -> torch.Tensor:
        """Take off the flags of `marked`, and note where they were."""
        if not isinstance(self._intervention, Steer):
            return tokens
        self.replying = tokens >= _STEERED
        return tokens % _STEERED


@cache
def _explain(model_type: str, how: str, reason: str) -> None:
    """Say, once in a process, why a model is slower than others of its size."""
    warn(f"This {model_type} model runs {how}, which is slower, because {reason}.")
