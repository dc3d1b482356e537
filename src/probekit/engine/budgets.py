"""How many tokens a pass takes, from the model's shape and the memory that is free."""

from typing import Any

import torch

from probekit.engine import families
from probekit.engine.packing import Budget

# What a backward pass keeps for each token and layer, in bytes for each unit of these two widths.
KEPT_BYTES = {"block": 48, "down_proj": 10}
KEPT_BYTES_FUSED = {"block": 16, "down_proj": 7}
SHARE_OF_FREE_MEMORY = 0.9
# Past these, a pass is no faster for each token. Narrow models need more tokens to keep a GPU busy.
MAX_TOKENS, MAX_TOKENS_IF_NARROW, NARROW = 16384, 32768, 2048
MIN_TOKENS = 256
# An adapter of rank 16, with its gradients and Adam's moments, takes as much memory as training on this many.
ADAPTER_TOKENS = 256
# A smaller training pass takes as long as this one, since launching its kernels takes longest.
MIN_BUSY_TOKENS = 2048


def bytes_a_token(config: Any, itemsize: int, fused: bool, recomputing: bool = False) -> tuple[int, int]:
    """For reading, and for training. At worst, every position's logits are needed."""
    text, kept = config.get_text_config(), KEPT_BYTES_FUSED if fused else KEPT_BYTES
    width, inner = families.site_width(config, "block"), families.site_width(config, "down_proj")
    a_layer = (kept["block"] * width + kept["down_proj"] * inner) * (itemsize // 2 if fused else 1)
    layers = text.num_hidden_layers * (width * itemsize if recomputing else a_layer)
    # In reading, logits are held with their log-softmax. In training their gradient takes their place.
    copies = 3 if getattr(text, "final_logit_softcapping", None) else 1
    return a_layer + (itemsize + 4) * text.vocab_size, a_layer + layers + copies * itemsize * text.vocab_size


def cache_bytes(config: Any, dtype: torch.dtype, length: int) -> int:
    """The size of the keys and values of `length` tokens."""
    config = config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // getattr(
        config, "num_attention_heads", 1
    )
    return int(2 * config.num_hidden_layers * heads * head_width * length * dtype.itemsize)


def state_bytes(config: Any) -> int:
    """The size of one row's recurrent states, which are float32."""
    text = config.get_text_config()
    if hasattr(text, "mamba_num_heads"):
        a_layer = text.mamba_num_heads * text.mamba_head_dim * text.ssm_state_size
    else:
        a_layer = text.linear_num_value_heads * text.linear_value_head_dim * text.linear_key_head_dim
    return int(4 * a_layer * text.layer_types.count("linear_attention"))


def fitting(config: Any, dtype: torch.dtype, free: int, fused: bool, recomputing: bool = False) -> Budget:
    """In coarse steps, so that batches, and with them bfloat16's rounding, seldom change with free memory."""
    default = Budget.on(torch.device("cuda"))
    most = MAX_TOKENS_IF_NARROW if families.site_width(config, "block") <= NARROW else MAX_TOKENS
    # Masks, recurrence and experts take memory that is not counted here.
    if not fused or families.has_experts(config):
        most = default.batch
    reading, training = (
        int(SHARE_OF_FREE_MEMORY * free / size)
        for size in bytes_a_token(config, dtype.itemsize, fused, recomputing)
    )
    return Budget(default.pack, _rounded(min(most, reading)), _rounded(min(most, training - ADAPTER_TOKENS)))


def _rounded(tokens: int) -> int:
    """Down to a power of two or, where passes are so small that each token counts, to a multiple of the least."""
    if tokens < MIN_BUSY_TOKENS:
        return max(1, tokens // MIN_TOKENS) * MIN_TOKENS
    return 1 << tokens.bit_length() - 1
