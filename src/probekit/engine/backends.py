"""Putting prompts to a model, wherever it runs: for replies, next-token log-probabilities or hidden states."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probekit.engine import fast
from probekit.engine.budgets import cache_bytes
from probekit.engine.choices import LOGPROB, Site, layer_column
from probekit.engine.devices import allowed_bytes
from probekit.engine.families import is_recurrent
from probekit.engine.fast.decoding import Decoder, Request
from probekit.engine.fast.exactness import exactness
from probekit.engine.fast.kv_cache import KVCache
from probekit.engine.fast.recurrent_cache import Fork
from probekit.engine.forward import Reading, read
from probekit.engine.generation import Ending, Generated, generate, lanes_that_fit, tokens_that_fit
from probekit.engine.memory import weights_gigabytes
from probekit.engine.model import AdaptedModel
from probekit.engine.packing import distinct_tokens, in_trie_order
from probekit.engine.render import Rendered, Tokens
from probekit.progress import Advance

CPU_CACHE_BYTES = 2**31
MAX_ROWS = {"cpu": 16, "cuda": 256}
PADDED_TOKENS = 2**15  # A batch that cannot be packed is encoded in one pass.
VLLM_TOKENS = 8192
LATER_TOKENS = 256  # Room is kept for about this many more tokens after each prompt.


class Backend:
    """On transformers. Prompts with equal `keys` are about one text, which is then encoded once."""

    backend = "transformers"
    pauses: tuple[float, ...] = (0.0,)
    """Seconds to wait before each new try of a call that failed."""

    def __init__(self, subject: AdaptedModel) -> None:
        self.subject = subject
        self._cache: KVCache | None = None
        self._forks: list[Fork] = []

    @property
    def hardware(self) -> str:
        return self.subject.base.hardware

    def load(self) -> None:
        self.subject.activate()

    def forget(self) -> None:
        """Drop the texts that are held encoded."""
        self._cache, self._forks = None, []

    def release(self) -> None:
        self.forget()
        self.subject.base.release()

    def rows_that_fit(self, length: int) -> int:
        """How many texts of `length` tokens to hold at once."""
        model = self.subject.base
        row = cache_bytes(model.config, getattr(torch, model.dtype), length)
        most = MAX_ROWS[model.device.type] if self._can_pack else PADDED_TOKENS // length
        return max(1, min(most, self._cache_room // row))

    @cached_property
    def _cache_room(self) -> int:
        gpus = [device for device in self.subject.base.devices if device.type == "cuda"]
        total = sum(map(allowed_bytes, gpus))
        return int(total - 1e9 * weights_gigabytes(self.subject.base)) // 3 if gpus else CPU_CACHE_BYTES

    def write(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limits: Sequence[int]) -> list[str]:
        self.forget()
        if self.backend != "transformers" or not self.subject.activate().can_pack:
            texts: dict[int, str] = {}
            for limit in sorted(set(limits)):
                some = [number for number, own in enumerate(limits) if own == limit]
                written = self._generate([keys[n] for n in some], [prompts[n] for n in some], limit)
                texts.update(zip(some, written, strict=True))
            return [texts[number] for number in range(len(prompts))]
        network, ending = self.subject.activate(), self._ending()
        requests = [Request(prompt, limit) for prompt, limit in zip(prompts, limits, strict=True)]
        wanted = distinct_tokens(prompts) + sum(limits) + LATER_TOKENS * len(prompts)
        longest = max(len(request.prompt) + request.limit for request in requests)
        size = max(longest, min(wanted, tokens_that_fit(network, CPU_CACHE_BYTES)))
        cache = KVCache(network, size, min(len(requests), lanes_that_fit(network)))
        for _ in Decoder(cache, requests, 0).run(ending.is_over):
            pass
        self._cache = None if network.recurrent else cache
        return [ending.result(request.reply).text for request in requests]

    def logprobs(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], ids: Sequence[int]) -> Tensor:
        """(prompts, ids): the log-probability of each of these tokens coming next."""
        network, found = self.subject.activate(), torch.empty(len(prompts), len(ids))
        left = list(range(len(prompts)))
        cache, self._cache = self._cache, None  # A call that fails leaves it unusable.
        if cache is not None and max(map(len, prompts), default=0) <= cache.size:
            order = in_trie_order(prompts)
            passes = cache.next_logits([prompts[number] for number in order])
            parts = [logits.log_softmax(-1, dtype=torch.float32)[:, list(ids)] for logits in passes]
            found[order], left = torch.cat(parts).cpu(), []
        self._cache = cache
        for held in self._forks[::-1]:
            if some := [number for number in left if held.holds(keys[number], prompts[number])]:
                logits = held.next_logits([keys[n] for n in some], [prompts[n] for n in some])
                found[some] = logits.log_softmax(-1, dtype=torch.float32)[:, list(ids)].cpu()
                left = sorted(set(left) - set(some))
        if left:
            rows = [
                Rendered(np.append(prompts[n], np.int32(token)), len(prompts[n]), len(prompts[n]) + 1)
                for n in left
                for token in ids
            ]
            found[left] = read(network, rows, Reading(logprob=True))[LOGPROB].view(len(left), len(ids))
        return found

    def states(self, rows: Sequence[Rendered], layers: Sequence[int], site: Site) -> list[Tensor]:
        """For each row, (layers, span tokens, width)."""
        columns = read(self.subject.activate(), rows, Reading(tuple(layers), site, "tokens"))
        stacked = torch.stack([columns[layer_column(layer)] for layer in layers])
        return list(stacked.split([row.stop - row.start for row in rows], dim=1))

    @cached_property
    def _can_pack(self) -> bool:
        """What the network will find, before its weights are loaded."""
        model = self.subject.base
        can_branch = not is_recurrent(model.config) or (
            len(model.devices) == 1 and fast.available(model.device)
        )
        return can_branch and exactness(model.config).obstacle is None

    def _ending(self) -> Ending:
        declared = self.subject.base.network.module.generation_config.eos_token_id
        return Ending(self.subject.renderer, declared, one_line=False)

    def _generate(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limit: int) -> list[str]:
        network, ending = self.subject.activate(), self._ending()
        if (fork := Fork.of(network, keys, prompts)) is None:
            return [reply.text for reply in generate(network, self.subject.renderer, prompts, limit)]
        self._forks.append(fork)
        return [ending.result(reply).text for reply in fork.write(limit, ending)]


class VllmBackend(Backend):
    """On vLLM, whose own prefix cache shares a text among its prompts. It reads no hidden states."""

    backend = "vllm"

    def load(self) -> None:
        self.subject.base.vllm.start(
            self.subject.base.token_limit(VLLM_TOKENS) or VLLM_TOKENS, self.subject.base.devices
        )

    def rows_that_fit(self, length: int) -> int:
        return MAX_ROWS[self.subject.base.device.type]

    def logprobs(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], ids: Sequence[int]) -> Tensor:
        return torch.tensor(self.subject.base.vllm.next_logprobs(prompts, ids))

    def _generate(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limit: int) -> list[str]:
        return [reply.text for reply in write_replies(self.subject, prompts, limit)]


def write_replies(
    subject: AdaptedModel,
    prompts: Sequence[Tokens],
    limit: int,
    one_line: bool = False,
    advance: Advance = lambda _: None,
) -> list[Generated]:
    """Write a reply to each prompt, on vLLM or transformers as the model's settings say."""
    if subject.writer == "vllm":
        adapter, digest = subject.adapter, subject.identity["adapter"]
        return subject.base.vllm.generate(prompts, limit, one_line, adapter, digest, advance)
    return generate(subject.activate(), subject.renderer, prompts, limit, one_line, advance)
