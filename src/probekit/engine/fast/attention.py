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
    def of(cls, ends: Tensor, positions: Tensor, head_width: int, dtype: torch.dtype) -> "Tree":
        # Float32 products are unrolled by the compiler, which takes long over large blocks.
        shrink = 4 if dtype == torch.float32 else 1
        block = max(16, min(64, TILE_ELEMENTS // _padded(head_width)) // shrink)
        reach = torch.nn.functional.pad(ends, (0, -len(ends) % block)).view(-1, block).amax(dim=1)
        starts = torch.arange(len(reach), device=ends.device) * block
        sees = (starts <= starts[:, None]) & (reach > starts[:, None])
        seen = (~sees).int().argsort(dim=1, stable=True)
        return cls(ends.int(), positions.int(), block, reach.int(), seen.int(), sees.sum(dim=1).int())


def tree_attention(q: Tensor, k: Tensor, v: Tensor, tree: Tree, scale: float, window: int | None) -> Tensor:
    """Each tensor is (tokens, heads, head width). Keys and values may have fewer heads than queries."""
    return _TreeAttention.apply(q.contiguous(), k.contiguous(), v.contiguous(), tree, scale, window)


def _padded(width: int) -> int:
    return max(16, triton.next_power_of_2(width))


class _TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, tree, scale, window):
        size, heads, width = q.shape
        blocks = len(tree.counts)
        shared = (tree.ends, tree.positions, size, blocks, scale, window or NO_WINDOW)
        shape = {
            "HEADS": heads,
            "GROUP": heads // k.shape[1],
            "WIDTH": width,
            "PADDED": _padded(width),
            "BLOCK": tree.block,
            "WINDOWED": window is not None,
            "num_warps": 4,
            "num_stages": 2,
        }
        out, totals = torch.empty_like(q), q.new_empty(heads, size, dtype=torch.float32)
        with torch.cuda.device_of(q):
            _forward[blocks, heads](q, k, v, out, totals, tree.seen, tree.counts, *shared, **shape)
        context.save_for_backward(q, k, v, out, totals)
        context.launch = tree, shared, shape
        return out

    @staticmethod
    def backward(context, gradient):
        q, k, v, out, totals = context.saved_tensors
        tree, shared, shape = context.launch
        dq, dk, dv, shifts = map(torch.empty_like, (q, k, v, totals))
        given, blocks = (q, k, v, gradient.contiguous(), totals, shifts), len(tree.counts)
        _to_queries[blocks, q.shape[1]](*given, out, dq, tree.seen, tree.counts, *shared, **shape)
        _to_keys[blocks, k.shape[1]](*given, dk, dv, tree.reach, *shared, **shape)
        return dq, dk, dv, None, None, None


@triton.jit
def _place(tokens, head, size, HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    units = tl.arange(0, PADDED)[None, :]
    inside = tokens[:, None] < size
    if WIDTH < PADDED:
        inside = inside & (units < WIDTH)
    return (tokens[:, None].to(tl.int64) * HEADS + head) * WIDTH + units, inside


@triton.jit
def _product(left, right):
    return tl.dot(left, right, input_precision="ieee")  # Triton would round float32 operands to 10 bits.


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
    Q, K, V, Out, Totals, Seen, Counts, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr,
):
    block, head = tl.program_id(0), tl.program_id(1)
    queries = block * BLOCK + tl.arange(0, BLOCK)
    at, inside = _place(queries, head, size, HEADS, WIDTH, PADDED)
    q = tl.load(Q + at, inside, 0.0)
    peak = tl.full([BLOCK], -1e30, tl.float32)  # Finite, since a query may see nothing in a block.
    total = tl.zeros([BLOCK], tl.float32)
    out = tl.zeros([BLOCK, PADDED], tl.float32)
    for number in range(tl.load(Counts + block)):
        keys = tl.load(Seen + block * blocks + number) * BLOCK + tl.arange(0, BLOCK)
        key_at, key_inside = _place(keys, head // GROUP, size, HEADS // GROUP, WIDTH, PADDED)
        k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
        scores = _product(q, tl.trans(k)) * (scale * LOG2_E)
        scores = _masked(scores, queries[:, None], keys[None, :], Ends, Positions, size, window, WINDOWED)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        out = out * kept[:, None] + _product(weights.to(v.dtype), v)
        total, peak = total * kept + tl.sum(weights, 1), new_peak
    total = tl.where(queries < size, total, 1.0)
    tl.store(Out + at, (out / total[:, None]).to(q.dtype), inside)
    tl.store(Totals + head * size + queries, peak + tl.log2(total), queries < size)


@_kernel
def _to_queries(
    Q, K, V, Gradient, Totals, Shifts, Out, DQ, Seen, Counts, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr,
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
        scores = _product(q, tl.trans(k)) * (scale * LOG2_E)
        scores = _masked(scores, queries[:, None], keys[None, :], Ends, Positions, size, window, WINDOWED)
        slopes = tl.exp2(scores - total[:, None]) * (_product(gradient, tl.trans(v)) - shift[:, None])
        dq += _product(slopes.to(k.dtype), k)
    tl.store(DQ + at, (dq * scale).to(q.dtype), inside)


@_kernel
def _to_keys(
    Q, K, V, Gradient, Totals, Shifts, DK, DV, Reach, Ends, Positions, size, blocks, scale, window,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK: tl.constexpr, WINDOWED: tl.constexpr,
):
    block, key_head = tl.program_id(0), tl.program_id(1)
    keys = block * BLOCK + tl.arange(0, BLOCK)
    key_at, key_inside = _place(keys, key_head, size, HEADS // GROUP, WIDTH, PADDED)
    k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
    dk, dv = tl.zeros([BLOCK, PADDED], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    for number in range((tl.cdiv(tl.load(Reach + block), BLOCK) - block) * GROUP):
        head = key_head * GROUP + number % GROUP
        queries = (block + number // GROUP) * BLOCK + tl.arange(0, BLOCK)
        at, inside = _place(queries, head, size, HEADS, WIDTH, PADDED)
        q, gradient = tl.load(Q + at, inside, 0.0), tl.load(Gradient + at, inside, 0.0)
        total = tl.load(Totals + head * size + queries, queries < size, 0.0)
        shift = tl.load(Shifts + head * size + queries, queries < size, 0.0)
        scores = _product(k, tl.trans(q)) * (scale * LOG2_E)
        scores = _masked(scores, queries[None, :], keys[:, None], Ends, Positions, size, window, WINDOWED)
        weights = tl.exp2(scores - total[None, :])
        dv += _product(weights.to(q.dtype), gradient)
        dk += _product((weights * (_product(v, tl.trans(gradient)) - shift[None, :])).to(q.dtype), q)
    tl.store(DK + key_at, (dk * scale).to(k.dtype), key_inside)
    tl.store(DV + key_at, dv.to(v.dtype), key_inside)
# fmt: on
