"""Estimating memory from a model's configuration alone."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from probekit.engine import anatomy
from probekit.engine.model import LanguageModel

# A float32 weight, its gradient and Adam's two moments.
BYTES_A_TRAINED_PARAMETER = 16
# What a backward pass keeps for each token and layer, in bytes for each unit of these two widths.
KEPT_BYTES = {"block": 48, "down_proj": 10}


@dataclass(frozen=True)
class Memory:
    """In gigabytes. The first three are on the device."""

    weights: float
    reading: float
    training: float
    stores_on_disk: float


def estimate_memory(model: LanguageModel, rank: int, longest_example: int, stored_vectors: int) -> Memory:
    with torch.device("meta"):
        empty: Any = AutoModelForCausalLM.from_config(model.config, trust_remote_code=model.trust_remote_code)
    itemsize = getattr(torch, model.dtype).itemsize
    weights = itemsize * sum(parameter.numel() for parameter in empty.parameters())
    targets = anatomy.lora_targets(empty, anatomy.blocks_path(empty))
    adapter = rank * sum(sum(empty.get_submodule(path).weight.shape) for path in targets)
    width, inner = anatomy.site_width(model.config, "block"), anatomy.site_width(model.config, "down_proj")
    a_layer = KEPT_BYTES["block"] * width + KEPT_BYTES["down_proj"] * inner
    # At worst every position's logits are read, and held with their log-softmax and its gradient.
    logits = (itemsize + 8) * model.config.get_text_config().vocab_size
    tokens = max(model.budget.for_training.batch, longest_example)
    training = weights + BYTES_A_TRAINED_PARAMETER * adapter + tokens * (model.depth * a_layer + logits)
    reading = weights + max(model.budget.batch, longest_example) * (a_layer + logits // 2)
    return Memory(
        *(round(size / 1e9, 2) for size in (weights, reading, training, stored_vectors * width * itemsize))
    )
