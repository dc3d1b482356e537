"""Float32 matrix products through oneDNN, which on AMD's processors can be twice as fast as the default, MKL."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

SMALLEST_WORTH_A_CALL = 50_000


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, context.saved_tensors[0].T, None), None, None


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if self.weight.requires_grad or not input.numel() or not torch.backends.mkldnn.enabled:
            return super().forward(input)
        if input.requires_grad:
            return _FrozenProduct.apply(input, self.weight, self.bias)
        return _product(input, self.weight, self.bias)


@cache
def _prefers_onednn() -> bool:
    """On Intel's own processors MKL is the faster, by a tenth."""
    cpu = torch.cpu.get_capabilities()
    if cpu["architecture"] != "x86_64" or cpu["cpu_name"].startswith("Intel"):
        return False
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """On any device, with no gradient."""
    if (
        weight.is_cpu
        and weight.dtype == torch.float32
        and _prefers_onednn()
        and torch.backends.mkldnn.enabled
    ):
        return _product(inputs, weight, bias)
    return nn.functional.linear(inputs, weight, bias)


def stacked_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two stacks of float32 matrices, with no gradient."""
    if not (left.is_cpu and _prefers_onednn()) or right[0].numel() + left[0].numel() < SMALLEST_WORTH_A_CALL:
        return left @ right
    return torch.stack([_product(one, other.T, None) for one, other in zip(left, right, strict=True)])


def use_onednn(network: nn.Module) -> None:
    if not _prefers_onednn():
        return
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = OneDnnLinear
