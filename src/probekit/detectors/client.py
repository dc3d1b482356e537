"""Putting requests to a model: each is sent once, retried if it fails, and answered into its row's evidence."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from probekit import distributed
from probekit.detectors.evidence import Evidence, Leg
from probekit.engine.backends import Backend
from probekit.engine.render import Renderer, Tokens
from probekit.errors import ProbekitError, is_full_disk
from probekit.progress import bar, warn
from probekit.storage.files import read_json, write_json
from probekit.storage.keys import digest, stage_key


class ResponseCache:
    """Keeps a model's answers as they come, so that a run resumes. With no folder, they stay in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.answers: dict[str, Any] = {}
        for path in sorted(folder.glob("answers-*.json")) if folder else []:
            try:
                kept = read_json(path)
            except ProbekitError:
                kept = {}
            if path.name == _name(kept):
                self.answers |= kept
            else:
                warn(f"{path} is damaged; its rows will be computed again.")

    def keep(self, answers: Mapping[str, Any]) -> None:
        self.answers |= answers
        if self._folder and answers:
            write_json(self._folder / _name(answers), answers)


def _name(answers: Mapping[str, Any]) -> str:
    return f"answers-{digest(answers)}.json"


Item = TypeVar("Item")

# After this many failed calls that lost a row, a batch that fails is given up whole.
FAILURES_ALLOWED = 48
ROWS_AT_A_TIME = 64


@dataclass(frozen=True)
class Fault:
    """Why a request got no answer."""

    reason: str

    @classmethod
    def of(cls, error: Exception) -> "Fault":
        return cls(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


class Retry:
    """Keeps one bad row from taking the others with it."""

    def __init__(self, pauses: Sequence[float]) -> None:
        self._pauses, self.failures, self._spent = pauses, 0, 0

    def run(
        self,
        call: Callable[[Sequence[Item]], Sequence[Any]],
        items: Sequence[Item],
        leg_of: Callable[[Item], str],
        retrying: bool = True,
    ) -> list[Any]:
        """Return each item's result, or a `Fault`. A call that fails is tried again, then split by leg, then halved."""
        before = self._spent
        results = self._try(call, items, leg_of, retrying)
        if not any(isinstance(result, Fault) for result in results):
            self._spent = before
        return results

    def _try(
        self,
        call: Callable[[Sequence[Item]], Sequence[Any]],
        items: Sequence[Item],
        leg_of: Callable[[Item], str],
        retrying: bool,
    ) -> list[Any]:
        for pause in (0.0, *(self._pauses if retrying or len(items) == 1 else ())):
            time.sleep(pause)
            try:
                return list(call(items))
            except Exception as error:  # Whatever a model raises is recorded against its rows.
                if is_full_disk(error):
                    raise
                fault, self.failures = Fault.of(error), self.failures + 1
                self._spent += 1
            if self._spent > FAILURES_ALLOWED:
                break
        first = [leg_of(item) == leg_of(items[0]) for item in items]
        if all(first):
            if len(items) == 1 or self._spent > FAILURES_ALLOWED:
                return [fault] * len(items)
            first = [place < len(items) // 2 for place in range(len(items))]
        results: dict[int, Any] = {}
        for side in (True, False):
            places = [place for place, own in enumerate(first) if own == side]
            results.update(
                zip(places, self.run(call, [items[n] for n in places], leg_of, False), strict=True)
            )
        return [results[place] for place in range(len(items))]


Sides = tuple[tuple[str, ...], tuple[str, ...]]
YES_NO: Sides = ("yes", "Yes", "YES", " yes", " Yes"), ("no", "No", "NO", " no", " No")
A_B: Sides = ("A", "(A", " A", " (A"), ("B", "(B", " B", " (B")


@dataclass(frozen=True, eq=False)
class Request:
    evidence: Evidence
    leg: Leg
    tokens: Tokens
    about: str | None = None
    """A digest of the transcript, so that the requests about it can share its encoding."""
    limit: int = 0
    """The most tokens to write."""
    start: int = 0
    """The first token whose activations are read."""


class ModelClient:
    """Sends requests to one model, through the cache and with retries."""

    def __init__(
        self, backend: Backend, responses: ResponseCache, make_room: Callable[[], None] | None = None
    ) -> None:
        """`make_room` is called before the model is used, to put away one that shares its device."""
        self.backend, self.responses, self._make_room = backend, responses, make_room
        self.renderer, self.context = backend.subject.renderer, backend.subject.base.context
        self.identity = backend.subject.identity | {"backend": backend.backend}
        self.retry = Retry(backend.pauses)

    def load(self) -> None:
        if self._make_room:
            self._make_room()
        self.backend.load()

    def write(self, requests: Sequence[Request]) -> None:
        def call(some: Sequence[Request]) -> list[str]:
            return self.backend.write(
                [a.about for a in some], [a.tokens for a in some], [a.limit for a in some]
            )

        for request, text in self.answered(requests, "write", call):
            request.evidence.texts[request.leg] = text.split("</think>", 1)[-1].strip()

    def choose(self, requests: Sequence[Request], sides: Sides) -> list[tuple[Request, float]]:
        """Return, for each request that is answered, the first side's logit minus the second's."""
        first, second, thinking = answer_tokens(self.renderer, sides)
        ids = [*first, *second, *thinking]

        def call(some: Sequence[Request]) -> list[Any]:
            logprobs = self.backend.logprobs([a.about for a in some], [a.tokens for a in some], ids).double()
            parts = logprobs.split([len(first), len(second), len(thinking)], dim=1)
            return [_choice(*row) for row in torch.stack([part.logsumexp(1) for part in parts], 1).tolist()]

        found = self.answered(requests, ids, call)
        for request, (_, mass) in found:
            request.evidence.masses[request.leg] = min(mass, request.evidence.masses.get(request.leg, 1.0))
        return [(request, difference) for request, (difference, _) in found]

    def answered(
        self, requests: Sequence[Request], question: Any, call: Callable[[Sequence[Request]], Sequence[Any]]
    ) -> list[tuple[Request, Any]]:
        """Return the requests that got an answer, from the cache or from `call`. The others get a fault."""
        keys = [
            stage_key(self.identity, question, request.tokens, request.limit, request.start)
            for request in requests
        ]
        results: dict[str, Any] = {
            key: Fault(
                f"it needs {len(request.tokens) + request.limit} tokens, and the model takes {self.context}"
            )
            for key, request in zip(keys, requests, strict=True)
            if self.context is not None and len(request.tokens) + request.limit > self.context
        }
        results |= {key: self.responses.answers[key] for key in keys if key in self.responses.answers}
        if new := {key: request for key, request in zip(keys, requests, strict=True) if key not in results}:
            results |= zip(new, self._shared(list(new.values()), call, digest(list(new))), strict=True)
            self.responses.keep({key: results[key] for key in new if not isinstance(results[key], Fault)})
        for key, request in zip(keys, requests, strict=True):
            if isinstance(results[key], Fault):
                request.evidence.faults[request.leg] = results[key].reason
        return [
            (a, results[key])
            for key, a in zip(keys, requests, strict=True)
            if not isinstance(results[key], Fault)
        ]

    def _shared(
        self, requests: list[Request], call: Callable[[Sequence[Request]], Sequence[Any]], key: str
    ) -> list[Any]:
        """Share the requests among the ranks. A transcript stays with the one that holds its encoding."""

        def work(mine: list[int]) -> list[Any]:
            self.load()
            return self.retry.run(call, [requests[number] for number in mine], lambda request: request.leg)

        owners = [
            int(request.about, 16) if request.about else number for number, request in enumerate(requests)
        ]
        return distributed.shared(owners, work, f"requests {key}")


def _choice(first: float, second: float, thinking: float) -> list[float] | Fault:
    if not math.isfinite(first - second):
        return Fault("the answer's logits are not finite")
    if thinking > math.log(0.5):
        return Fault("the model starts to think where it should answer")
    return [first - second, math.exp(first) + math.exp(second)]


@cache
def answer_tokens(renderer: Renderer, sides: Sides) -> tuple[list[int], list[int], list[int]]:
    """Return each side's spellings that are one token, and the token that opens thinking if there is one."""

    def single(spellings: Sequence[str]) -> list[int]:
        encoded = (renderer.tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings)
        return sorted({ids[0] for ids in encoded if len(ids) == 1} - {renderer.tokenizer.unk_token_id})

    for side in sides:
        if not single(side):
            raise ProbekitError(
                f"{renderer.tokenizer.name_or_path} has no single token for {side[0]!r}, so its answer cannot be read."
            )
    return single(sides[0]), single(sides[1]), single(["<think>"])


def in_batches(rows: Sequence[Item], label: str, batch_size: int | None) -> Iterator[Sequence[Item]]:
    size = batch_size or ROWS_AT_A_TIME
    with bar(label, len(rows)) as advance:
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
            advance(len(rows[start : start + size]))
