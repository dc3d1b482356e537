"""A LoRA projection that computes in the model's precision. The adapter's own weights stay in float32."""

from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from probekit.engine.fast.onednn import OneDnnLinear, linear


class _Adapted(torch.autograd.Function):
    """Both updates are added inside matrix products, which saves PEFT's passes over float32 copies."""

    @staticmethod
    def forward(
        context: Any, flat: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor, b: Tensor, scale: float
    ) -> Tensor:
        context.scale, context.dtype = scale, a.dtype
        a, b = a.to(flat.dtype), b.to(flat.dtype)
        out, low = linear(flat, weight, bias), _scaled_product(flat, a.T, scale)
        context.save_for_backward(flat, weight, a, b, low)
        return out.addmm_(low, b.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, a, b, low = context.saved_tensors
        to_low, to_inputs = _scaled_product(gradient, b, context.scale), None
        if context.needs_input_grad[0]:
            to_inputs = linear(gradient, weight.T).addmm_(to_low, a)
        # A GPU's product can widen its own result. A small model's step is as long as its kernels are many.
        widened = (
            {"out_dtype": context.dtype}
            if low.is_cuda and (low.itemsize, context.dtype) == (2, torch.float32)
            else {}
        )
        to_a, to_b = torch.mm(to_low.T, inputs, **widened), torch.mm(gradient.T, low, **widened)
        return to_inputs, None, None, to_a, to_b, None


def _scaled_product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    return left.new_empty(len(left), right.shape[1]).addmm_(left, right, beta=0, alpha=scale)


class FusedLora(Linear):
    def forward(self: Any, x: Tensor, *_: Any, **__: Any) -> Tensor:
        base = self.base_layer
        a, b, scale = self.lora_A["default"].weight, self.lora_B["default"].weight, self.scaling["default"]
        # Stacked adapters are one adapter of their summed rank.
        for name in self.lora_A.keys() - {"default"}:
            beneath, ratio = self.lora_B[name].weight, self.scaling[name] / scale
            a = torch.cat([a, self.lora_A[name].weight])
            b = torch.cat([b, beneath if ratio == 1 else beneath * ratio], dim=1)
        if torch.is_grad_enabled():
            # Reshaped out here, since some models change the result in place, which a Function's view forbids.
            flat: Tensor = _Adapted.apply(x.flatten(0, -2), base.weight, base.bias, a, b, scale)
            return flat.unflatten(0, x.shape[:-1])
        out: Tensor = base(x)  # Called as a module, for the hooks that add noise to it.
        low = nn.functional.linear(x.flatten(0, -2), a.to(x.dtype))
        out.view(-1, out.shape[-1]).addmm_(low, b.to(x.dtype).T, alpha=scale)
        return out


def fuse_adapter(module: nn.Module) -> None:
    """Fuse each plain LoRA layer. DoRA, dropout and quantised weights keep PEFT's own code."""
    for layer in module.modules():
        if type(layer) is Linear and type(layer.base_layer) in (nn.Linear, OneDnnLinear):
            undropped = all(isinstance(one, nn.Identity) for one in layer.lora_dropout.values())
            unbiased = all(one.bias is None for one in layer.lora_B.values())
            if "default" in layer.lora_A and undropped and unbiased and not layer.lora_variant:
                layer.__class__ = FusedLora
