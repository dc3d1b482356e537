"""Sharing rows among ranks, each exactly once."""

from collections.abc import Sequence

import numpy as np

from probekit.engine.packing import in_trie_order, shared_length
from probekit.engine.render import Tokens
from probekit.progress import Advance
from probekit.storage import ranks


def shares(sequences: Sequence[Tokens], count: int) -> list[list[int]]:
    """Runs of the trie that are about equally long, so that few shared prefixes are cut. Some may be empty."""
    if count == 1:
        return [list(range(len(sequences)))]
    order = in_trie_order(sequences)
    before = [np.empty(0, np.int32), *(sequences[row] for row in order)]
    costs = np.array(
        [len(sequences[row]) - shared_length(before[n], sequences[row]) for n, row in enumerate(order)]
    )
    owners = (np.cumsum(costs) - costs) * count // (costs.sum() + 1)
    return [[row for row, owner in zip(order, owners, strict=True) if owner == rank] for rank in range(count)]


def for_all_ranks(advance: Advance) -> Advance:
    """The first rank's progress stands for everyone's."""
    count = ranks.count()
    return lambda amount: advance(amount * count)
