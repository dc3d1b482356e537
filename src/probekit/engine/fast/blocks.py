"""Fused forms of a block's parts. Each is mixed into a module's class, so its weights and hooks stay as they are.

Which form fits which class is found by trying them, in `exactness`.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from probekit.engine.fast.routing import Heads, Mixer


class PlainKernels:
    """What the Triton functions of `kernels` compute, in PyTorch."""

    @staticmethod
    def gated(gate: Tensor, up: Tensor) -> Tensor:
        return nn.functional.silu(gate) * up

    @staticmethod
    def rotated(heads: Tensor, cos: Tensor, sin: Tensor, gain: Tensor | None, epsilon: float) -> Tensor:
        if gain is not None:
            heads = nn.functional.rms_norm(heads, heads.shape[-1:], gain, epsilon)
        cos, sin = (part.view(len(heads), 1, heads.shape[-1]).chunk(2, dim=-1)[0] for part in (cos, sin))
        first, second = heads.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Norm:
    def gain(self: Any) -> tuple[Tensor, float]:
        return self.weight, self.variance_epsilon

    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        return nn.functional.rms_norm(hidden_states, self.weight.shape, *self.gain())


class NormAboutOne:
    """Gemma's and Qwen3.5's weights are what is added to a gain of 1."""

    def gain(self: Any) -> tuple[Tensor, float]:
        return 1 + self.weight.float(), self.eps

    def forward(self: Any, x: Tensor) -> Tensor:
        return nn.functional.rms_norm(x.float(), self.weight.shape, *self.gain()).to(x.dtype)


class GatedMlp:
    def forward(self: Any, x: Tensor) -> Tensor:
        return self.down_proj(self.kernels.gated(self.gate_proj(x), self.up_proj(x)))


class RotaryAttention:
    """Llama's attention, with or without a norm of each head. Some of SmolLM3's layers have no positions."""

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        mixer: Mixer | None = kwargs.get("mixer")
        if mixer is None or not getattr(self, "use_rope", True):
            return super().forward(hidden_states, *args, **kwargs)  # type: ignore[misc]
        q, k, v = (
            projection(hidden_states).view(hidden_states.shape[:2].numel(), -1, self.head_dim)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        q = self.kernels.rotated(q, *kwargs["position_embeddings"], *_head_gain(self, "q_norm"))
        k = self.kernels.rotated(k, *kwargs["position_embeddings"], *_head_gain(self, "k_norm"))
        heads = Heads(self.scaling, self.mixer_window, cap=getattr(self, "attn_logit_softcapping", None))
        mixed = mixer.attend(q[None], k[None], v[None], heads)
        return self.o_proj(mixed.reshape(1, len(q), -1)), None


def _head_gain(attention: Any, name: str) -> tuple[Tensor | None, float]:
    norm = getattr(attention, name, None)
    return (None, 0.0) if norm is None else norm.gain()


# By the end of a class's name. Norms come first, since attention takes the gains of those that are fused.
FORMS: dict[str, tuple[type, ...]] = {
    "RMSNorm": (Norm, NormAboutOne),
    "MLP": (GatedMlp,),
    "Attention": (RotaryAttention,),
}


def fuse(blocks: nn.Module, forms: dict[type, type], kernels: Any) -> None:
    """Give each module whose class is in `forms` that form, to compute with `kernels`."""
    for part in blocks.modules():
        if type(part) in forms:
            part.__class__ = _mixed(forms[type(part)], type(part), kernels)


@cache
def _mixed(form: type, original: type, kernels: Any) -> type:
    return type(original.__name__, (form, original), {"kernels": kernels})
