"""Sharing rows among ranks, each exactly once."""

import gc
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch

from probekit.engine.packing import in_trie_order, shared_length
from probekit.engine.passes import is_out_of_memory
from probekit.engine.render import Tokens
from probekit.progress import Advance
from probekit.storage import ranks
from probekit.storage.keys import digest

Generate = TypeVar("Generate", bound=Callable[..., list[Any]])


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


def among_ranks(generate: Generate) -> Generate:
    """Share `generate`'s prompts among the ranks, and halve a rank's share if it runs out of memory."""

    @wraps(generate)
    def sharing(
        network: Any,
        renderer: Any,
        prompts: Sequence[Tokens],
        max_new_tokens: int,
        one_line: bool = False,
        advance: Advance = lambda _: None,
    ) -> list[Any]:
        step = for_all_ranks(advance)

        def write(rows: list[int]) -> list[Any]:
            try:
                return generate(
                    network, renderer, [prompts[row] for row in rows], max_new_tokens, one_line, step
                )
            except (RuntimeError, MemoryError) as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
            gc.collect()
            torch.cuda.empty_cache()
            return write(rows[: len(rows) // 2]) + write(rows[len(rows) // 2 :])

        about = f"prompts {digest(list(prompts))}" if ranks.count() > 1 else ""
        by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")
        return ranks.shared(np.argsort(by_length).tolist(), write, about)

    return cast(Generate, sharing)
