# mypy: ignore-errors
# Triton reads a kernel's annotations itself, so its arguments cannot carry types.
"""The steps between a block's matrix products, each in one trip through memory and with one rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

GATE_BLOCK = 1024
# One warp holds this many rows of a head's state in its registers.
STATE_ROWS = 16


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`"""
    return _Gated.apply(gate.contiguous(), up.contiguous())


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, gain: Tensor | None, epsilon: float) -> Tensor:
    """Turn (tokens, heads, width) by position, after an RMS norm of each head if there is a frozen `gain`."""
    return _Rotated.apply(heads.contiguous(), cos.contiguous(), sin.contiguous(), gain, epsilon)


def convolved(inputs: Tensor, conv: nn.Conv1d, taps: Tensor) -> Tensor:
    """`silu` of a depthwise convolution over the rows of `inputs` that `taps` names. -1 is zeros. No gradient."""
    (channels, _, width), out = conv.weight.shape, inputs.new_empty(len(taps), inputs.shape[1])
    weight = conv.weight[:, 0].T.contiguous()
    with torch.cuda.device_of(inputs):
        _convolve[len(taps), triton.cdiv(channels, GATE_BLOCK)](
            inputs.contiguous(), weight, conv.bias, taps, out, channels, width, GATE_BLOCK
        )
    return out


def scan(q, k, v, decays, rates, chains: Tensor, states: Tensor, out: Tensor, *, delta: bool) -> None:
    """Linear attention with decay along each chain, into `out` and `states`. No gradient.

    With `delta` it is the gated delta rule (Yang et al., 2024), and without it Mamba-2 (Dao and Gu, 2024).
    `q`, `k` and `v` are (tokens, heads, width), as slices of one tensor. A chain is its first token, its length,
    the state that it starts from and the state that it leaves, of which either may be -1 for none.
    """
    (_, heads, width), key_width = v.shape, k.shape[-1]
    with torch.cuda.device_of(v):
        _scan[len(chains) * heads * triton.cdiv(width, STATE_ROWS),](
            *(q, k, v, decays, rates, chains, states, out, key_width**-0.5, v.stride(0)),
            *(heads, heads // k.shape[1], key_width, triton.next_power_of_2(key_width), width, STATE_ROWS),
            DELTA=delta,
            num_warps=1,
        )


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


@triton.jit
def _convolve(
    Inputs, Weight, Bias, Taps, Out, CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    token, channels = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, total = channels < CHANNELS, tl.zeros([BLOCK], tl.float32)
    if Bias is not None:
        total += _wide(Bias + channels, inside)
    for tap in tl.static_range(WIDTH):
        row = tl.load(Taps + token * WIDTH + tap)
        value = _wide(Inputs + row * CHANNELS + channels, inside & (row >= 0))
        total += value * _wide(Weight + tap * CHANNELS + channels, inside)
    tl.store(Out + token * CHANNELS + channels, total * tl.sigmoid(total), inside)


# fmt: off
@triton.jit(do_not_specialize_on_alignment=["Chains"])
def _scan(
    Q, K, V, Decays, Rates, Chains, States, Out, scale, STRIDE: tl.constexpr, HEADS: tl.constexpr,
    GROUP: tl.constexpr, KEY_WIDTH: tl.constexpr, PADDED: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    DELTA: tl.constexpr,
):
    parts: tl.constexpr = (WIDTH + ROWS - 1) // ROWS
    chain, head = Chains + 4 * (tl.program_id(0) // (parts * HEADS)), tl.program_id(0) // parts % HEADS
    first, count = tl.load(chain).to(tl.int64), tl.load(chain + 1)
    source, target = tl.load(chain + 2).to(tl.int64), tl.load(chain + 3).to(tl.int64)
    rows, units = tl.program_id(0) % parts * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    at, inside = (head * WIDTH + rows) * KEY_WIDTH + units, (rows < WIDTH) & (units < KEY_WIDTH)
    state = tl.load(States + source * (HEADS * WIDTH * KEY_WIDTH) + at, inside & (source >= 0), 0.0)
    for step in range(count):
        token = first + step
        key_at = token * STRIDE + head // GROUP * KEY_WIDTH + units
        q, k = _wide(Q + key_at, units < KEY_WIDTH), _wide(K + key_at, units < KEY_WIDTH)
        v = _wide(V + token * STRIDE + head * WIDTH + rows, rows < WIDTH)
        decay, rate = tl.load(Decays + token * HEADS + head), tl.load(Rates + token * HEADS + head)
        state *= decay
        if DELTA:
            q, k = q * (scale * tl.rsqrt(tl.sum(q * q) + 1e-6)), k * tl.rsqrt(tl.sum(k * k) + 1e-6)
            v -= tl.sum(state * k, 1)[:, None]
        state += v * rate * k
        tl.store(Out + (token * HEADS + head) * WIDTH + rows, tl.sum(state * q, 1)[:, None], rows < WIDTH)
    tl.store(States + target * (HEADS * WIDTH * KEY_WIDTH) + at, state, inside & (target >= 0))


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
