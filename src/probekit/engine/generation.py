"""The engine's second operation: generation, with the prompts' shared prefixes computed once."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, StoppingCriteriaList

from probekit import distributed
from probekit.engine.budgets import cache_bytes
from probekit.engine.devices import allowed_bytes, free_unused_memory
from probekit.engine.families import attention_windows
from probekit.engine.fast.gqa import grouped_attention
from probekit.engine.network import Network
from probekit.engine.packing import left_padded, plan_batches
from probekit.engine.passes import for_all_ranks, is_out_of_memory
from probekit.engine.render import Renderer, Tokens
from probekit.engine.scoring import logits_only_at
from probekit.errors import ProbekitError
from probekit.progress import Advance, warn
from probekit.storage.keys import digest

CPU_CACHE_BYTES = 2**28
MAX_ROWS = 512

IsOver = Callable[[list[int]], bool]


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

    def draws(self, prompts: Sequence[Tokens], count: int) -> Tensor:
        """(prompts, count): a uniform number for each token of each reply."""
        repeats, draws = Counter[str](), np.empty((len(prompts), count), dtype=np.float32)
        for row, prompt in enumerate(prompts):
            repeats[name := digest(prompt)] += 1
            stream = np.random.default_rng(list(digest(self.seed, name, repeats[name]).encode()))
            draws[row] = stream.random(count, dtype=np.float32)
        return torch.from_numpy(draws)


Choose = Callable[[Tensor, list[int], int], Tensor]
"""From logits, the prompts that they continue and the tokens that each has written, to the next tokens."""


class Ending:
    def __init__(self, renderer: Renderer, declared_eos: int | list[int] | None, one_line: bool) -> None:
        declared = declared_eos if isinstance(declared_eos, list) else [declared_eos]
        ends = (renderer.end_of_turn, renderer.tokenizer.eos_token_id, *declared)
        self.stops: set[int] = {token for token in ends if token is not None}
        self.one_line, self._renderer = one_line, renderer

    def is_over(self, reply: list[int]) -> bool:
        return reply[-1] in self.stops or (self.one_line and "\n" in self._renderer.decode(reply).lstrip())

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
    draws = sampling.draws(prompts, max_new_tokens) if sampling else torch.empty(0)

    def choose(logits: Tensor, rows: list[int], written: int) -> Tensor:
        likeliest = next_tokens(logits)
        if sampling is None:
            return likeliest
        totals = (logits.float() / sampling.temperature).softmax(-1).cumsum(-1)
        drawn = (1 - draws[rows, written, None].to(totals.device)) * totals[:, -1:]
        return torch.searchsorted(totals, drawn)[:, 0]

    ending = Ending(renderer, network.module.generation_config.eos_token_id, one_line)
    step = for_all_ranks(advance)
    by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")
    return distributed.shared(
        np.argsort(by_length).tolist(),
        lambda rows: _in_batches(
            network, [prompts[row] for row in rows], max_new_tokens, ending, step, _among(rows, choose)
        ),
        f"prompts {digest(list(prompts))}" if distributed.count() > 1 else "",
    )


def _among(rows: Sequence[int], choose: Choose) -> Choose:
    return lambda logits, some, written: choose(logits, [rows[row] for row in some], written)


def _in_batches(
    network: Network, prompts: Sequence[Tokens], limit: int, ending: Ending, advance: Advance, choose: Choose
) -> list[Generated]:
    order, most = sorted(range(len(prompts)), key=lambda row: -len(prompts[row])), len(prompts)
    results: dict[int, Generated] = {}
    while (start := len(results)) < len(order):
        rows = order[start : start + min(most, _rows_that_fit(network, len(prompts[order[start]]) + limit))]
        try:
            replies = decode(
                network, [prompts[row] for row in rows], limit, ending.is_over, _among(rows, choose)
            )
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
    most = MAX_ROWS if network.can_pack else 4 * network.budget.batch // length
    return max(1, min(most, room // cache_bytes(network.module.config, network.module.dtype, length)))


@torch.no_grad()
def decode(
    network: Network, prompts: Sequence[Tokens], limit: int, is_over: IsOver, choose: Choose
) -> list[list[int]]:
    return (_decode_packed if network.can_pack else _decode_padded)(network, prompts, limit, is_over, choose)


def next_tokens(logits: Tensor) -> Tensor:
    best, tokens = logits.max(dim=-1)
    if not best.isfinite().all():
        raise ProbekitError("The model gave logits that are not finite. Try dtype float32.")
    return tokens


def cache_argument(network: Network) -> str:
    # transformers renamed it between the releases that we support.
    return "cache" if "cache" in inspect.signature(network.module.forward).parameters else "past_key_values"


def _prefill(network: Network, prompts: Sequence[Tokens], choose: Choose) -> tuple[Tensor, DynamicCache]:
    """Run the prompts packed, then lay each one's keys and values out as a left-padded row."""
    width = max(map(len, prompts))
    first = torch.zeros(len(prompts), dtype=torch.long, device=network.device)
    laid_out: dict[tuple[int, int], Tensor] = {}
    for batch in plan_batches(
        [network.marked(prompt, len(prompt)) for prompt in prompts], network.budget, branching=True
    ):
        packed: Any = DynamicCache()
        inputs = network.inputs(batch) | {"use_cache": True, cache_argument(network): packed}
        with logits_only_at(network, np.array([path[-1] for path in batch.paths])):
            first[batch.rows] = choose(network.module(**inputs).logits[0], batch.rows, 0).to(first.device)
        padded = np.stack([np.pad(path, (width - len(path), 0), mode="edge") for path in batch.paths])
        index = torch.from_numpy(padded).to(network.device)
        for number, layer in enumerate(packed.layers):
            for side, states in enumerate((layer.keys, layer.values)):  # (packs, heads, width, head width)
                if (number, side) not in laid_out:
                    laid_out[number, side] = states.new_empty(
                        len(prompts), states.shape[1], width, states.shape[3]
                    )
                laid_out[number, side][batch.rows] = (
                    states.transpose(1, 2).flatten(0, 1)[index.to(states.device)].transpose(1, 2)
                )
    cache = DynamicCache()
    for number in range(len(laid_out) // 2):
        cache.update(laid_out.pop((number, 0)), laid_out.pop((number, 1)), number)
    return first, cache


def _decode_packed(
    network: Network, prompts: Sequence[Tokens], limit: int, is_over: IsOver, choose: Choose
) -> list[list[int]]:
    tokens, cache = _prefill(network, prompts, choose)
    rows = list(range(len(prompts)))
    network.replying = None
    windows, cache_name = attention_windows(network.module.config), cache_argument(network)
    positions = torch.tensor([len(prompt) for prompt in prompts], device=network.device)
    replies: list[list[int]] = [[] for _ in prompts]
    live, devices = replies, {layer.keys.device for layer in cache.layers}  # type: ignore[union-attr]
    for step in range(1, limit + 1):
        for reply, token in zip(live, tokens.tolist(), strict=True):
            reply.append(token)
        going_on = [slot for slot, reply in enumerate(live) if not is_over(reply)]
        if not going_on or step == limit:
            break
        if len(going_on) < len(live):
            keep = torch.tensor(going_on, device=network.device)
            live, tokens, positions = [live[slot] for slot in going_on], tokens[keep], positions[keep]
            rows = [rows[slot] for slot in going_on]
            cache.batch_select_indices(keep.cpu() if len(devices) > 1 else keep)
        age = torch.arange(cache.get_seq_length(), -1, -1, device=network.device)
        real = (age <= positions[:, None])[:, None, None]
        visible = {
            kind: real if window is None else real & (age < window) for kind, window in windows.items()
        }
        with grouped_attention(network.module):
            logits = network.module(
                input_ids=tokens[:, None],
                position_ids=positions[:, None],
                attention_mask=network.mask(visible),
                use_cache=True,
                **{cache_name: cache},
            ).logits
        tokens, positions = choose(logits[:, -1], rows, step).to(network.device), positions + 1
    return replies


def _decode_padded(
    network: Network, prompts: Sequence[Tokens], limit: int, is_over: IsOver, choose: Choose
) -> list[list[int]]:
    tokens, real = left_padded(prompts)
    replies: list[list[int]] = [[] for _ in prompts]
    over = [False] * len(prompts)

    def record(sequences: Tensor, _: Any, **__: Any) -> Tensor:
        for slot, token in enumerate(sequences[:, -1].tolist()):
            if not over[slot] and len(replies[slot]) < limit:
                replies[slot].append(token)
                over[slot] = is_over(replies[slot])
        return torch.tensor(over, device=sequences.device)

    def check(sequences: Tensor, logits: Tensor) -> Tensor:
        chosen = choose(
            logits, list(range(len(prompts))), min(limit - 1, sequences.shape[1] - tokens.shape[1])
        )
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None], 0.0)

    # Swapped out whole: a model's own defaults, such as a repetition penalty, would make it not greedy.
    network.replying = None
    own_settings = network.module.generation_config
    network.module.generation_config = GenerationConfig(max_new_tokens=limit, do_sample=False, pad_token_id=0)
    try:
        network.module.generate(
            input_ids=tokens.to(network.device),
            attention_mask=real.long().to(network.device),
            stopping_criteria=StoppingCriteriaList([record]),
            logits_processor=[check],
        )
    finally:
        network.module.generation_config = own_settings
    return replies
