"""The engine's second operation: generation, with the prompts' shared prefixes computed once."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList

from probekit import distributed
from probekit.engine.budgets import cache_bytes, state_bytes
from probekit.engine.devices import free_bytes, free_unused_memory
from probekit.engine.fast.decoding import MAX_LANES, Decoder, Request, choose
from probekit.engine.fast.kv_cache import KVCache
from probekit.engine.network import Network
from probekit.engine.packing import distinct_tokens, left_padded
from probekit.engine.passes import for_all_ranks, is_out_of_memory
from probekit.engine.render import Renderer, Tokens
from probekit.errors import ProbekitError
from probekit.progress import Advance, warn
from probekit.storage.keys import digest

CPU_CACHE_BYTES = 2**28
SHARE_FOR_THE_CACHE = 0.6


@dataclass(frozen=True)
class Generated:
    text: str
    finished: bool
    """False where the reply ran out of tokens."""


@dataclass(frozen=True)
class Sampling:
    """Draws each token from the model's whole distribution, in place of taking the likeliest.

    For several samples of a prompt, repeat it. A sample depends on the seed, the prompt and which repeat of it
    this is, and not on the other prompts, the batches or the ranks.
    """

    temperature: float
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.temperature < float("inf"):
            raise ProbekitError(f"The temperature is {self.temperature}, and must be a number above 0.")

    def draws(self, prompts: Sequence[Tokens], count: int) -> NDArray[np.float32]:
        """(prompts, count): a uniform number for each token of each reply."""
        repeats, draws = Counter[str](), np.empty((len(prompts), count), dtype=np.float32)
        for row, prompt in enumerate(prompts):
            repeats[name := digest(prompt)] += 1
            stream = np.random.default_rng(list(digest(self.seed, name, repeats[name]).encode()))
            draws[row] = stream.random(count, dtype=np.float32)
        return draws


class Ending:
    def __init__(self, renderer: Renderer, declared_eos: int | list[int] | None, one_line: bool) -> None:
        declared = declared_eos if isinstance(declared_eos, list) else [declared_eos]
        ends = (renderer.end_of_turn, renderer.tokenizer.eos_token_id, *declared)
        self.stops: set[int] = {token for token in ends if token is not None}
        self.one_line, self._renderer = one_line, renderer
        self._breaks_line = cache(lambda token: "\n" in renderer.decode([token]))

    def is_over(self, reply: list[int]) -> bool:
        if reply[-1] in self.stops:
            return True
        return (
            self.one_line and self._breaks_line(reply[-1]) and "\n" in self._renderer.decode(reply).lstrip()
        )

    def result(self, reply: list[int]) -> Generated:
        text = self._renderer.decode(reply[:-1] if reply[-1] in self.stops else reply).strip()
        return Generated(text.partition("\n")[0].strip() if self.one_line else text, self.is_over(reply))


def generate(
    network: Network,
    renderer: Renderer,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    one_line: bool = False,
    advance: Advance = lambda _: None,
    sampling: Sampling | None = None,
) -> list[Generated]:
    """Continue each prompt until it ends its turn or, with `one_line`, its first line. Greedy by default."""
    ending = Ending(renderer, network.module.generation_config.eos_token_id, one_line)
    draws = sampling.draws(prompts, max_new_tokens) if sampling else [None] * len(prompts)

    def work(rows: list[int]) -> list[Generated]:
        requests = [Request(prompts[row], max_new_tokens, draws[row]) for row in rows]
        fill_replies(
            network, requests, ending, sampling.temperature if sampling else 0, for_all_ranks(advance)
        )
        return [ending.result(request.reply) for request in requests]

    by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")
    name = f"prompts {digest(list(prompts))}" if distributed.count() > 1 else ""
    return distributed.shared(np.argsort(by_length).tolist(), work, name)


def fill_replies(
    network: Network,
    requests: Sequence[Request],
    ending: Ending,
    temperature: float = 0,
    advance: Advance = lambda _: None,
) -> None:
    """Fill in each request's reply. If memory runs out, those that are left start again, fewer at a time."""
    left, lanes = dict.fromkeys(requests), lanes_that_fit(network)
    while left:
        lanes = min(lanes, len(left))
        write = _continuously if network.can_pack else _in_padded_batches
        try:
            for ended in write(network, list(left), lanes, ending, temperature):
                for request in ended:
                    del left[request]
                advance(len(ended))
            return
        except (RuntimeError, MemoryError) as error:
            if lanes == 1 or not is_out_of_memory(error):
                raise
        for request in left:
            request.reply.clear()
        free_unused_memory()
        lanes //= 2
        warn(f"Memory ran out, so at most {lanes} replies are now written at once.")


def tokens_that_fit(network: Network, cpu_bytes: int = CPU_CACHE_BYTES) -> int:
    """How many tokens' keys and values to hold."""
    return _room(network, cpu_bytes) // cache_bytes(network.module.config, network.module.dtype, 1)


def lanes_that_fit(network: Network) -> int:
    """How many replies to write at once. Recurrent layers hold no keys, so their states take half of the room."""
    if not (network.recurrent and network.can_pack):
        return MAX_LANES
    return max(1, min(MAX_LANES, _room(network, CPU_CACHE_BYTES) // 2 // state_bytes(network.module.config)))


def _room(network: Network, cpu_bytes: int) -> int:
    gpus = [device for device in network.devices if device.type == "cuda"]
    # In coarse steps, so that batches, and with them bfloat16's rounding, seldom change with free memory.
    return (
        int(SHARE_FOR_THE_CACHE * len(gpus) * min(map(free_bytes, gpus))) >> 28 << 28 if gpus else cpu_bytes
    )


def cache_argument(network: Network) -> str:
    # transformers renamed it between the releases that we support.
    return "cache" if "cache" in inspect.signature(network.module.forward).parameters else "past_key_values"


def _continuously(
    network: Network, requests: Sequence[Request], lanes: int, ending: Ending, temperature: float
) -> Iterator[list[Request]]:
    lengths = sorted(len(request.prompt) + request.limit for request in requests)
    all_at_once = distinct_tokens([r.prompt for r in requests]) + sum(r.limit + 1 for r in requests)
    size = max(lengths[-1], min(all_at_once, sum(lengths[-lanes:]), tokens_that_fit(network)))
    return Decoder(KVCache(network, size, lanes), requests, temperature).run(ending.is_over)


def _in_padded_batches(
    network: Network, requests: Sequence[Request], lanes: int, ending: Ending, temperature: float
) -> Iterator[list[Request]]:
    waiting = sorted(requests, key=lambda request: -len(request.prompt))
    tokens = min(4 * network.budget.batch, tokens_that_fit(network))
    while waiting:
        size = max(1, min(lanes, tokens // (len(waiting[0].prompt) + waiting[0].limit)))
        batch, waiting = waiting[:size], waiting[size:]
        _with_transformers(network, batch, ending, temperature)
        yield batch


@torch.no_grad()
def _with_transformers(
    network: Network, batch: Sequence[Request], ending: Ending, temperature: float
) -> None:
    tokens, real = left_padded([request.prompt for request in batch])
    over, dtype = [False] * len(batch), network.module.dtype

    def force(_: Tensor, logits: Tensor) -> Tensor:
        chosen = choose(logits, temperature, torch.tensor([r.draw(len(r.reply)) for r in batch]))
        for place, (request, token) in enumerate(zip(batch, chosen.tolist(), strict=True)):
            if not over[place]:
                request.add(token, dtype)
                over[place] = len(request.reply) == request.limit or ending.is_over(request.reply)
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen.clamp_min(0)[:, None], 0.0)

    def stop(sequences: Tensor, _: Any, **__: Any) -> Tensor:
        return torch.tensor(over, device=sequences.device)

    # Swapped out whole: a model's own defaults, such as a repetition penalty, would change the logits.
    network.replying = None
    own_settings, limit = network.module.generation_config, max(request.limit for request in batch)
    network.module.generation_config = GenerationConfig(max_new_tokens=limit, do_sample=False, pad_token_id=0)
    try:
        network.module.generate(
            input_ids=tokens.to(network.device),
            attention_mask=real.long().to(network.device),
            stopping_criteria=StoppingCriteriaList([stop]),
            logits_processor=[force],
        )
    finally:
        network.module.generation_config = own_settings
