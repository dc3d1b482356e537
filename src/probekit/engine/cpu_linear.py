"""Frozen fp32 projections through oneDNN, which on some x86 processors is twice as fast as the default."""

import platform
from typing import Any

import torch
from torch import Tensor, nn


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


def use_onednn(network: nn.Module) -> None:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (
        on_x86 and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    ):
        return
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = OneDnnLinear
