"""The strongest rival in training: Liger's kernels on rows that are packed with no padding.

Attention is the FlashAttention for rows of uneven length that comes with PyTorch. Needs `pip install liger-kernel`.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AttentionInterface

from probekit.engine.render import Rendered


def _attend(_: Any, q: Any, k: Any, v: Any, mask: Any, scaling: float, **given: Any) -> tuple[Any, None]:
    q, k, v = (part.squeeze(0).transpose(0, 1).to(v.dtype) for part in (q, k, v))
    starts, longest = given["cu_seq_lens_q"], given["max_length_q"]
    flash = torch.ops.aten._flash_attention_forward
    return flash(q, k, v, starts, starts, longest, longest, 0.0, True, False, scale=scaling)[0][None], None


@contextmanager
def with_liger(model: Any) -> Iterator[None]:
    """Liger also patches the model's Python module, which the other contenders share, so that is undone."""
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    AttentionInterface.register("packed", _attend)
    model.config._attn_implementation = "packed"
    with patch.dict(vars(sys.modules[type(model).__module__])):
        _apply_liger_kernel_to_instance(model=model)
        yield


def packed(rows: Sequence[Rendered], device: torch.device) -> dict[str, Any]:
    """The inputs of one pass, with labels on the answers."""
    tokens = torch.from_numpy(np.concatenate([row.tokens for row in rows])).long()
    positions = torch.cat([torch.arange(row.stop) for row in rows])
    is_prompt = torch.cat([torch.arange(row.stop) < row.start for row in rows])
    return {
        "input_ids": tokens[None].to(device),
        "position_ids": positions[None].to(device),
        "labels": tokens.masked_fill(is_prompt, -100)[None].to(device),
        "cu_seq_lens_q": torch.tensor(np.cumsum([0, *(row.stop for row in rows)]), device=device).int(),
        "max_length_q": max(row.stop for row in rows),
    }
