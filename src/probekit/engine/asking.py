"""Putting prompts to a model, wherever it runs: for replies, next-token log-probabilities or hidden states."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probekit.engine.branching import Branches
from probekit.engine.choices import Site
from probekit.engine.columns import LOGPROB, layer_column
from probekit.engine.endings import Ending
from probekit.engine.generation import cache_bytes, generate
from probekit.engine.memory import estimate_memory
from probekit.engine.model import Subject
from probekit.engine.reading import Reading, read
from probekit.engine.render import Rendered, Tokens

CPU_CACHE_BYTES = 2**31
MOST_ROWS = {"cpu": 16, "cuda": 256}
VLLM_TOKENS = 8192


class Asker:
    """On transformers. Prompts with equal `keys` are about one text, which is then encoded once."""

    backend = "transformers"
    pauses: tuple[float, ...] = (0.0,)
    """Seconds to wait before each new try of a call that failed."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._branches: Branches | None = None

    @property
    def hardware(self) -> str:
        return self.subject.base.hardware

    def load(self) -> None:
        self.subject.activate()

    def forget(self) -> None:
        """Drop the texts that are held encoded."""
        self._branches = None

    def release(self) -> None:
        self.forget()
        self.subject.base.release()

    def rows_that_fit(self, length: int) -> int:
        """How many texts of `length` tokens to hold at once."""
        model = self.subject.base
        row = cache_bytes(model.config, getattr(torch, model.dtype), length)
        return max(1, min(MOST_ROWS[model.device.type], self._cache_room // row))

    @cached_property
    def _cache_room(self) -> int:
        gpus = [device for device in self.subject.base.devices if device.type == "cuda"]
        # By total memory, not free: batches, and so bf16 rounding, then repeat from run to run.
        total = sum(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
        return (
            int(total - 1e9 * estimate_memory(self.subject.base, 0, 0, 0).weights) // 3
            if gpus
            else CPU_CACHE_BYTES
        )

    def write(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limits: Sequence[int]) -> list[str]:
        network, renderer = self.subject.activate(), self.subject.renderer
        if not network.can_pack:
            return self._by_limit(prompts, limits)
        self.forget()
        ending = Ending(renderer, network.module.generation_config.eos_token_id, one_line=False)
        branches = Branches(network, keys, prompts)
        replies = branches.write(keys, prompts, limits, ending)
        self._branches = branches
        return [ending.result(reply).text for reply in replies]

    def logprobs(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], ids: Sequence[int]) -> Tensor:
        """(prompts, ids): the log-probability of each of these tokens coming next."""
        network = self.subject.activate()
        branches, self._branches = self._branches, None  # A call that fails leaves the cache unusable.
        if branches is not None and branches.keys.issuperset(keys):
            found = (
                branches.next_logits(keys, prompts).log_softmax(-1, dtype=torch.float32)[:, list(ids)].cpu()
            )
        else:
            rows = [
                Rendered(np.append(prompt, np.int32(token)), len(prompt), len(prompt) + 1)
                for prompt in prompts
                for token in ids
            ]
            found = read(network, rows, Reading(logprob=True))[LOGPROB].view(len(prompts), len(ids))
        self._branches = branches
        return found

    def states(self, rows: Sequence[Rendered], layers: Sequence[int], site: Site) -> list[Tensor]:
        """For each row, (layers, span tokens, width)."""
        columns = read(self.subject.activate(), rows, Reading(tuple(layers), site, "tokens"))
        stacked = torch.stack([columns[layer_column(layer)] for layer in layers])
        return list(stacked.split([row.stop - row.start for row in rows], dim=1))

    def _by_limit(self, prompts: Sequence[Tokens], limits: Sequence[int]) -> list[str]:
        texts: dict[int, str] = {}
        for limit in sorted(set(limits)):
            numbers = [number for number, own in enumerate(limits) if own == limit]
            texts.update(zip(numbers, self._generate([prompts[n] for n in numbers], limit), strict=True))
        return [texts[number] for number in range(len(prompts))]

    def _generate(self, prompts: Sequence[Tokens], limit: int) -> list[str]:
        return [
            reply.text for reply in generate(self.subject.activate(), self.subject.renderer, prompts, limit)
        ]


class VllmAsker(Asker):
    """On vLLM, whose own prefix cache shares a text among its prompts. It reads no hidden states."""

    backend = "vllm"

    def load(self) -> None:
        self.subject.base.vllm.start(
            self.subject.base.token_limit(VLLM_TOKENS) or VLLM_TOKENS, self.subject.base.devices
        )

    def rows_that_fit(self, length: int) -> int:
        return MOST_ROWS[self.subject.base.device.type]

    def write(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], limits: Sequence[int]) -> list[str]:
        return self._by_limit(prompts, limits)

    def logprobs(self, keys: Sequence[Hashable], prompts: Sequence[Tokens], ids: Sequence[int]) -> Tensor:
        return torch.tensor(self.subject.base.vllm.next_logprobs(prompts, ids))

    def _generate(self, prompts: Sequence[Tokens], limit: int) -> list[str]:
        replies = self.subject.base.vllm.generate(prompts, limit, False, None, None, lambda _: None)
        return [reply.text for reply in replies]
