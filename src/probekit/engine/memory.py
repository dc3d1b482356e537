"""Estimating memory from a model's configuration alone."""

from dataclasses import dataclass

import torch

from probekit.engine import families, quantisation
from probekit.engine.budgets import bytes_a_token
from probekit.engine.loading import without_weights
from probekit.engine.model import LanguageModel

# A float32 weight, its gradient and Adam's two moments.
BYTES_A_TRAINED_PARAMETER = 16


@dataclass(frozen=True)
class Memory:
    """In gigabytes. The first three are on the device."""

    weights: float
    reading: float
    training: float
    stores_on_disk: float


def weights_gigabytes(model: LanguageModel) -> float:
    return estimate_memory(model, 0, 0, 0).weights


def estimate_memory(
    model: LanguageModel, rank: int, longest_example: int, stored_vectors: int, recomputing: bool = False
) -> Memory:
    empty = without_weights(model.config, model.trust_remote_code)
    itemsize = getattr(torch, model.dtype).itemsize
    blocks = families.blocks_path(empty)
    settings = quantisation.settings_of(model.config) if model.quantised else {}
    weights = quantisation.weight_bytes(empty, blocks, itemsize, settings)
    targets = families.lora_targets(empty, blocks)
    adapter = rank * sum(sum(empty.get_submodule(path).weight.shape) for path in targets)
    width = families.site_width(model.config, "block")
    to_read, to_train = bytes_a_token(model.config, itemsize, fused=False, recomputing=recomputing)
    tokens = max(model.budget.for_training.batch, longest_example)
    training = weights + BYTES_A_TRAINED_PARAMETER * adapter + tokens * to_train
    reading = weights + max(model.budget.batch, longest_example) * to_read
    return Memory(
        *(round(size / 1e9, 2) for size in (weights, reading, training, stored_vectors * width * itemsize))
    )
