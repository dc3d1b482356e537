"""Sharing a text's encoding among its prompts, for models whose recurrent state no mask can branch.

The state is copied where the prompts part. Padding may only open or close a row, so prompts that are written
from together must end alike, as they do when one instruction follows each text.
"""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probekit.engine.fast.decoding import Request, choose
from probekit.engine.generation import Ending, cache_argument
from probekit.engine.network import Network
from probekit.engine.packing import left_padded, shared_length
from probekit.engine.render import Tokens
from probekit.engine.scoring import logits_only_at

# Others may start afresh, with no error, when given several tokens after a cache. Tests prove these exact.
FORKABLE = frozenset({"qwen3_5", "qwen3_5_text"})


class Fork:
    """The state of each prompt's *stem*: all of it but the ending that every prompt shares."""

    def __init__(
        self, network: Network, keys: Sequence[Hashable], prompts: Sequence[Tokens], ending: int
    ) -> None:
        self._network, self._prompts = network, prompts
        self._places = {key: place for place, key in enumerate(keys)}
        self._stems = [prompt[:-ending] for prompt in prompts]
        tokens, self._real = left_padded(self._stems)
        self._cache = self._run(tokens, self._real, None, np.zeros(1, dtype=np.int64))[1]

    @classmethod
    def of(cls, network: Network, keys: Sequence[Hashable], prompts: Sequence[Tokens]) -> "Fork | None":
        """None where the prompts have no stems, or no shared ending."""
        ending = min(shared_length(prompts[0][::-1], prompt[::-1]) for prompt in prompts)
        usable = network.module.config.model_type in FORKABLE and 0 < ending < min(map(len, prompts))
        return cls(network, keys, prompts, ending) if usable else None

    def holds(self, key: Hashable, prompt: Tokens) -> bool:
        stem = self._stems[self._places[key]] if key in self._places else prompt
        return shared_length(stem, prompt[:-1]) == len(stem)

    def write(self, limit: int, ending: Ending) -> list[list[int]]:
        """Continue the prompts that the stems came from, greedily."""
        places = list(range(len(self._stems)))
        logits, cache, real = self._continue(places, self._prompts)
        requests = [Request(prompt, limit) for prompt in self._prompts]
        while True:
            tokens = choose(logits)
            for request, token in zip(requests, tokens.tolist(), strict=True):
                if not request.reply or not ending.is_over(request.reply):
                    request.add(token, logits.dtype)
            if all(len(r.reply) == limit or ending.is_over(r.reply) for r in requests):
                return [request.reply for request in requests]
            real = torch.nn.functional.pad(real, (0, 1), value=True)
            logits, cache = self._run(tokens.clamp_min(0)[:, None], real, cache, np.array(places))

    def next_logits(self, keys: Sequence[Hashable], prompts: Sequence[Tokens]) -> Tensor:
        """(prompts, vocabulary), for prompts that this `holds`."""
        places, size = [self._places[key] for key in keys], len(self._stems)
        parts = [slice(start, start + size) for start in range(0, len(places), size)]
        return torch.cat([self._continue(places[part], prompts[part])[0] for part in parts])

    def _continue(self, places: Sequence[int], prompts: Sequence[Tokens]) -> tuple[Tensor, Any, Tensor]:
        rests = [prompt[len(self._stems[place]) :] for place, prompt in zip(places, prompts, strict=True)]
        width, cache = max(map(len, rests)), deepcopy(self._cache)
        cache.reorder_cache(torch.tensor(places, device=self._network.device))
        tokens = torch.from_numpy(np.stack([np.pad(rest, (0, width - len(rest))) for rest in rests]))
        real = torch.nn.functional.pad(self._real[list(places)], (0, width), value=True)
        ends = np.array([row * width + len(rest) - 1 for row, rest in enumerate(rests)])
        return *self._run(tokens, real, cache, ends), real

    @torch.no_grad()
    def _run(self, tokens: Tensor, real: Tensor, cache: Any, read_at: np.ndarray) -> tuple[Tensor, Any]:
        network, name = self._network, cache_argument(self._network)
        positions = (real.cumsum(1) - 1).clamp_min(0)[:, -tokens.shape[1] :]
        with logits_only_at(network, read_at):
            output = network.module(
                input_ids=tokens.long().to(network.device),
                attention_mask=real.long().to(network.device),
                position_ids=positions.to(network.device),
                use_cache=True,
                **{name: cache},
            )
        return output.logits[0], output[name]
