"""Fused forms of a block's parts. Each is mixed into a module's class, so its weights and hooks stay as they are.

Which form fits which class is found by trying them, in `exactness`.
"""

from functools import cache, partial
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

    @staticmethod
    def convolved(inputs: Tensor, conv: nn.Conv1d, taps: Tensor) -> Tensor:
        windows = (inputs[taps] * (taps >= 0)[..., None]).mT
        return nn.functional.silu(
            nn.functional.conv1d(windows, conv.weight, conv.bias, groups=conv.groups)[..., 0]
        )

    @staticmethod
    def scan(*given: Tensor, delta: bool) -> None:
        q, k, v, decays, rates, chains, states, out = given
        if delta:
            q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
            q = q * q.shape[-1] ** -0.5
        q, k = (x.repeat_interleave(v.shape[1] // k.shape[1], dim=1)[:, :, None] for x in (q, k))
        for first, count, source, target in chains.tolist():
            state = states[source] if source >= 0 else torch.zeros_like(states[0])
            for at in range(first, first + count):
                state = state * decays[at, :, None, None]
                value = v[at] - (state * k[at]).sum(-1) if delta else v[at]
                state = state + (value * rates[at, :, None])[..., None] * k[at]
                out[at] = (state * q[at]).sum(-1)
            if target >= 0:
                states[target] = state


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


class GatedDeltaNet:
    """Qwen3.5's recurrent layer, in a pass that brings a `recurrence`. It gives no gradient."""

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if (recurrence := kwargs.get("recurrence")) is None:
            return super().forward(hidden_states, *args, **kwargs)  # type: ignore[misc]
        assert not torch.is_grad_enabled(), "training takes padded passes"
        x, kernels, layer = hidden_states, self.kernels, self.layer_idx
        mixed = recurrence.convolved(kernels, layer, self.in_proj_qkv(x)[0], self.conv1d)
        q, k, v = mixed.split([self.key_dim, self.key_dim, self.value_dim], dim=1)
        q, k = (part.unflatten(1, (-1, self.head_k_dim)) for part in (q, k))
        steps = nn.functional.softplus(self.in_proj_a(x)[0].float() + self.dt_bias)
        decays, rates = (-self.A_log.float().exp() * steps).exp(), self.in_proj_b(x)[0].float().sigmoid()
        v = v.unflatten(1, (-1, self.head_v_dim))
        out = recurrence.scanned(partial(kernels.scan, delta=True), layer, q, k, v, decays, rates)
        out = nn.functional.rms_norm(out, out.shape[-1:], self.norm.weight, self.norm.variance_epsilon)
        return self.out_proj(kernels.gated(self.in_proj_z(x), out.view(1, len(out), -1)))


class Mamba2:
    """Nemotron-H's recurrent layer, in a pass that brings a `recurrence`. It gives no gradient."""

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if (recurrence := kwargs.get("recurrence")) is None:
            return super().forward(hidden_states, *args, **kwargs)  # type: ignore[misc]
        assert not torch.is_grad_enabled(), "training takes padded passes"
        inner, keys, layer = self.intermediate_size, self.n_groups * self.ssm_state_size, self.layer_idx
        gate, mixed, steps = self.in_proj(hidden_states)[0].split(
            [inner, self.conv_dim, self.num_heads], dim=1
        )
        v, k, q = recurrence.convolved(self.kernels, layer, mixed, self.conv1d).split(
            [inner, keys, keys], dim=1
        )
        q, k = (part.unflatten(1, (self.n_groups, -1)) for part in (q, k))
        v = v.unflatten(1, (self.num_heads, -1))
        steps = nn.functional.softplus(steps.float() + self.dt_bias).clamp(*self.time_step_limit)
        decays = (-self.A_log.float().exp() * steps).exp()
        out = recurrence.scanned(partial(self.kernels.scan, delta=False), layer, q, k, v, decays, steps)
        out = out.addcmul_(v, self.D[:, None]).view(1, len(out), -1)
        return self.out_proj(self.norm(out, gate[None]).to(out.dtype))


def _head_gain(attention: Any, name: str) -> tuple[Tensor | None, float]:
    norm = getattr(attention, name, None)
    return (None, 0.0) if norm is None else norm.gain()


# By the end of a class's name. Norms come first, since attention takes the gains of those that are fused.
FORMS: dict[str, tuple[type, ...]] = {
    "RMSNorm": (Norm, NormAboutOne),
    "MLP": (GatedMlp,),
    "Attention": (RotaryAttention,),
}
RECURRENT_FORMS: dict[str, type] = {"GatedDeltaNet": GatedDeltaNet, "Mamba2Mixer": Mamba2}


def recurrent_forms(blocks: nn.Module) -> dict[type, type]:
    """The forms without which recurrent state would run from one row into the next."""
    classes = set(map(type, blocks.modules()))
    return {
        c: form for c in classes for ending, form in RECURRENT_FORMS.items() if c.__name__.endswith(ending)
    }


def fuse(blocks: nn.Module, forms: dict[type, type], kernels: Any) -> None:
    """Give each module whose class is in `forms` that form, to compute with `kernels`."""
    for part in blocks.modules():
        original: type = type(part)
        if original in forms:
            part.__class__ = _mixed(forms[original], original, kernels)


@cache
def _mixed(form: type, original: type, kernels: Any) -> type:
    return type(original.__name__, (form, original), {"kernels": kernels})
