"""The engine's second operation: greedy generation, with the prompts' shared prefixes computed once."""

from collections.abc import Sequence

import numpy as np

from probekit.engine.budgets import cache_bytes
from probekit.engine.decoding import decode
from probekit.engine.devices import allowed_bytes, free_unused_memory
from probekit.engine.endings import Ending, Generated
from probekit.engine.network import Network
from probekit.engine.passes import is_out_of_memory
from probekit.engine.render import Renderer, Tokens
from probekit.engine.sharing import for_all_ranks
from probekit.progress import Advance, warn
from probekit.storage import ranks
from probekit.storage.keys import digest

CPU_CACHE_BYTES = 2**28
MOST_ROWS = 512


def generate(
    network: Network,
    renderer: Renderer,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    one_line: bool = False,
    advance: Advance = lambda _: None,
) -> list[Generated]:
    """Continue each prompt until it ends its turn or, with `one_line`, its first line."""
    ending = Ending(renderer, network.module.generation_config.eos_token_id, one_line)
    step = for_all_ranks(advance)
    by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")
    return ranks.shared(
        np.argsort(by_length).tolist(),
        lambda rows: _in_batches(network, [prompts[row] for row in rows], max_new_tokens, ending, step),
        f"prompts {digest(list(prompts))}" if ranks.count() > 1 else "",
    )


def _in_batches(
    network: Network, prompts: Sequence[Tokens], limit: int, ending: Ending, advance: Advance
) -> list[Generated]:
    order, most = sorted(range(len(prompts)), key=lambda row: -len(prompts[row])), len(prompts)
    results: dict[int, Generated] = {}
    while (start := len(results)) < len(order):
        rows = order[start : start + min(most, _rows_that_fit(network, len(prompts[order[start]]) + limit))]
        try:
            replies = decode(network, [prompts[row] for row in rows], limit, ending.is_over)
        except (RuntimeError, MemoryError) as error:
            if len(rows) == 1 or not is_out_of_memory(error):
                raise
        else:
            results.update(zip(rows, map(ending.result, replies), strict=True))
            advance(len(rows))
            continue
        free_unused_memory()
        most = len(rows) // 2
        warn(f"Memory ran out, so at most {most} replies are now written at once.")
    return [results[row] for row in range(len(prompts))]


def _rows_that_fit(network: Network, length: int) -> int:
    room = allowed_bytes(network.device) // 10 if network.device.type == "cuda" else CPU_CACHE_BYTES
    most = MOST_ROWS if network.can_pack else 4 * network.budget.batch // length
    return max(1, min(most, room // cache_bytes(network.module.config, network.module.dtype, length)))
