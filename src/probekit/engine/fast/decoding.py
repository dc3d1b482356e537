"""Continuous batching: a row that ends gives its lane to one that waits, and steps replay as CUDA graphs."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probekit.engine.devices import not_finite_advice
from probekit.engine.fast.cuda_graphs import Graphed, NotRecordable
from probekit.engine.fast.kv_cache import KVCache, Row
from probekit.engine.render import Tokens
from probekit.errors import ProbekitError

# A step is padded to one of these, since each size needs a graph of its own.
GRAPH_SIZES = (32, 128, 256, 384, 512)
MAX_LANES = GRAPH_SIZES[-1]
# Steps that a GPU takes before the host looks at what they wrote. Fewer than these are not worth a graph.
BURST = 8
# Prompts join once this share of the lanes is free, since a pass for a few costs as much as one for many.
REFILL_SHARE = 0.25
NOT_FINITE = -1


@dataclass(eq=False)
class Request:
    prompt: Tokens
    limit: int
    draws: NDArray[np.float32] | None = None
    """For sampling, a uniform number for each token of the reply."""
    reply: list[int] = field(default_factory=list)

    def draw(self, place: int) -> float:
        return 0.0 if self.draws is None else float(self.draws[min(place, self.limit - 1)])

    def add(self, token: int, dtype: torch.dtype) -> None:
        if token == NOT_FINITE:
            raise ProbekitError(f"The model gave logits that are not finite. {not_finite_advice(dtype)}")
        self.reply.append(token)


def choose(logits: Tensor, temperature: float = 0.0, draws: Tensor | None = None) -> Tensor:
    """For each row the likeliest token, or with a temperature the one that its draw falls on."""
    best, tokens = logits.max(dim=-1)
    if temperature and draws is not None:
        totals = ((logits.float() - best[:, None]) / temperature).softmax(-1).cumsum(-1)
        tokens = torch.searchsorted(totals, (1 - draws.to(totals.device)[:, None]) * totals[:, -1:])[:, 0]
    return tokens.where(best.isfinite(), NOT_FINITE)


class Decoder:
    def __init__(self, cache: KVCache, requests: Sequence[Request], temperature: float) -> None:
        """The cache must have room for the longest request."""
        self._cache, self._network, self._temperature = cache, cache.network, temperature
        self._dtype = cache.network.module.dtype
        self._waiting = deque(sorted(requests, key=lambda request: request.prompt.tobytes()))
        self._lanes, self._width = (
            cache.lanes,
            max(len(request.prompt) + request.limit for request in requests),
        )
        # Each lane's slots. One more lane, which stays at slot 0, pads a step to its graph's size.
        self._slots = torch.zeros(
            cache.lanes + 1, self._width, dtype=torch.int32, device=self._network.device
        )
        self._live: dict[int, tuple[Request, Row]] = {}
        self._graphs: dict[int, Graphed] = {}
        self._recording = self._network.may_record and max(request.limit for request in requests) > BURST

    @torch.no_grad()
    def run(self, is_over: Callable[[list[int]], bool]) -> Iterator[list[Request]]:
        """Write every request's reply. Yields those that have just ended."""
        while self._waiting or self._live:
            has_room = self._lanes - len(self._live) >= min(len(self._waiting), REFILL_SHARE * self._lanes)
            written = (self._admit() if has_room else {}) or self._decode()
            ended = []
            for lane, tokens in written.items():
                request, row = self._live[lane]
                for token in tokens:
                    request.add(token, self._dtype)
                    if len(request.reply) == request.limit or is_over(request.reply):
                        self._cache.release(row)
                        del self._live[lane]
                        ended.append(request)
                        break
            yield ended

    def _admit(self) -> dict[int, list[int]]:
        """Encode as many waiting prompts as there is room for. Returns each one's lane and first token."""
        lanes = []
        for lane in (lane for lane in range(self._lanes) if lane not in self._live):
            request = self._waiting[0] if self._waiting else None
            if request is None or (row := self._cache.claim(request.prompt, request.limit - 1)) is None:
                break
            self._live[lane] = self._waiting.popleft(), row
            lanes.append(lane)
        if not lanes:
            return {}
        put, rows = self._network.put, [self._live[lane][1] for lane in lanes]
        slots = np.zeros((len(rows), self._width), dtype=np.int32)
        for place, row in enumerate(rows):
            slots[place, : len(row.slots)] = row.slots
        self._slots[put(torch.tensor(lanes))] = put(torch.from_numpy(slots))
        draws = put(torch.tensor([self._live[lane][0].draw(0) for lane in lanes]))
        first = [
            choose(logits, self._temperature, draws[here]) for here, logits in self._cache.encode(rows, lanes)
        ]
        return dict(zip(lanes, torch.cat(first)[:, None].tolist(), strict=True))

    def _decode(self) -> dict[int, list[int]]:
        """Take a few steps. Returns each lane's tokens, of which those after a reply's end mean nothing."""
        requests = [request for request, _ in self._live.values()]
        count = min(BURST if self._recording else 1, max(r.limit - len(r.reply) for r in requests))
        size = next(s for s in GRAPH_SIZES if s >= len(requests)) if self._recording else len(requests)

        def padded(values: Sequence[float], filler: float) -> Tensor:
            return self._network.put(torch.tensor([*values, *[filler] * (size - len(values))]))

        tokens = padded([request.reply[-1] for request in requests], 0)
        lanes = padded(list(self._live), self._lanes)
        positions = padded([len(request.prompt) + len(request.reply) - 1 for request in requests], 0)
        last = padded([len(request.prompt) + request.limit - 2 for request in requests], 0)
        written = []
        for step in range(count):
            draws = padded([r.draw(len(r.reply) + step) for r in requests if self._temperature], 0.0)
            # A row that is past its limit stays in its own last slot.
            tokens = self._replayed(tokens, torch.minimum(positions + step, last), lanes, draws)
            written.append(tokens)
        return dict(zip(self._live, torch.stack(written, dim=1).tolist(), strict=False))

    def _replayed(self, *inputs: Tensor) -> Tensor:
        size = len(inputs[0])
        if self._recording and size not in self._graphs:
            tokens, positions, lanes, draws = inputs
            idle = tokens, torch.zeros_like(positions), torch.full_like(lanes, self._lanes), draws
            try:
                self._graphs[size] = Graphed(self._step, idle, self._network.device)
            except NotRecordable:
                self._network.stop_recording()
                self._recording = False
        return self._graphs[size](*inputs)[0].clone() if self._recording else self._step(*inputs)[0]

    def _step(self, tokens: Tensor, positions: Tensor, lanes: Tensor, draws: Tensor) -> list[Tensor]:
        logits = self._cache.step(tokens.clamp_min(0), positions, lanes, self._slots)
        return [choose(logits, self._temperature, draws).to(tokens.device)]
