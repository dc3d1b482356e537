"""Running sequences through a network, shared among ranks, in as many passes as its memory allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from probekit import distributed
from probekit.engine.devices import free_unused_memory
from probekit.engine.network import Network
from probekit.engine.packing import Batch, in_trie_order, shared_length
from probekit.engine.render import Tokens
from probekit.errors import ProbekitError
from probekit.progress import Advance, warn

Result = TypeVar("Result")


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU, and inside cuBLAS, it is a plain RuntimeError."""
    signs = ("can't allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(s in str(error) for s in signs)


def in_passes(
    network: Network, sequences: Sequence[Tokens], run: Callable[[Batch], Result], training: bool = False
) -> Iterator[tuple[Batch, Result]]:
    """Cover each sequence once. A pass that runs out of memory is split, so `run` must fail without effect."""
    waiting = network.plan(sequences, training)[::-1]
    while waiting:
        batch = waiting.pop()
        try:
            result = run(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(batch.rows) == 1:
                raise _too_long(batch, training) from error
        else:
            yield batch, result
            continue
        # Only out here has the traceback let go of the failed pass's tensors.
        _shrink(network, batch, training)
        half = len(batch.rows) // 2
        parts = batch.rows[:half], batch.rows[half:], [row for later in waiting for row in later.rows]
        waiting = [
            replace(smaller, rows=[part[row] for row in smaller.rows])
            for part in parts
            for smaller in network.plan([sequences[row] for row in part], training)
        ][::-1]


def _shrink(network: Network, failed: Batch, training: bool) -> None:
    free_unused_memory()
    tokens, budget = max(1, failed.tokens.numel() // 2), network.budget
    if tokens < (budget.for_training if training else budget).batch:
        network.budget = replace(budget, training=tokens) if training else replace(budget, batch=tokens)
        warn(f"Memory ran out, so passes now take at most {tokens:,} tokens.")


def _too_long(batch: Batch, training: bool) -> ProbekitError:
    advice = "Set training.gradient_checkpointing=true" if training else "Spread the model over more devices"
    return ProbekitError(
        f"Memory ran out on a single row of {len(batch.paths[0]):,} tokens. {advice}, or shorten the rows."
    )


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
    count = distributed.count()
    return lambda amount: advance(amount * count)
