"""Attention for decoding, where several query heads share each key head.

Given a mask, transformers copies the whole cache once for each query head, at every step. Here the heads of a
group become extra queries instead, which gives the same values and copies nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "probekit_grouped"


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float | None = None, **__: Any
) -> tuple[Tensor, None]:
    rows, heads, tokens, width = query.shape
    folded = query.reshape(rows, key.shape[1], -1, width)
    mask = mask.repeat(1, 1, heads // key.shape[1], 1)
    mixed = scaled_dot_product_attention(folded, key, value, mask, scale=scaling)
    return mixed.reshape(rows, heads, tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_NAME, _attend)


@contextmanager
def grouped_attention(module: Any) -> Iterator[None]:
    """Every pass within this must bring a mask of four dimensions."""
    config = module.config.get_text_config()
    before, heads = config._attn_implementation, config.num_attention_heads
    if before == "sdpa" and (getattr(config, "num_key_value_heads", None) or heads) < heads:
        config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = before
