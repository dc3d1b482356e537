"""Keys and values in a pool with a slot for each token, so that rows share prefixes and come and go singly."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probekit.engine.fast.recurrence import NONE, Chains, Lanes, OneStep
from probekit.engine.fast.routing import Heads, masked_attention
from probekit.engine.network import Network
from probekit.engine.packing import Indices, shared_length
from probekit.engine.render import Tokens
from probekit.engine.scoring import logits_only_at

Slots = NDArray[np.int32]

# The budget of a pass was set before the pool took its memory.
MAX_PASS_TOKENS = 8192
RUN_TOKENS = 16
# Without the kernel, keys are gathered about this many at a time: on a CPU they then stay in its cache.
GATHERED = {"cpu": 4096, "cuda": 2**17}


@dataclass(frozen=True, eq=False)
class Row:
    tokens: Tokens
    slots: Slots
    """One for each token, and then those kept for the reply."""
    shared: int
    """How many of the tokens had a slot already."""


class KVCache:
    """A prompt stays after its row is released, for later ones to share, until its slots are needed.

    A recurrent state is kept only for each of `lanes` rows' ends, so such a model's rows share only within a pass.
    """

    def __init__(self, network: Network, size: int, lanes: int) -> None:
        self.network, self.size, self.lanes = network, size, lanes
        self._states = Lanes(lanes + 1)
        self._pass_tokens, self._unencoded = min(network.budget.batch, MAX_PASS_TOKENS), 0
        self._pools: list[tuple[Tensor, Tensor]] = []
        # Slot 0 is never given out. The lanes that pad a step write there.
        self._free = list(range(size, 0, -1))
        self._users = np.zeros(size + 1, dtype=np.int32)
        self._rows: dict[bytes, Row] = {}
        self._sorted: list[bytes] = []
        self._released: list[Row] = []

    def claim(self, prompt: Tokens, spare: int) -> Row | None:
        """Slots for the prompt and `spare` more, or None if there is no room. Rows are encoded in this order."""
        prompt = self.network.marked(prompt.astype(np.int32), len(prompt))
        held = self._longest_prefix(prompt[:-1])  # The last token is always run, for its logits.
        if self.network.recurrent and not 0 < self._unencoded <= self._pass_tokens - len(prompt) + len(held):
            self._rows, self._sorted, self._unencoded, held = {}, [], 0, held[:0]
        self._users[held] += 1
        needed = len(prompt) - len(held) + spare
        while len(self._free) < needed and self._released:
            self._evict(self._released.pop())  # The latest first: its turn has just passed.
        if len(self._free) < needed:
            self._give_up(held)
            return None
        fresh = np.array(self._free[: -needed - 1 : -1], dtype=np.int32)
        del self._free[-needed:]
        self._users[fresh] = 1
        row = Row(prompt, np.concatenate([held, fresh]), len(held))
        self._unencoded += len(prompt) - len(held)
        if (name := prompt.tobytes()) not in self._rows:
            self._rows[name] = row
            insort(self._sorted, name)
        return row

    def release(self, row: Row) -> None:
        self._give_up(row.slots[len(row.tokens) :])
        self._released.append(row)

    def encode(self, rows: Sequence[Row], lanes: Sequence[int] = ()) -> Iterator[tuple[slice, Tensor]]:
        """Run the rows' new tokens. For each pass, yields which rows it took and the logits after each."""
        start = size = self._unencoded = 0
        for place, row in enumerate(rows):
            if size and size + len(row.tokens) - row.shared > self._pass_tokens:
                yield slice(start, place), self._encode(rows[start:place], lanes[start:place])
                start, size = place, 0
            size += len(row.tokens) - row.shared
        if rows:
            yield slice(start, len(rows)), self._encode(rows[start:], lanes[start:])

    @torch.no_grad()
    def next_logits(self, prompts: Sequence[Tokens]) -> Iterator[Tensor]:
        """The logits after each prompt, a pass at a time. No prompt may be longer than the cache."""
        done = 0
        while done < len(prompts):
            rows = []
            for prompt in prompts[done:]:
                if (row := self.claim(prompt, 0)) is None:
                    break
                rows.append(row)
            yield from (logits for _, logits in self.encode(rows))
            for row in rows:
                self.release(row)
            done += len(rows)

    def step(self, tokens: Tensor, positions: Tensor, lanes: Tensor, table: Tensor) -> Tensor:
        """The logits after one more token in each of these lanes. `table` has every lane's slots."""
        slots, offsets = table.flatten(), lanes * table.shape[1]
        places = torch.arange(len(tokens), device=tokens.device)
        runs = torch.stack([offsets, positions, places, torch.ones_like(places)], dim=1).int()
        mixer = _Paged(self, slots, runs, slots[offsets + positions].long(), 1)
        inputs = self.network.mixed_inputs(self.network.as_reply(tokens)[None], positions[None], mixer)
        if self.network.recurrent:
            inputs["recurrence"] = OneStep(self._states, lanes)
        return self.network.module(**inputs).logits[0]

    def pools(self, layer: int, like: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of an attention layer, by its turn in a pass."""
        if layer == len(self._pools):
            shape = self.size + 1, *like.shape[1:]
            self._pools.append((like.new_empty(shape), like.new_empty(shape)))
        return self._pools[layer]

    def _encode(self, rows: Sequence[Row], lanes: Sequence[int]) -> Tensor:
        network, runs, offset, first = self.network, [], 0, 0
        new = [np.arange(row.shared, len(row.tokens)) for row in rows]
        longest = RUN_TOKENS if network.fused else max(map(len, new))
        for row, positions in zip(rows, new, strict=True):
            for start in range(0, len(positions), longest):
                runs.append((offset, row.shared + start, first + start, min(longest, len(positions) - start)))
            offset, first = offset + len(row.tokens), first + len(positions)

        def joined(parts: Sequence[NDArray[np.integer]]) -> Tensor:
            return network.put(torch.from_numpy(np.concatenate(parts)))

        slots = joined([row.slots[: len(row.tokens)] for row in rows])
        written = joined([row.slots[row.shared : len(row.tokens)] for row in rows]).long()
        mixer = _Paged(self, slots, network.put(torch.tensor(runs, dtype=torch.int32)), written, longest)
        tokens = joined([row.tokens[row.shared :] for row in rows]).long()
        inputs = network.mixed_inputs(tokens[None], joined(new)[None], mixer)
        lasts = np.cumsum([len(positions) for positions in new]) - 1
        if network.recurrent:
            chains = inputs["recurrence"] = Chains(self._parents(rows), network.put, lasts.tolist())
            chains.keep_in(self._states, network.put(torch.tensor(lanes)))
        with logits_only_at(network, lasts):
            return network.module(**inputs).logits[0]

    def _parents(self, rows: Sequence[Row]) -> Indices:
        """For each new token of a pass, the place in the pass of the token before it."""
        places = np.full(self.size + 1, NONE)
        written = np.concatenate([row.slots[row.shared : len(row.tokens)] for row in rows])
        places[written] = np.arange(len(written))
        return places[np.concatenate([np.append(0, row.slots)[row.shared : len(row.tokens)] for row in rows])]

    def _longest_prefix(self, tokens: Tokens) -> Slots:
        place = bisect_left(self._sorted, tokens.tobytes())
        neighbours = (self._rows[name] for name in self._sorted[max(0, place - 1) : place + 1])
        prefixes = (row.slots[: shared_length(row.tokens, tokens)] for row in neighbours)
        return max(prefixes, key=len, default=np.empty(0, dtype=np.int32))

    def _evict(self, row: Row) -> None:
        if self._rows.get(name := row.tokens.tobytes()) is row:
            del self._rows[name], self._sorted[bisect_left(self._sorted, name)]
        self._give_up(row.slots[: len(row.tokens)])

    def _give_up(self, slots: Slots) -> None:
        self._users[slots] -= 1
        self._free += slots[self._users[slots] == 0][::-1].tolist()


class _Paged:
    """The mixer of one pass: it writes each token's key and value to its slot, then attends along its row."""

    def __init__(self, cache: KVCache, slots: Tensor, runs: Tensor, written: Tensor, longest: int) -> None:
        """`runs` and `longest` are as `paged_attention` takes them."""
        self._cache, self._slots, self._runs, self._written = cache, slots, runs, written
        self._longest, self._layer = longest, 0
        self._groups: dict[tuple[int | None, torch.device], list[tuple[slice, Tensor, Tensor]]] = {}

    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: Heads) -> Tensor:
        keys, values = self._cache.pools(self._layer, k[0])
        self._layer += 1
        written = self._written.to(q.device)
        keys[written], values[written] = k[0], v[0].to(k.dtype)
        if self._cache.network.fused:
            from probekit.engine.fast.paged_attention import paged_attention  # Needs Triton.

            return paged_attention(q[0], keys, values, self._slots, self._runs, self._longest, heads)[None]
        if (kind := (heads.window, q.device)) not in self._groups:
            self._groups[kind] = list(self._grouped(*kind))
        parts = []
        for here, slots, visible in self._groups[kind]:
            k, v = (pool.index_select(0, slots).unflatten(0, (len(visible), -1)) for pool in (keys, values))
            mixed = masked_attention(q[0, here].unflatten(0, (len(visible), -1)), k, v, visible, heads)
            parts.append(mixed.flatten(0, 1))
        return torch.cat(parts)[None]

    def _grouped(self, window: int | None, device: torch.device) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Runs that attend together: their tokens, the slots that they read, and their mask."""
        runs = self._runs.to(device).long()
        together = max(1, GATHERED[device.type] // (int(runs[:, 1].max()) + 1)) if self._longest == 1 else 1
        for group in runs.split(together):
            offsets, positions, firsts, counts = group.T
            first, count = int(firsts[0]), int(counts[0])
            keys = torch.arange(int(positions.max()) + count, device=device)
            age = (positions[:, None] + torch.arange(count, device=device))[..., None] - keys
            visible = age >= 0 if window is None else (age >= 0) & (age < window)
            # A shorter row repeats its last slot: one that was never written may hold NaN, which no mask hides.
            places = offsets[:, None] + torch.minimum(keys, positions[:, None] + count - 1)
            slots = self._slots.to(device)[places.flatten()]
            yield slice(first, first + count * len(group)), slots, visible[:, None]
