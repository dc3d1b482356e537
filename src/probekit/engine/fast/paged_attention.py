# mypy: ignore-errors
# Triton reads a kernel's annotations itself, so its arguments cannot carry types.
"""Flash attention over keys and values that lie anywhere in a pool, for the passes of `kv_cache`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from probekit.engine.fast.attention import NO_WINDOW, block_size, padded_width, product, scored, softmax_start


def paged_attention(
    q: Tensor, keys: Tensor, values: Tensor, slots: Tensor, runs: Tensor, longest: int, heads
):
    """`q` is (tokens, heads, width), and the pools are (slots, key heads, width).

    Each of `runs` is at most `longest` neighbouring tokens of one row: where the row begins in `slots`, the first
    token's position, its place in `q`, and how many they are.
    """
    q = q.contiguous()
    out, (_, count, width) = torch.empty_like(q), q.shape
    group, block = count // keys.shape[1], block_size(width, q.dtype)
    # The heads of a group read the same keys, so one program takes several. A product needs 16 rows.
    together = max(16 // longest, min(triton.next_power_of_2(group), block // longest))
    with torch.cuda.device_of(q):
        _attend[len(runs), keys.shape[1], triton.cdiv(group, together)](
            *(q, keys, values, out, slots, runs, heads.sinks, heads.scale, heads.window or NO_WINDOW),
            *(count, group, width, padded_width(width), block, longest, together, heads.cap),
            num_warps=4,
            num_stages=2,
        )
    return out


# fmt: off
@triton.jit(do_not_specialize=["window"], do_not_specialize_on_alignment=["Slots", "Runs"])
def _attend(
    Q, K, V, Out, Slots, Runs, Sinks, scale, window, HEADS: tl.constexpr, GROUP: tl.constexpr,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, BLOCK: tl.constexpr, TOKENS: tl.constexpr, TOGETHER: tl.constexpr,
    CAP: tl.constexpr,
):
    run, key_head = Runs + 4 * tl.program_id(0), tl.program_id(1)
    row, position, first, count = tl.load(run), tl.load(run + 1), tl.load(run + 2), tl.load(run + 3)
    lines, units = tl.arange(0, TOKENS * TOGETHER), tl.arange(0, PADDED)[None, :]
    token, member = lines // TOGETHER, tl.program_id(2) * TOGETHER + lines % TOGETHER
    head = key_head * GROUP + tl.minimum(member, GROUP - 1)
    at = ((first + token).to(tl.int64) * HEADS + head)[:, None] * WIDTH + units
    inside = ((token < count) & (member < GROUP))[:, None] & (units < WIDTH)
    q = tl.load(Q + at, inside, 0.0)
    peak, total = softmax_start(Sinks, head)
    out = tl.zeros([TOKENS * TOGETHER, PADDED], tl.float32)
    for start in range(tl.maximum(position - window + 1, 0), position + count, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        written = keys < position + count
        slots = tl.load(Slots + row + keys, written, 0).to(tl.int64)
        key_at = (slots * (HEADS // GROUP) + key_head)[:, None] * WIDTH + units
        key_inside = written[:, None] & (units < WIDTH)
        k, v = tl.load(K + key_at, key_inside, 0.0), tl.load(V + key_at, key_inside, 0.0)
        age = (position + token)[:, None] - keys[None, :]
        scores, _ = scored(q, k, scale, CAP)
        scores = tl.where((age >= 0) & (age < window), scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        out = out * kept[:, None] + product(weights.to(v.dtype), v)
        total, peak = total * kept + tl.sum(weights, 1), new_peak
    total = tl.where(token < count, total, 1.0)
    tl.store(Out + at, (out / total[:, None]).to(q.dtype), inside)
# fmt: on
