# mypy: ignore-errors
# Triton reads a kernel's annotations itself, so its arguments cannot carry types.
"""Flash attention (Dao, 2023) over a trie that is laid out in one row, as in `engine.packing`.

The mask is never built: query i sees key j if j <= i < ends[j], and blocks that hold no such pair are skipped.
So a pass needs no padding, and its cost follows the length of the rows rather than that of the pack.
PyTorch's flex_attention can do the same, but only under torch.compile.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from probekit.engine.fast.routing import Heads

LOG2_E = tl.constexpr(1.4426950408889634)
NO_WINDOW = 2**30
# Lets every kernel fit the shared memory of the smallest GPU that is supported.
TILE_ELEMENTS = 2**13

_kernel = triton.jit(do_not_specialize=["size", "blocks", "window"])


@dataclass(frozen=True)
class Tree:
    ends: Tensor  # (tokens,)
    positions: Tensor  # (tokens,)
    block: int
    reach: Tensor
    """For each block of keys, the end of the queries that see any of it."""
    seen: Tensor
    """(blocks, blocks): for each block of queries, the blocks of keys that it sees come first."""
    counts: Tensor
    """How many those are."""

    @classmethod
    def of(cls, ends: Tensor, positions: Tensor, block: int) -> "Tree":
        reach = torch.nn.functional.pad(ends, (0, -len(ends) % block)).view(-1, block).amax(dim=1)
        starts = torch.arange(len(reach), device=ends.device) * block
        sees = (starts <= starts[:, None]) & (reach > starts[:, None])
        seen = (~sees).int().argsort(dim=1, stable=True)
        return cls(ends.int(), positions.int(), block, reach.int(), seen.int(), sees.sum(dim=1).int())


class Flat:
    """The mixer of a pass that is one pack. `ends` and `positions` are (tokens,)."""

    def __init__(self, ends: Tensor, positions: Tensor) -> None:
        self.ends, self.positions, self._trees = ends, positions, {}

    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: Heads) -> Tensor:
        if (block := block_size(q.shape[-1], v.dtype)) not in self._trees:
            self._trees[block] = Tree.of(self.ends, self.positions, block)
        # Under autocast, a norm may have left queries and keys in float32.
        q, k, v = (part.squeeze(0).to(v.dtype).contiguous() for part in (q, k, v))
        return _TreeAttention.apply(q, k, v, self._trees[block], heads)[None]


def block_size(head_width: int, dtype: torch.dtype) -> int:
    # Float32 products are unrolled by the compiler, which takes long over large blocks.
    shrink = 4 if dtype == torch.float32 else 1
    return max(16, min(64, TILE_ELEMENTS // padded_width(head_width)) // shrink)


def padded_width(width: int) -> int:
    return max(16, triton.next_power_of_2(width))


class _TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, tree, layer):
        (size, heads, width), scale, window = q.shape, layer.scale, layer.window
        blocks = len(tree.counts)
        shared = (tree.ends, tree.positions, size, blocks, scale, window or NO_WINDOW)
        shape = {
            "HEADS": heads,
            "GROUP": heads // k.shape[1],
            "WIDTH": width,
            "PADDED": padded_width(width),
            "BLOCK": tree.block,
            "WINDOWED": window is not None,
            "CAP": layer.cap,
            "num_warps": 4,
            "num_stages": 2,
        }
        out, totals = torch.empty_like(q), q.new_empty(heads, size, dtype=torch.float32)
        # Heads that share keys run side by side. A block's loop is short, and gains nothing by loading ahead.
        launch, options = _forward[heads, blocks], shape | {"num_stages": 1}
        with torch.cuda.device_of(q):
            launch(q, k, v, layer.sinks, out, totals, tree.seen, tree.counts, *shared, **options)
        context.save_for_backward(q, k, v, out, totals)
        context.launch = tree, shared, shape
        return out

    @staticmethod
    def backward(context, gradient):
        q, k, v, out, totals = context.saved_tensors
        tree, shared, shape = context.launch
        dq, shifts, by_head = torch.empty_like(q), torch.empty_like(totals), q.new_empty(2, *q.shape)
        given, grid = (q, k, v, gradient.contiguous(), totals, shifts), (len(tree.counts), q.shape[1])
        _to_queries[grid](*given, out, dq, tree.seen, tree.counts, *shared, **shape)
        # A program for each head of a group: every query sees a shared prefix, so its keys take longest by far.
        _to_keys[grid](*given, *by_head, tree.reach, *shared, **shape)
        dk, dv = by_head.unflatten(2, (k.shape[1], -1)).sum(dim=3)
        return dq, dk, dv, None, None


@triton.jit
def _place(tokens, head, size, HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    units = tl.arange(0, PADDED)[None, :]
    inside = tokens[:, None] < size
    if WIDTH < PADDED:
        inside = inside & (units < WIDTH)
    return (tokens[:, None].to(tl.int64) * HEADS + head) * WIDTH + units, inside


@triton.jit
def product(left, right):
    return tl.dot(left, right, input_precision="ieee")  # Triton would round float32 operands to 10 bits.


@triton.jit
def scored(left, right, scale, CAP: tl.constexpr):
    """Scores as powers of two, and the slope of the cap at each."""
    scores, slope = product(left, tl.trans(right)), 1.0
    if CAP is not None:
        tanh = 2 * tl.sigmoid(scores * (2 * scale / CAP)) - 1
        scores, slope = tanh * (CAP * LOG2_E), 1 - tanh * tanh
    else:
        scores *= scale * LOG2_E
    return scores, slope


@triton.jit
def softmax_start(Sinks, heads):
    """The running peak and total before any key. The peak is finite, since a query may see nothing in a block."""
    peak, total = tl.full(heads.shape, -1e30, tl.float32), tl.zeros(heads.shape, tl.float32)
    if Sinks is not None:
        peak, total = tl.load(Sinks + heads).to(tl.float32) * LOG2_E, total + 1
    return peak, total


@triton.jit
def _masked(scores, queries, keys, Ends, Positions, size, window, WINDOWED: tl.constexpr):
    """`queries` and `keys` are a column and a row of indices, either way round."""
    visible = (keys <= queries) & (queries < tl.load(Ends + keys, keys < size, 0))
    if WINDOWED:
        age = tl.load(Positions + queries, queries < size, 0) - tl.load(Positions + keys, keys < size, 0)
        visible = visible & (age < window)
    return tl.where(visible, scores, -float("inf"))


# fmt: off
@_kernel
def _forward(
    Q, K, V, Sinks, Out, Totals, Seen, Counts, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr, CAP: tl.constexpr,
):
    head, block = tl.program_id(0), tl.program_id(1)
    queries = block * BLOCK + tl.arange(0, BLOCK)
    at, inside = _place(queries, head, size, HEADS, WIDTH, PADDED)
    q = tl.load(Q + at, inside, 0.0)
    peak, total = softmax_start(Sinks, head + tl.zeros([BLOCK], tl.int32))
    out = tl.zeros([BLOCK, PADDED], tl.float32)
    for number in range(tl.load(Counts + block)):
        keys = tl.load(Seen + block * blocks + number) * BLOCK + tl.arange(0, BLOCK)
        key_at, key_inside = _place(keys, head // GROUP, size, HEADS // GROUP, WIDTH, PADDED)
        k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
        scores, _ = scored(q, k, scale, CAP)
        scores = _masked(scores, queries[:, None], keys[None, :], Ends, Positions, size, window, WINDOWED)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        out = out * kept[:, None] + product(weights.to(v.dtype), v)
        total, peak = total * kept + tl.sum(weights, 1), new_peak
    total = tl.where(queries < size, total, 1.0)
    tl.store(Out + at, (out / total[:, None]).to(q.dtype), inside)
    tl.store(Totals + head * size + queries, peak + tl.log2(total), queries < size)


@_kernel
def _to_queries(
    Q, K, V, Gradient, Totals, Shifts, Out, DQ, Seen, Counts, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr, CAP: tl.constexpr,
):
    block, head = tl.program_id(0), tl.program_id(1)
    queries = block * BLOCK + tl.arange(0, BLOCK)
    at, inside = _place(queries, head, size, HEADS, WIDTH, PADDED)
    q, gradient = tl.load(Q + at, inside, 0.0), tl.load(Gradient + at, inside, 0.0)
    total = tl.load(Totals + head * size + queries, queries < size, 0.0)
    shift = tl.sum(gradient.to(tl.float32) * tl.load(Out + at, inside, 0.0).to(tl.float32), 1)
    tl.store(Shifts + head * size + queries, shift, queries < size)
    dq = tl.zeros([BLOCK, PADDED], tl.float32)
    for number in range(tl.load(Counts + block)):
        keys = tl.load(Seen + block * blocks + number) * BLOCK + tl.arange(0, BLOCK)
        key_at, key_inside = _place(keys, head // GROUP, size, HEADS // GROUP, WIDTH, PADDED)
        k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
        scores, slope = scored(q, k, scale, CAP)
        scores = _masked(scores, queries[:, None], keys[None, :], Ends, Positions, size, window, WINDOWED)
        slopes = tl.exp2(scores - total[:, None]) * (product(gradient, tl.trans(v)) - shift[:, None])
        dq += product((slopes * slope).to(k.dtype), k)
    tl.store(DQ + at, (dq * scale).to(q.dtype), inside)


@_kernel
def _to_keys(
    Q, K, V, Gradient, Totals, Shifts, DK, DV, Reach, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr, CAP: tl.constexpr,
):
    # The first blocks are the slowest, so all of their heads start first.
    program = tl.program_id(1) * blocks + tl.program_id(0)
    block, head = program // HEADS, program % HEADS
    keys = block * BLOCK + tl.arange(0, BLOCK)
    key_at, key_inside = _place(keys, head // GROUP, size, HEADS // GROUP, WIDTH, PADDED)
    k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
    dk, dv = tl.zeros([BLOCK, PADDED], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    for number in range(block, tl.cdiv(tl.load(Reach + block), BLOCK)):
        queries = number * BLOCK + tl.arange(0, BLOCK)
        at, inside = _place(queries, head, size, HEADS, WIDTH, PADDED)
        q, gradient = tl.load(Q + at, inside, 0.0), tl.load(Gradient + at, inside, 0.0)
        total = tl.load(Totals + head * size + queries, queries < size, 0.0)
        shift = tl.load(Shifts + head * size + queries, queries < size, 0.0)
        scores, slope = scored(k, q, scale, CAP)
        scores = _masked(scores, queries[None, :], keys[:, None], Ends, Positions, size, window, WINDOWED)
        weights = tl.exp2(scores - total[None, :])
        dv += product(weights.to(q.dtype), gradient)
        dk += product((weights * slope * (product(v, tl.trans(gradient)) - shift[None, :])).to(q.dtype), q)
    own_at, _ = _place(keys, head, size, HEADS, WIDTH, PADDED)
    tl.store(DK + own_at, (dk * scale).to(k.dtype), key_inside)
    tl.store(DV + own_at, dv.to(v.dtype), key_inside)
# fmt: on
