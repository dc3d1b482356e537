"""Laying token sequences out for the model, so that a prefix they share is computed once.

Sorted sequences form a trie, which is written depth first into a row, the *pack*. A token then sees exactly
the earlier tokens whose subtree it lies in. For "a b c", "a b d" and "a e":

    tokens     a b c d e
    positions  0 1 2 2 1
    ends       5 4 3 4 5     (token j is seen by tokens j to ends[j] - 1)

For architectures that cannot take such a mask, a pack is a single chain, and right padding keeps it exact.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probekit.engine.render import Tokens

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Budget:
    pack: int
    """The width a pack aims for. Attention costs its square; each new pack repeats a prefix."""
    batch: int
    """Tokens in one forward pass, padding included."""
    training: int = 2048
    """A backward pass keeps every layer's activations, so it takes fewer tokens than a read."""

    @property
    def for_training(self) -> "Budget":
        return Budget(self.pack, min(self.batch, self.training), self.training)

    @classmethod
    def on(cls, device: torch.device) -> "Budget":
        if device.type == "cpu":
            return cls(pack=384, batch=2048, training=512)
        return cls(pack=512, batch=8192)


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # (packs, width)
    positions: Tensor  # (packs, width)
    ends: Tensor | None  # (packs, width); None where every pack is a chain
    rows: list[int]
    """Which of the caller's sequences are here."""
    paths: list[Indices]
    """For each of those, where its tokens lie in the flattened batch."""
    flat: bool = False
    """One pack that fills the whole pass, for attention that needs no mask."""

    def visible(self, window: int | None, device: torch.device) -> Tensor:
        """(packs, 1, width, width): whether the token of each row attends to the token of each column."""
        assert self.ends is not None
        index = torch.arange(self.tokens.shape[1], device=device)
        seen = (index <= index[:, None]) & (index[:, None] < self.ends.to(device)[:, None, :])
        if window is not None:
            positions = self.positions.to(device)
            seen &= positions[:, :, None] - positions[:, None, :] < window
        return seen[:, None]


@dataclass
class _Pack:
    rows: list[int] = field(default_factory=list)
    paths: list[Indices] = field(default_factory=list)
    size: int = 0

    def add(self, row: int, length: int, shared: int) -> None:
        fresh = np.arange(self.size, self.size + length - shared)
        self.paths.append(np.concatenate([self.paths[-1][:shared], fresh]) if shared else fresh)
        self.rows.append(row)
        self.size += len(fresh)


def plan_batches(sequences: Sequence[Tokens], budget: Budget, branching: bool) -> list[Batch]:
    """Cover every sequence once. The widest batch comes first, so that a lack of memory shows at once."""

    def fits(pack: _Pack, length: int, shared: int) -> bool:
        return _worth_joining(pack.size, length, shared, budget) if branching else shared == pack.size

    packs = sorted(_packs(sequences, fits), key=lambda pack: -pack.size)
    batches, start = [], 0
    while start < len(packs):
        count = max(1, budget.batch // packs[start].size)
        batches.append(_batch(packs[start : start + count], sequences))
        start += count
    return batches


def plan_flat_batches(sequences: Sequence[Tokens], tokens: int) -> list[Batch]:
    """Cover every sequence once, with no padding."""

    def fits(pack: _Pack, length: int, shared: int) -> bool:
        # A row longer than a pass still shares itself with rows that add little, as a question's options do.
        return pack.size + length - shared <= max(tokens, pack.size, shared + tokens // 8)

    return [_batch([pack], sequences, flat=True) for pack in _packs(sequences, fits)]


def plan_full_batches(sequences: Sequence[Tokens], tokens: int) -> list[Batch]:
    """Do as `plan_flat_batches`, but out of order if that takes fewer passes: a replayed pass costs its full width.

    This is first-fit decreasing, which counts on no sharing but that of the prefix which all rows have.
    """
    in_order = plan_flat_batches(sequences, tokens)
    if len(in_order) < 3:
        return in_order
    order = in_trie_order(sequences)
    stem = shared_length(sequences[order[0]], sequences[order[-1]])
    room = np.full(len(in_order) - 1, tokens - stem)
    bins: dict[int, list[int]] = defaultdict(list)
    for row in sorted(order, key=lambda row: -len(sequences[row])):
        fitting = np.flatnonzero(room >= len(sequences[row]) - stem)
        if not len(fitting):
            return in_order
        bins[fitting[0]].append(row)
        room[fitting[0]] -= len(sequences[row]) - stem
    return [
        replace(batch, rows=[rows[row] for row in batch.rows])
        for rows in bins.values()
        for batch in plan_flat_batches([sequences[row] for row in rows], tokens)
    ]


def left_padded(sequences: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The tokens as (rows, width), and which of them are real."""
    width = max(map(len, sequences))
    tokens = np.stack([np.pad(sequence, (width - len(sequence), 0)) for sequence in sequences])
    real = torch.arange(width, 0, -1) <= torch.tensor([len(sequence) for sequence in sequences])[:, None]
    return torch.from_numpy(tokens).long(), real


def distinct_tokens(sequences: Sequence[Tokens]) -> int:
    """How many tokens there are when each shared prefix counts once."""
    ordered = [sequences[row] for row in in_trie_order(sequences)]
    return sum(map(len, ordered)) - sum(map(shared_length, ordered, ordered[1:]))


def in_trie_order(sequences: Sequence[Tokens]) -> list[int]:
    return sorted(range(len(sequences)), key=lambda row: sequences[row].tobytes())


def _packs(sequences: Sequence[Tokens], fits: Callable[[_Pack, int, int], bool]) -> list[_Pack]:
    packs: list[_Pack] = []
    previous = np.empty(0, dtype=np.int32)
    for row in in_trie_order(sequences):
        tokens = sequences[row]
        shared = shared_length(previous, tokens)
        if not (packs and fits(packs[-1], len(tokens), shared)):
            packs.append(_Pack())
            shared = 0
        packs[-1].add(row, len(tokens), shared)
        previous = tokens
    return packs


def _worth_joining(size: int, length: int, shared: int, budget: Budget) -> bool:
    joined = size + length - shared
    if joined <= max(budget.pack, size):
        return True
    # Past its aim a pack grows on while a new one would repeat much, as between one question's options.
    return shared * 8 > size and joined <= max(8 * budget.pack, 2 * length)


def shared_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    at = int(differs.argmax()) if length else 0
    return at if length and differs[at] else length


def _batch(packs: list[_Pack], sequences: Sequence[Tokens], flat: bool = False) -> Batch:
    width = packs[0].size
    tokens, positions = np.zeros((2, len(packs), width), dtype=np.int64)
    ends = np.tile(np.arange(1, width + 1), (len(packs), 1))  # Padding sees only itself.
    rows, paths, branches = [], [], False
    for number, pack in enumerate(packs):
        for row, path in zip(pack.rows, pack.paths, strict=True):
            tokens[number, path] = sequences[row]
            positions[number, path] = np.arange(len(path))
            ends[number, path] = path[-1] + 1  # In the trie's order, no later row ends sooner.
            rows.append(row)
            paths.append(path + number * width)
        branches |= len(pack.paths[-1]) < pack.size
    return Batch(
        torch.from_numpy(tokens),
        torch.from_numpy(positions),
        torch.from_numpy(ends) if branches or flat else None,
        rows,
        paths,
        flat,
    )
