"""Taking over a model's attention, through transformers' `AttentionInterface`, for passes that bring a `mixer`.

The mixer knows how the pass is laid out, and so which tokens may meet. A pass without one runs as it always did.
"""

from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from probekit.engine.families import attention_window
from probekit.engine.packing import Batch

_NAME = "probekit"


@dataclass(frozen=True)
class Heads:
    """How one layer attends."""

    scale: float
    window: int | None = None
    sinks: Tensor | None = None
    """For each head, a logit that takes a share of its attention and adds nothing."""
    cap: float | None = None
    """Scores are squeezed by tanh to lie within this."""
    dropout: float = 0.0


class Mixer(Protocol):
    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: Heads) -> Tensor:
        """Each tensor is (packs, tokens, heads, head width). Keys and values may have fewer heads."""


class Masked:
    """Attention over packs under a mask, in PyTorch's own kernels."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._masks: dict[tuple[int | None, torch.device], Tensor] = {}

    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: Heads) -> Tensor:
        if (kind := (heads.window, q.device)) not in self._masks:
            self._masks[kind] = self._batch.visible(*kind)
        return masked_attention(q, k, v, self._masks[kind], heads)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor, heads: Heads) -> Tensor:
    """Tensors are as in `Mixer.attend`, and `visible` is (packs, 1, queries, keys)."""
    packs, count, _, width = q.shape
    group = q.shape[2] // k.shape[2]
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    is_plain = heads.sinks is None and heads.cap is None
    if count == 1 and is_plain:  # A group's heads become queries, so the keys are not copied.
        q = q.reshape(packs, -1, group, width)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=heads.scale)
        return mixed.reshape(packs, 1, -1, width)
    grouped = is_plain and q.is_cpu  # Under a mask, only the CPU's fast kernel shares a key among heads.
    if not grouped:
        k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
    if is_plain:
        mixed = nn.functional.scaled_dot_product_attention(
            q, k, v, visible, heads.dropout, scale=heads.scale, enable_gqa=grouped
        )
        return mixed.transpose(1, 2)
    scores = q @ k.mT * heads.scale
    if heads.cap is not None:
        scores = (scores / heads.cap).tanh() * heads.cap
    scores = scores.masked_fill(~visible, -torch.inf)
    if heads.sinks is not None:
        scores = torch.cat([scores, heads.sinks[:, None, None].expand(packs, -1, count, 1)], dim=-1)
    weights = scores.softmax(-1)[..., : k.shape[2]]
    return (nn.functional.dropout(weights, heads.dropout) @ v).transpose(1, 2)


def attention_layers(blocks: nn.Module) -> list[tuple[int, Any]]:
    """Each attention module, with the number of its block."""
    return [
        (layer, part)
        for layer, block in enumerate(blocks.children())
        for part in block.modules()
        if type(part).__name__.endswith("Attention") and hasattr(part, "config")
    ]


def route(blocks: nn.Module) -> None:
    """Send the work of every attention module to the mixer of the pass, where it has one."""
    for layer, attention in attention_layers(blocks):
        routed = copy(attention.config)
        routed._attn_implementation_internal = _NAME
        attention.mixer_window = attention_window(routed, layer)
        attention.register_forward_pre_hook(
            partial(_choose_config, attention.config, routed), with_kwargs=True
        )


def mixed_inputs(tokens: Tensor, positions: Tensor, mixer: Mixer) -> dict[str, Any]:
    """The keyword arguments of a pass whose attention `mixer` does."""
    # Given a mask of four dimensions, transformers builds none. This one is empty, so a use of it would raise.
    unused = positions.new_empty(0, 0, 0, 0, dtype=torch.bool)
    return {
        "input_ids": tokens,
        "position_ids": positions,
        "attention_mask": unused,
        "use_cache": False,
        "mixer": mixer,
    }


def _choose_config(own: Any, routed: Any, attention: Any, _: Any, keywords: dict[str, Any]) -> None:
    vars(attention)["config"] = routed if "mixer" in keywords else own


def _attend(
    attention: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Any,
    *,
    mixer: Mixer,
    scaling: float | None = None,
    dropout: float = 0.0,
    s_aux: Tensor | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if k.shape[-1] != v.shape[-1]:
        raise NotImplementedError("keys and values differ in width")
    heads = Heads(scaling or q.shape[-1] ** -0.5, attention.mixer_window, s_aux, softcap, dropout)
    return mixer.attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), heads).contiguous(), None


AttentionInterface.register(_NAME, _attend)
