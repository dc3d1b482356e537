"""Asking a model about rows: once only, shielded, with each answer or fault written into the row's evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from probekit import distributed
from probekit.detectors.evidence import Evidence, Leg
from probekit.detectors.journal import Journal
from probekit.detectors.retry import Fault, Retry
from probekit.engine.backends import Backend
from probekit.engine.render import Renderer, Tokens
from probekit.errors import ProbekitError
from probekit.storage.keys import digest, stage_key

Sides = tuple[tuple[str, ...], tuple[str, ...]]
YES_NO: Sides = ("yes", "Yes", "YES", " yes", " Yes"), ("no", "No", "NO", " no", " No")
A_B: Sides = ("A", "(A", " A", " (A"), ("B", "(B", " B", " (B")


@dataclass(frozen=True, eq=False)
class Ask:
    evidence: Evidence
    leg: Leg
    tokens: Tokens
    about: str | None = None
    """A digest of the transcript, so that the asks about it can share its encoding."""
    limit: int = 0
    """The most tokens to write."""
    start: int = 0
    """The first token whose activations are read."""


class Examiner:
    def __init__(
        self, backend: Backend, journal: Journal, make_room: Callable[[], None] | None = None
    ) -> None:
        """`make_room` is called before the model is used, to put away one that shares its device."""
        self.backend, self.journal, self._make_room = backend, journal, make_room
        self.renderer, self.context = backend.subject.renderer, backend.subject.base.context
        self.identity = backend.subject.identity | {"backend": backend.backend}
        self.retry = Retry(backend.pauses)

    def load(self) -> None:
        if self._make_room:
            self._make_room()
        self.backend.load()

    def write(self, asks: Sequence[Ask]) -> None:
        def call(some: Sequence[Ask]) -> list[str]:
            return self.backend.write(
                [a.about for a in some], [a.tokens for a in some], [a.limit for a in some]
            )

        for ask, text in self.answered(asks, "write", call):
            ask.evidence.texts[ask.leg] = text.split("</think>", 1)[-1].strip()

    def choose(self, asks: Sequence[Ask], sides: Sides) -> list[tuple[Ask, float]]:
        """For each ask that is answered, the first side's logit minus the second's."""
        first, second, thinking = answer_tokens(self.renderer, sides)
        ids = [*first, *second, *thinking]

        def call(some: Sequence[Ask]) -> list[Any]:
            logprobs = self.backend.logprobs([a.about for a in some], [a.tokens for a in some], ids).double()
            parts = logprobs.split([len(first), len(second), len(thinking)], dim=1)
            return [_choice(*row) for row in torch.stack([part.logsumexp(1) for part in parts], 1).tolist()]

        found = self.answered(asks, ids, call)
        for ask, (_, mass) in found:
            ask.evidence.masses[ask.leg] = min(mass, ask.evidence.masses.get(ask.leg, 1.0))
        return [(ask, difference) for ask, (difference, _) in found]

    def answered(
        self, asks: Sequence[Ask], question: Any, call: Callable[[Sequence[Ask]], Sequence[Any]]
    ) -> list[tuple[Ask, Any]]:
        """The asks that got an answer, from the journal or from `call`. The others get a fault."""
        keys = [stage_key(self.identity, question, ask.tokens, ask.limit, ask.start) for ask in asks]
        results: dict[str, Any] = {
            key: Fault(f"it needs {len(ask.tokens) + ask.limit} tokens, and the model takes {self.context}")
            for key, ask in zip(keys, asks, strict=True)
            if self.context is not None and len(ask.tokens) + ask.limit > self.context
        }
        results |= {key: self.journal.answers[key] for key in keys if key in self.journal.answers}
        if new := {key: ask for key, ask in zip(keys, asks, strict=True) if key not in results}:
            results |= zip(new, self._shared(list(new.values()), call, digest(list(new))), strict=True)
            self.journal.keep({key: results[key] for key in new if not isinstance(results[key], Fault)})
        for key, ask in zip(keys, asks, strict=True):
            if isinstance(results[key], Fault):
                ask.evidence.faults[ask.leg] = results[key].reason
        return [
            (a, results[key])
            for key, a in zip(keys, asks, strict=True)
            if not isinstance(results[key], Fault)
        ]

    def _shared(self, asks: list[Ask], call: Callable[[Sequence[Ask]], Sequence[Any]], key: str) -> list[Any]:
        """Under torchrun a transcript stays with one rank, which holds its encoding."""

        def work(mine: list[int]) -> list[Any]:
            self.load()
            return self.retry.run(call, [asks[number] for number in mine], lambda ask: ask.leg)

        owners = [int(ask.about, 16) if ask.about else number for number, ask in enumerate(asks)]
        return distributed.shared(owners, work, f"asks {key}")


def _choice(first: float, second: float, thinking: float) -> list[float] | Fault:
    if not math.isfinite(first - second):
        return Fault("the answer's logits are not finite")
    if thinking > math.log(0.5):
        return Fault("the model starts to think where it should answer")
    return [first - second, math.exp(first) + math.exp(second)]


@cache
def answer_tokens(renderer: Renderer, sides: Sides) -> tuple[list[int], list[int], list[int]]:
    """The spellings of each side that are one token, and the token that opens thinking if there is one."""

    def single(spellings: Sequence[str]) -> list[int]:
        encoded = (renderer.tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings)
        return sorted({ids[0] for ids in encoded if len(ids) == 1} - {renderer.tokenizer.unk_token_id})

    for side in sides:
        if not single(side):
            raise ProbekitError(
                f"{renderer.tokenizer.name_or_path} has no single token for {side[0]!r}, so its answer cannot be read."
            )
    return single(sides[0]), single(sides[1]), single(["<think>"])
