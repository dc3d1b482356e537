"""Quantised checkpoints: which are expanded as they load, what the rest weigh, and what they cannot do."""

import copy
import re
from typing import Any

import torch
from torch import Tensor, nn
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from probekit.errors import ProbekitError

# Their own kernels are fetched from the Hub, need a recent GPU, and may pass no gradient.
_EXPANDED = ("fp8", "mxfp4", "compressed-tensors")
# For each weight, with its share of the scales.
_MXFP4_BITS, _SCALE_BITS = 4.25, 0.5


def settings_of(config: Any) -> dict[str, Any]:
    """Return the checkpoint's quantisation settings, which are empty if it has none."""
    found = getattr(config, "quantization_config", None)
    found = found or getattr(config.get_text_config(), "quantization_config", None) or {}
    return found if isinstance(found, dict) else dict(found.to_dict())


def method_of(config: Any) -> str | None:
    settings = settings_of(config)
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method = settings.get("quant_method")
    return getattr(method, "value", method)


def stays_quantised(config: Any, asked_dtype: str, device: torch.device) -> bool:
    """Say whether the weights are run as they are stored. MXFP4, at a quarter of the size, is if it can be."""
    if method_of(config) == "mxfp4":
        from transformers.utils import is_kernels_available

        return asked_dtype == "auto" and device.type == "cuda" and bool(is_kernels_available())
    return method_of(config) not in (None, *_EXPANDED)


def for_loading(config: Any, name: str, quantised: bool) -> Any:
    """Return the configuration with which transformers expands the weights, unless they are to stay `quantised`."""
    method = method_of(config)
    if method not in (None, "bitsandbytes", *AUTO_QUANTIZATION_CONFIG_MAPPING):
        # transformers would pass over the scales, and run what is left.
        raise ProbekitError(f"transformers cannot read {name}'s {method} weights. Use an unquantised copy.")
    config = copy.deepcopy(config)
    if method in _EXPANDED and not quantised:
        config.quantization_config = settings_of(config) | {"dequantize": True}
    return config


def weight_bytes(empty: Any, blocks: str, itemsize: int, settings: dict[str, Any]) -> float:
    """Count the bytes of a model that has no weights yet, given the settings that it stays quantised with."""
    if settings.get("quant_method") == "mxfp4":
        within, bits = r"\.experts\.\w+_proj$", _MXFP4_BITS
    elif settings:
        stated = settings.get("bits") or (4 if settings.get("load_in_4bit") else 8)
        within, bits = rf"^{re.escape(blocks)}\..*\.weight$", stated + _SCALE_BITS
    else:
        within, bits = "", 8 * itemsize
    return sum(
        weight.numel() * (bits / 8 if weight.ndim > 1 and re.search(within, name) else itemsize)
        for name, weight in empty.named_parameters()
    )


def keep_as_stored(module: Any) -> None:
    """Stop bitsandbytes from repacking 4-bit weights at their first use, as it does on a CPU with AVX-512 BF16.

    Repacked weights pass no gradient, and their scales, which a loaded model shares, are rounded in place.
    """
    for part in module.modules():
        if hasattr(part, "support_avx512bf16_for_cpu"):
            part.support_avx512bf16_for_cpu = False


def refuse_gradients(module: Any) -> None:
    """Make training fail where quantised layers pass no gradient, and it would go on round them."""
    quantizer = getattr(module, "hf_quantizer", None)
    states = (getattr(weight, "quant_state", None) for weight in module.parameters())
    if any(getattr(state, "packing_format_for_cpu", False) for state in states):
        advice = "bitsandbytes repacked them when it first ran on this CPU. Load it afresh, or pass its name."
    elif (
        quantizer is None
        or getattr(quantizer.quantization_config, "dequantize", False)
        or quantizer.is_trainable
    ):
        return
    else:
        advice = "Name the model and set dtype to bfloat16, which expands MXFP4 and FP8; or use an unquantised copy."
    message = (
        f"No gradient passes through the {method_of(module.config)} weights of {module.name_or_path}, so it "
        f"cannot be trained as it is. {advice}"
    )

    def check(_: Any, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].requires_grad:
            raise ProbekitError(message)

    module.get_output_embeddings().register_forward_pre_hook(check)


@torch.no_grad()
def effective_weight(projection: Any, dtype: torch.dtype) -> Tensor:
    """Return the (outputs, inputs) matrix that a linear layer multiplies by, however it is stored."""
    weight = projection.weight
    if type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1:
        return weight
    basis = torch.eye(projection.in_features, dtype=dtype, device=weight.device)
    columns: Tensor = projection.forward(basis) - projection.forward(torch.zeros_like(basis[:1]))
    return columns.T
