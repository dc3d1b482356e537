"""Several prompts about each of several texts, with each text encoded once.

A text has one row of the cache. Its prompts lie there as a tree, and a mask shows each token its own path.
Replies are decoded side by side over the same keys, and a later prompt pays only for what is new in it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from probekit.engine.families import attention_windows
from probekit.engine.fast.gqa import grouped_attention
from probekit.engine.generation import Ending, cache_argument, next_tokens
from probekit.engine.network import Network
from probekit.engine.packing import Indices, shared_length
from probekit.engine.render import Tokens
from probekit.engine.scoring import logits_only_at

# Finished rows leave the batch once they are this share of it, since moving the cache takes time too.
_IDLE_SHARE = 0.25
# In one pass. The budget was set before this cache took its memory.
_MAX_TOKENS = 8192


class RowCache(DynamicCache):
    """A buffer of (rows, heads, columns, head width) for each layer. `aim` says where the next pass writes."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.capacity = 0
        """Buffers grow to this many columns when they next run short."""
        self._count, self._buffers = rows, dict[tuple[int, int], Tensor]()
        self.aim(slice(0), 0, 0)

    def aim(self, rows: slice, columns: Tensor | int, width: int) -> None:
        """`columns` is (rows, tokens), or one first column for all. The pass sees the first `width`."""
        self._rows, self._columns, self._width = rows, columns, width

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return self._written((layer, 0), keys), self._written((layer, 1), values)

    def _written(self, name: tuple[int, int], states: Tensor) -> Tensor:
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape[2] < self._width:
            # Zeros, since a masked NaN would still spoil attention. Kernels want aligned rows.
            columns = -(-max(self.capacity, self._width) // 16) * 16
            grown = states.new_zeros(self._count, states.shape[1], columns, states.shape[3])
            if buffer is not None:
                grown[:, :, : buffer.shape[2]] = buffer
            buffer = self._buffers[name] = grown
        seen = buffer[self._rows, :, : self._width]
        if isinstance(self._columns, int):
            seen[:, :, self._columns :] = states
        else:
            seen.scatter_(2, self._columns.to(states.device)[:, None, :, None].expand_as(states), states)
        return seen

    def copy_first_row(self, columns: int) -> None:
        for buffer in self._buffers.values():
            buffer[1:, :, :columns] = buffer[:1, :, :columns]

    def move_rows(self, order: list[int]) -> None:
        """Put the first rows in this order."""
        index = torch.tensor(order)
        for buffer in self._buffers.values():
            buffer[: len(order)] = buffer[index.to(buffer.device)]


@dataclass(frozen=True)
class _Path:
    number: int
    """Its place among the caller's prompts."""
    tokens: Tokens
    columns: Indices
    shared: int
    """How many of its tokens the cache held already."""


@dataclass
class _Row:
    key: Hashable
    positions: list[int] = field(default_factory=list)
    """Of each column in use."""
    paths: list[_Path] = field(default_factory=list)
    fresh: list[_Path] = field(default_factory=list)
    """The paths of the call in hand."""

    def add(self, number: int, tokens: Tokens) -> None:
        # The last token is always run, for its logits.
        overlaps = [path.columns[: shared_length(path.tokens, tokens[:-1])] for path in self.paths]
        held = max(overlaps, key=len, default=np.empty(0, dtype=np.int64))
        new = len(self.positions) + np.arange(len(tokens) - len(held))
        self.positions += range(len(held), len(tokens))
        self.paths.append(_Path(number, tokens, np.concatenate([held, new]), len(held)))
        self.fresh.append(self.paths[-1])

    @property
    def new_tokens(self) -> list[int]:
        return [token for path in self.fresh for token in path.tokens[path.shared :].tolist()]


class Branches:
    """For architectures that can be packed. Prompts with equal keys are about the same text."""

    @torch.no_grad()
    def __init__(self, network: Network, keys: Sequence[Hashable], prompts: Sequence[Tokens]) -> None:
        """Encode what all of `prompts` begin with."""
        self._network, self._windows = network, attention_windows(network.module.config)
        self._rows = [_Row(key) for key in dict.fromkeys(keys)]
        self._keys = frozenset(keys)
        self._cache = RowCache(len(self._rows))
        if common := min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts):
            for row in self._rows:
                row.add(0, prompts[0][:common])
            self._encode(slice(0, 1))
            self._cache.copy_first_row(common)

    def holds(self, key: Hashable, prompt: Tokens) -> bool:
        return key in self._keys

    @torch.no_grad()
    def next_logits(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], spare: int = 0) -> Tensor:
        """(prompts, vocabulary). `spare` columns are kept free for replies."""
        by_key = {row.key: row for row in self._rows}
        for row in self._rows:
            row.fresh = []
        for number, (key, tokens) in enumerate(zip(keys, prompts, strict=True)):
            by_key[key].add(number, tokens)
        self._cache.capacity = max(len(row.positions) for row in self._rows) + spare
        passes = self._passes()
        numbers = [path.number for rows in passes for row in self._rows[rows] for path in row.fresh]
        return torch.cat([self._encode(rows) for rows in passes])[np.argsort(numbers)]

    @torch.no_grad()
    def write(
        self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limits: Sequence[int], ending: Ending
    ) -> list[list[int]]:
        """Continue each prompt greedily. The replies are not kept in the cache."""
        lanes, device = max(map(list(keys).count, self._keys)), self._network.device
        first = next_tokens(self.next_logits(keys, prompts, lanes * max(limits))).tolist()
        replies = [[token] for token in first]
        start, rows = max(len(row.positions) for row in self._rows), self._rows
        seen, positions = self._layout(rows, lanes, start + lanes * max(limits))
        lane = torch.arange(lanes, device=device)
        tokens = _padded([[first[path.number] for path in row.fresh] for row in rows], lanes, device)
        at = _padded([[len(path.tokens) for path in row.fresh] for row in rows], lanes, device)
        live = {n for n, reply in enumerate(replies) if limits[n] > 1 and not ending.is_over(reply)}
        while live:
            idle = [not any(path.number in live for path in row.fresh) for row in rows]
            if sum(idle) >= _IDLE_SHARE * len(rows):
                order = sorted(range(len(rows)), key=idle.__getitem__)
                self._cache.move_rows(order)
                self._rows[: len(rows)] = [rows[place] for place in order]
                keep = order[: idle.count(False)]
                rows = self._rows[: len(keep)]
                seen, positions, tokens, at = seen[keep], positions[keep], tokens[keep], at[keep]
            width = start + lanes
            seen[:, :, start:width], positions[:, start:width] = lane == lane[:, None], at
            self._cache.aim(slice(0, len(rows)), start, width)
            with grouped_attention(self._network.module):
                logits = self._forward(tokens, at, seen[..., :width], positions[:, :width])
            tokens, at, start = next_tokens(logits).to(device), at + 1, width
            for row, written in zip(rows, tokens.tolist(), strict=True):
                for path, token in zip(row.fresh, written, strict=False):
                    if path.number in live:
                        (reply := replies[path.number]).append(token)
                        if len(reply) == limits[path.number] or ending.is_over(reply):
                            live.remove(path.number)
        return replies

    def _passes(self) -> list[slice]:
        """Runs of rows that have something new, each within the budget of one forward pass."""
        passes: list[slice] = []
        widest, most = 0, min(self._network.budget.batch, _MAX_TOKENS)
        for place, row in enumerate(self._rows):
            if width := len(row.new_tokens):
                widest, follows = max(widest, width), passes and passes[-1].stop == place
                if follows and widest * (place + 1 - passes[-1].start) <= most:
                    passes[-1] = slice(passes[-1].start, place + 1)
                else:
                    passes.append(slice(place, place + 1))
                    widest = width
        return passes

    def _encode(self, which: slice) -> Tensor:
        """Run these rows' new tokens. Returns the logits after each fresh path."""
        rows, device = self._rows[which], self._network.device
        new = [row.new_tokens for row in rows]
        count = max(map(len, new))
        # Padding is written past a row's last column, where nothing looks.
        firsts = [len(row.positions) - len(tokens) for row, tokens in zip(rows, new, strict=True)]
        columns = (torch.tensor(firsts)[:, None] + torch.arange(count)).to(device)
        width = max(firsts) + count
        seen, positions = self._layout(rows, max(len(row.fresh) for row in rows), width)
        lanes = [
            [lane for lane, path in enumerate(row.fresh) for _ in range(len(path.tokens) - path.shared)]
            for row in rows
        ]
        visible = seen[torch.arange(len(rows), device=device)[:, None], _padded(lanes, count, device)]
        visible &= torch.arange(width, device=device) <= columns[..., None]
        ends = [
            place * count + path.columns[-1] - firsts[place]
            for place, row in enumerate(rows)
            for path in row.fresh
        ]
        self._cache.aim(which, columns, width)
        with logits_only_at(self._network, np.array(ends)):
            return self._forward(
                _padded(new, count, device), positions.gather(1, columns), visible, positions
            )[0]

    def _layout(self, rows: Sequence[_Row], lanes: int, width: int) -> tuple[Tensor, Tensor]:
        """Which columns lie on each fresh path, as (rows, lanes, width), and each column's position."""
        seen = np.zeros((len(rows), lanes, width), dtype=bool)
        for place, row in enumerate(rows):
            for lane, path in enumerate(row.fresh):
                seen[place, lane, path.columns] = True
        device = self._network.device
        return torch.from_numpy(seen).to(device), _padded([row.positions for row in rows], width, device)

    def _forward(self, tokens: Tensor, at: Tensor, visible: Tensor, positions: Tensor) -> Tensor:
        by_kind = {
            kind: (visible if window is None else visible & (at[..., None] - positions[:, None] < window))[
                :, None
            ]
            for kind, window in self._windows.items()
        }
        inputs: dict[str, Any] = {cache_argument(self._network): self._cache, "use_cache": True}
        mask = self._network.mask(by_kind)
        return self._network.module(input_ids=tokens, position_ids=at, attention_mask=mask, **inputs).logits


def _padded(rows: Sequence[Sequence[int]], width: int, device: torch.device) -> Tensor:
    table = np.zeros((len(rows), width), dtype=np.int64)
    for place, row in enumerate(rows):
        table[place, : len(row)] = row
    return torch.from_numpy(table).to(device)
