"""A LoRA projection that computes in the model's precision. The adapter's own weights stay in float32."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from probekit.engine.adapters import ADAPTER_NAME
from probekit.engine.fast.onednn import OneDnnLinear, linear


class _Adapted(torch.autograd.Function):
    """Both updates are added inside matrix products, which saves PEFT's passes over float32 copies."""

    @staticmethod
    def forward(context: Any, flat: Tensor, own_a: Tensor, _own_b: Tensor, *fixed: Any) -> Tensor:
        """`a` and `b` open with the values of the layer's own factors, which alone get a gradient."""
        weight, bias, a, b, context.scale = fixed
        context.rank, context.dtype = len(own_a), own_a.dtype
        low = _scaled_product(flat, a.T, context.scale)
        context.save_for_backward(flat, weight, a, b, low)
        return _updated(flat, weight, bias, low, b.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, a, b, low = context.saved_tensors
        to_low = _scaled_product(gradient, b, context.scale)
        to_inputs = _updated(gradient, weight.T, None, to_low, a) if context.needs_input_grad[0] else None
        # A GPU's product can widen its own result. A small model's step is as long as its kernels are many.
        widens = low.is_cuda and (low.itemsize, context.dtype) == (2, torch.float32)
        widened = {"out_dtype": context.dtype} if widens else {}
        to_a = torch.mm(to_low[:, : context.rank].T, inputs, **widened)
        if low.is_cpu:  # Twice as fast with the long side last.
            to_b = torch.mm(low[:, : context.rank].T, gradient).T
        else:
            to_b = torch.mm(gradient.T, low[:, : context.rank], **widened)
        return to_inputs, to_a, to_b, *[None] * 5


def _scaled_product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    return left.new_empty(len(left), right.shape[1]).addmm_(left, right, beta=0, alpha=scale)


def _updated(inputs: Tensor, weight: Tensor, bias: Tensor | None, low: Tensor, up: Tensor) -> Tensor:
    """Return the projection of `inputs`, plus `low @ up`."""
    if inputs.is_cuda and bias is None:  # A large product reads what it adds to while it computes.
        return (low @ up).addmm_(inputs, weight.T)
    return linear(inputs, weight, bias).addmm_(low, up)


class FusedLora(Linear):
    joined: tuple[Tensor, Tensor] | None = None
    """Its factors for the pass in hand, if they were made together with the other layers'."""

    def forward(self: Any, x: Tensor, *_: Any, **__: Any) -> Tensor:
        base, scale, flat = self.base_layer, self.scaling[ADAPTER_NAME], x.flatten(0, -2)
        a, b = (factor.to(x.dtype) for factor in self.joined or _joined([self], x.dtype)[0])
        if torch.is_grad_enabled():
            own = self.lora_A[ADAPTER_NAME].weight, self.lora_B[ADAPTER_NAME].weight
            out: Tensor = _Adapted.apply(flat, *own, base.weight, base.bias, a, b, scale)
            # Reshaped out here, since some models change the result in place, which a Function's view forbids.
            return out.unflatten(0, x.shape[:-1])
        out = base(x)  # Called as a module, for the hooks that add noise to it.
        out.view(-1, out.shape[-1]).addmm_(flat @ a.T, b.T, alpha=scale)
        return out


def _layout(layer: Any) -> tuple[tuple[str, int, float], ...]:
    """Each of the layer's adapters, its own first: the name, the rank, and the scale beside its own."""
    names = sorted(layer.lora_A, key=lambda name: name != ADAPTER_NAME)
    return tuple(
        (
            name,
            layer.r[name],
            1 if name == ADAPTER_NAME else layer.scaling[name] / layer.scaling[ADAPTER_NAME],
        )
        for name in names
    )


@torch.no_grad()
def _joined(layers: Sequence[Any], dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    """Return the factors of layers with one layout. Stacked adapters are one adapter of their summed rank."""

    def cat(parts: list[Tensor], dim: int) -> Tensor:
        return torch.cat(parts, dim) if len(parts) > 1 else parts[0].detach()

    downs, ups = [], []
    for name, _, ratio in _layout(layers[0]):
        downs.append(cat([layer.lora_A[name].weight for layer in layers], 1))
        up = cat([layer.lora_B[name].weight for layer in layers], 0)
        ups.append(up if ratio == 1 else up * ratio)
    a, b = cat(downs, 0).to(dtype), cat(ups, 1).to(dtype)
    inputs, outputs = [layer.in_features for layer in layers], [layer.out_features for layer in layers]
    return list(zip(a.split_with_sizes(inputs, 1), b.split_with_sizes(outputs), strict=True))


def join_before_passes(model: Any, layers: Sequence[FusedLora]) -> list[RemovableHandle]:
    """Make all layers' factors as each pass starts, with a dozen kernels in place of four for each layer."""
    dtype, by_layout = model.dtype, defaultdict(list)
    for layer in layers:
        by_layout[_layout(layer)].append(layer)

    def join(*_: Any) -> None:
        for alike in by_layout.values():
            for layer, factors in zip(alike, _joined(alike, dtype), strict=True):
                vars(layer)["joined"] = factors  # A module's own `setattr` is slow.

    def forget(*_: Any) -> None:
        for layer in layers:
            vars(layer).pop("joined", None)

    return [model.register_forward_pre_hook(join), model.register_forward_hook(forget, always_call=True)]


def fuse_adapter(module: nn.Module) -> list[FusedLora]:
    """Fuse each plain LoRA layer, and return them. DoRA, dropout and quantised weights keep PEFT's own code."""
    layers = [layer for layer in module.modules() if isinstance(layer, Linear)]
    for layer in layers:
        if type(layer) is Linear and type(layer.base_layer) in (nn.Linear, OneDnnLinear):
            undropped = all(isinstance(one, nn.Identity) for one in layer.lora_dropout.values())
            unbiased = all(one.bias is None for one in layer.lora_B.values())
            if ADAPTER_NAME in layer.lora_A and undropped and unbiased and not layer.lora_variant:
                layer.__class__ = FusedLora
    return [layer for layer in layers if isinstance(layer, FusedLora)]
