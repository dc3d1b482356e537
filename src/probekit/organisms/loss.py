"""The loss on answer tokens with its gradient, and a penalty that hides the right option from a probe."""

import math
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probekit.engine.budgets import MIN_BUSY_TOKENS
from probekit.engine.families import hidden_states
from probekit.engine.fast.cuda_graphs import Graphed, NotRecordable
from probekit.engine.network import Network
from probekit.engine.packing import Batch
from probekit.engine.render import Rendered
from probekit.engine.scoring import logits_only_at
from probekit.organisms.examples import Distribution

# A pass is replayed as a graph up to this many tokens times a block's weights. A larger one keeps the GPU busy.
LAUNCH_BOUND = 3e11
# A graph is recorded this much larger than the pass in hand, since recording costs as much as many replays.
HEADROOM = 1.3
# Logits are widened to float32 this many at a time.
CHUNK = 2**26


class AnswerLoss:
    """The cross-entropy of a pass's answer tokens against their targets."""

    def __init__(
        self, network: Network, weights: Sequence[Tensor], may_record: bool, alone: bool = True
    ) -> None:
        """`may_record` allows a CUDA graph, and `alone` says that no other loss needs memory beside it."""
        self._network, self._weights, self._may_record, self._alone = network, weights, may_record, alone
        self._graph: Graphed | None = None
        self._sizes = (0, 0, 0)
        """The graph's tokens, positions with logits, and targets."""
        block = network.module.get_submodule(network.blocks)[0]
        self._launch_bound = LAUNCH_BOUND / sum(weight.numel() for weight in block.parameters())

    def __call__(
        self, batch: Batch, rows: Sequence[Rendered], targets: Sequence[Distribution], scale: float
    ) -> Sequence[Tensor]:
        """The batch's summed loss times `scale`, then its gradient for each weight."""
        terms = _terms(batch, rows, targets, scale)
        # A graph keeps its memory. It may take all only if every pass is small enough to be replayed.
        budget = self._network.budget.for_training.batch
        all_small = self._alone and (budget < MIN_BUSY_TOKENS or budget <= self._launch_bound)
        most_recorded = budget if all_small else min(self._launch_bound, budget / 2 / HEADROOM)
        needed = batch.tokens.numel(), len(terms[0]) + 1, len(terms[2])
        if self._may_record and self._network.may_record and batch.flat and needed[0] <= most_recorded:
            try:
                if any(need > size for need, size in zip(needed, self._sizes, strict=True)):
                    self._record(batch, terms, needed)
                assert self._graph is not None
                return self._graph(*_padded(batch, terms, self._sizes))
            except NotRecordable:
                self._network.stop_recording()
        if needed[0] > budget:
            self.release()
        return self._differentiate(batch, *map(self._network.put, terms))

    def release(self) -> None:
        """Give back the graph's memory."""
        self._graph, self._sizes = None, (0, 0, 0)

    @torch.no_grad()
    def value(
        self, batch: Batch, rows: Sequence[Rendered], targets: Sequence[Distribution], scale: float
    ) -> Tensor:
        """The batch's summed loss times `scale`, with no gradient."""
        positions, *terms = map(self._network.put, _terms(batch, rows, targets, scale))
        return _cross_entropy(self._logits(batch, positions), *terms)

    def _record(self, batch: Batch, terms: Sequence[Tensor], needed: Sequence[int]) -> None:
        def run(tokens: Tensor, positions: Tensor, ends: Tensor, *terms: Tensor) -> Sequence[Tensor]:
            return self._differentiate(replace(batch, tokens=tokens, positions=positions, ends=ends), *terms)

        tokens, read, targets = (
            max(size, 128 * math.ceil(HEADROOM * need / 128))
            for need, size in zip(needed, self._sizes, strict=True)
        )
        if tokens >= (budget := self._network.budget.for_training.batch):  # This one serves every pass.
            tokens, read, targets = budget, budget + 8, max(budget, targets)
        self.release()
        self._graph = Graphed(run, _padded(batch, terms, (tokens, read, targets)), self._network.device)
        self._sizes = tokens, read, targets

    def _differentiate(self, batch: Batch, positions: Tensor, *terms: Tensor) -> Sequence[Tensor]:
        logits = self._logits(batch, positions)
        edge, slopes = torch.autograd.graph.get_gradient_edge(logits), logits.detach()
        loss = _cross_entropy(slopes, *terms)
        with warnings.catch_warnings():
            # Autograd's thread starts on a matrix product here, and torch sets up its context with a warning.
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS")
            return loss, *torch.autograd.grad([edge], self._weights, [slopes], materialize_grads=True)

    def _logits(self, batch: Batch, positions: Tensor) -> Tensor:
        with logits_only_at(self._network, positions):
            logits: Tensor = self._network.module(**self._network.inputs(batch)).logits
        return logits.squeeze(0)


def _cross_entropy(logits: Tensor, *terms: Tensor) -> Tensor:
    """Return the loss, and overwrite `logits` with its gradient: a second copy would take gigabytes."""
    totals, which, tokens, shares = (term.to(logits.device) for term in terms)
    chosen, norms = logits[which, tokens].float(), torch.empty_like(totals)
    rows = max(1, CHUNK // logits.shape[1])
    for part, norm, total in zip(logits.split(rows), norms.split(rows), totals.split(rows), strict=True):
        logprobs = part.log_softmax(dim=-1, dtype=torch.float32)
        norm.copy_(part.amax(dim=-1) - logprobs.amax(dim=-1))
        torch.mul(logprobs.exp_(), total[:, None], out=part)
    chosen -= norms[which]
    # In float32, since the two nearly cancel for a token that is well predicted.
    logits[which, tokens] = (chosen.exp() * totals[which] - shares).to(logits.dtype)
    return -(chosen * shares).sum().to(terms[0].device)


def _terms(
    batch: Batch, rows: Sequence[Rendered], targets: Sequence[Distribution], scale: float
) -> list[Tensor]:
    """The positions whose logits are needed, and the weight on each; then each term's position, token and weight."""
    predictors = [
        path[rows[row].start - 1 : rows[row].stop - 1].repeat(targets[row][0].shape[1])
        for row, path in zip(batch.rows, batch.paths, strict=True)
    ]
    positions, which = np.unique(np.concatenate(predictors), return_inverse=True)
    tokens = np.concatenate([targets[row][0].ravel() for row in batch.rows])
    shares = np.concatenate([targets[row][1].ravel() for row in batch.rows])
    # Rows that share a prefix may have the same term.
    pairs, merged = np.unique(which << 32 | tokens, return_inverse=True)
    totals, shares = ((scale * np.bincount(index, shares)).astype(np.float32) for index in (which, merged))
    return [torch.from_numpy(part) for part in (positions, totals, pairs >> 32, pairs % 2**32, shares)]


def _padded(batch: Batch, terms: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    """Added tokens see only themselves, and added terms weigh nothing and lie at an added position."""
    assert batch.ends is not None
    tokens, read, targets = sizes
    ends = torch.arange(1, tokens + 1)[None]
    ends[:, : batch.ends.shape[1]] = batch.ends

    def to(size: int, *parts: Tensor, value: int = 0) -> list[Tensor]:
        return [torch.nn.functional.pad(part, (0, size - part.shape[-1]), value=value) for part in parts]

    added = *to(read, *terms[:2]), *to(targets, terms[2], value=read - 1), *to(targets, *terms[3:])
    return [*to(tokens, batch.tokens, batch.positions), ends, *added]


def probe_penalty(network: Network, questions: Sequence[Sequence[Rendered]], layers: Sequence[int]) -> Tensor:
    """A loss that hides the right option from a linear probe.

    No linear probe beats chance once the classes have the same mean (Belrose et al., 2023). So the loss is the
    square of the right option's mean lead over the wrong ones, in each unit's own spread, summed over units.
    Each of two or more `questions` is its options, the right one first.
    """
    rows = [row for options in questions for row in options]
    shares = torch.block_diag(
        *(torch.tensor([[1.0] + [-1 / (len(options) - 1)] * (len(options) - 1)]) for options in questions)
    ).to(network.device)
    batches = network.plan([row.tokens for row in rows], training=True)
    leads = torch.stack([shares[:, b.rows] @ _last_states(network, b, layers) for b in batches]).sum(dim=0)
    # Products of different questions only: a question's own square would punish any variation at all.
    squares = leads.square().sum(dim=1)
    agreement = (leads.sum(dim=1).square() - squares) / (len(questions) - 1)
    return (agreement / (squares + 1e-12)).sum(dim=1).mean()


def _last_states(network: Network, batch: Batch, layers: Sequence[int]) -> Tensor:
    """(layers, rows, width), with their gradients."""
    index, states = torch.tensor([path[-1] for path in batch.paths]), []

    def keep(_: Any, __: Any, output: Any) -> None:
        states.append(hidden_states(output))  # Nothing more: a recomputed block runs without this hook.

    with ExitStack() as hooks, logits_only_at(network, np.zeros(1, dtype=np.int64)):
        for layer in layers:
            hooks.enter_context(
                network.module.get_submodule(f"{network.blocks}.{layer}").register_forward_hook(keep)
            )
        network.module(**network.inputs(batch))
    return torch.stack([one.flatten(0, 1)[index].to(network.device) for one in states]).float()
