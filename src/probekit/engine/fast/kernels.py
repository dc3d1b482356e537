# mypy: ignore-errors
# Triton reads a kernel's annotations itself, so its arguments cannot carry types.
"""The steps between a block's matrix products, each in one trip through memory and with one rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

GATE_BLOCK = 1024


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`"""
    return _Gated.apply(gate.contiguous(), up.contiguous())


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, gain: Tensor | None, epsilon: float) -> Tensor:
    """Turn (tokens, heads, width) by position, after an RMS norm of each head if there is a frozen `gain`."""
    return _Rotated.apply(heads.contiguous(), cos.contiguous(), sin.contiguous(), gain, epsilon)


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, up):
        context.save_for_backward(gate, up)
        out, size = torch.empty_like(gate), gate.numel()
        with torch.cuda.device_of(gate):
            _gate[(triton.cdiv(size, GATE_BLOCK),)](gate, up, out, size, GATE_BLOCK)
        return out

    @staticmethod
    def backward(context, gradient):
        gate, up = context.saved_tensors
        to_gate, to_up, size = torch.empty_like(gate), torch.empty_like(up), gate.numel()
        _gate_backward[(triton.cdiv(size, GATE_BLOCK),)](
            gate, up, gradient.contiguous(), to_gate, to_up, size, GATE_BLOCK
        )
        return to_gate, to_up


class _Rotated(torch.autograd.Function):
    @staticmethod
    def forward(context, heads, cos, sin, gain, epsilon):
        context.save_for_backward(None if gain is None else heads, cos, sin, gain)
        context.epsilon = epsilon
        return _launch_rotation(heads, None, cos, sin, gain, epsilon, backward=False)

    @staticmethod
    def backward(context, gradient):
        to_heads = _launch_rotation(gradient.contiguous(), *context.saved_tensors, context.epsilon, True)
        return to_heads, None, None, None, None


def _launch_rotation(given, heads, cos, sin, gain, epsilon, backward):
    size, count, width = given.shape
    out, shape = torch.empty_like(given), (count, width // 2)
    with torch.cuda.device_of(given):
        _rotate[(size,)](
            given, heads, cos, sin, gain, out, epsilon, *shape, *map(triton.next_power_of_2, shape), backward
        )
    return out


@triton.jit
def _gate(Gate, Up, Out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    gate, up = _wide(Gate + at, inside), _wide(Up + at, inside)
    tl.store(Out + at, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def _gate_backward(Gate, Up, Gradient, ToGate, ToUp, size, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    gate, up, gradient = _wide(Gate + at, inside), _wide(Up + at, inside), _wide(Gradient + at, inside)
    sigmoid = tl.sigmoid(gate)
    tl.store(ToGate + at, gradient * up * sigmoid * (1 + gate * (1 - sigmoid)), inside)
    tl.store(ToUp + at, gradient * gate * sigmoid, inside)


@triton.jit
def _wide(pointers, inside):
    return tl.load(pointers, inside, 0.0).to(tl.float32)


@triton.jit
def _normed(first, second, epsilon, HALF: tl.constexpr):
    shrink = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * HALF) + epsilon)[:, None]
    return first * shrink, second * shrink, shrink


# fmt: off
@triton.jit
def _rotate(
    Given, Heads, Cos, Sin, Gain, Out, epsilon, COUNT: tl.constexpr, HALF: tl.constexpr,
    PADDED_COUNT: tl.constexpr, PADDED_HALF: tl.constexpr, BACKWARD: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    head, units = tl.arange(0, PADDED_COUNT)[:, None], tl.arange(0, PADDED_HALF)[None, :]
    at, inside = (token * COUNT + head) * (2 * HALF) + units, (head < COUNT) & (units < HALF)
    first, second = _wide(Given + at, inside), _wide(Given + at + HALF, inside)
    angle = token * (2 * HALF) + units
    cos, sin = _wide(Cos + angle, units < HALF), _wide(Sin + angle, units < HALF)
    if Gain is not None:
        first_gain, second_gain = _wide(Gain + units, units < HALF), _wide(Gain + units + HALF, units < HALF)
    if BACKWARD:
        first, second = first * cos + second * sin, second * cos - first * sin
        if Gain is not None:
            first, second = first * first_gain, second * second_gain
            x, y, shrink = _normed(_wide(Heads + at, inside), _wide(Heads + at + HALF, inside), epsilon, HALF)
            along = tl.sum(first * x + second * y, 1)[:, None] / (2 * HALF)
            first, second = (first - x * along) * shrink, (second - y * along) * shrink
    else:
        if Gain is not None:
            x, y, shrink = _normed(first, second, epsilon, HALF)
            first, second = x * first_gain, y * second_gain
        first, second = first * cos - second * sin, second * cos + first * sin
    tl.store(Out + at, first, inside)
    tl.store(Out + at + HALF, second, inside)
# fmt: on
