"""Fitted probes for every layer and label set, the scaling they are fitted in, and the choice of layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from probekit.probes.examples import Block, Examples
from probekit.probes.pooling import RunningMean, pool_rows
from probekit.stats.ranking import aurocs


@dataclass(frozen=True)
class LinearProbes:
    """A vector's score is `(x - mean) @ weight + bias`, in the units of the activations."""

    mean: Tensor  # (layers, width)
    weight: Tensor  # (layers, width, label sets)
    bias: Tensor  # (layers, label sets)
    query: Tensor | None = None  # like `weight`: its softmax weighs a row's tokens, which else count equally
    pooling: str = "attention"  # or "rolling" or "decay": how `query` is used
    sign: int = 1  # -1 if a row's lowest window is its score, rather than its highest

    def scores(self, examples: Examples) -> Tensor:
        """(layers, rows, options, label sets), on the CPU.

        Options get log-probabilities, and minus infinity where a question has fewer. Any other row has one
        score, which is above zero where its label is judged true.
        """
        most = max(examples.store.sizes[row] for row in examples.rows)
        parts = []
        for block in examples.blocks():
            if examples.has_options:  # A bias would cancel among them.
                scores = self._project(block, self.weight).masked_fill(~block.mask[..., None], -torch.inf)
                scores = functional.pad(
                    scores.log_softmax(dim=2), (0, 0, 0, most - scores.shape[2]), value=-torch.inf
                )
            else:
                scores = self._row_scores(block)[:, :, None]
            parts.append(scores.cpu())
        return torch.cat(parts, dim=1)

    def averaged(self, examples: Examples) -> Tensor:
        """(rows, options): the true labels' probe, averaged over its layers."""
        return self.scores(examples).mean(dim=0)[..., 0]

    def score_row(self, states: Tensor) -> float:
        """Score one row's (layers, tokens, width) with the true labels' probe, averaged over its layers."""
        block = Block(
            slice(1), states.float()[:, None], states.new_ones(1, states.shape[1], dtype=torch.bool)
        )
        return float(self._row_scores(block).mean(dim=0)[0, 0])

    def _row_scores(self, block: Block) -> Tensor:
        """(layers, rows, label sets)"""
        values = self._project(block, self.weight)
        logits = torch.zeros_like(values) if self.query is None else self._project(block, self.query)
        return (
            pool_rows(values, logits, block.mask, self.pooling, self.sign)
            + self.bias.to(values.device)[:, None]
        )

    def _project(self, block: Block, directions: Tensor) -> Tensor:
        centred = (block.states - self.mean.to(block.states.device)[:, None, None]).flatten(1, 2)
        return (centred @ directions.to(centred.device)).unflatten(1, block.mask.shape)

    def true_labels_at(self, positions: Sequence[int]) -> "LinearProbes":
        """Label set 0, at these positions among the layers."""
        index = list(positions)
        sets = {name: tensor[index][..., :1] for name, tensor in self.tensors().items()}
        return self._with(sets | {"mean": self.mean[index]})

    def to(self, device: torch.device) -> "LinearProbes":
        return self._with({name: tensor.to(device) for name, tensor in self.tensors().items()})

    def _with(self, tensors: dict[str, Any]) -> "LinearProbes":
        return replace(self, **tensors)

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if isinstance(tensor, Tensor)}

    @classmethod
    def of(cls, tensors: dict[str, Tensor]) -> "LinearProbes":
        return cls(tensors["mean"], tensors["weight"], tensors["bias"], tensors.get("query"))

    @classmethod
    def joined(cls, groups: Sequence["LinearProbes"]) -> "LinearProbes":
        first = groups[0]
        return first._with({name: torch.cat([g.tensors()[name] for g in groups]) for name in first.tensors()})


class TokenScorer:
    """Gives a fitted probe's score at each token of some rows, whose states arrive in order and in pieces.

    That is the token's own score or, for a probe with attention, its running mean up to that token.
    """

    def __init__(self, probe: LinearProbes) -> None:
        self._probe, self._running = probe, RunningMean(probe.pooling)

    def __call__(self, states: Tensor) -> Tensor:
        """(layers, rows, tokens, width) -> (rows, tokens), averaged over the layers."""
        return self.pool(self.project(states))

    def project(self, states: Tensor) -> Tensor:
        """(layers, rows, tokens, width) -> (1 or 2, layers, rows, tokens): values, and any attention logits."""
        if self._probe.mean.device != states.device:
            self._probe = self._probe.to(states.device)
        probe = self._probe
        centred = (states.float() - probe.mean[:, None, None]).flatten(1, 2)
        directions = probe.weight if probe.query is None else torch.cat([probe.weight, probe.query], dim=2)
        return (centred @ directions).unflatten(1, states.shape[1:3]).permute(3, 0, 1, 2)

    def pool(self, projections: Tensor) -> Tensor:
        scores = (
            projections[0] if self._probe.query is None else self._running(projections[0], projections[1])
        )
        return (scores + self._probe.bias[:, :, None]).mean(dim=0)


def choose_layers(scores: Tensor, labels: Tensor, keep: int) -> Tensor:
    """(layers, rows, options, label sets) -> (keep, label sets): positions of the best layers, best first."""
    if scores.shape[2] > 1:
        right = (scores.argmax(dim=2) == labels).sum(dim=1)
        confidence = (
            scores.gather(2, labels[None, :, None].expand(len(scores), -1, -1, -1)).exp().mean(dim=(1, 2))
        )
        merit = right + confidence.double()  # Below one, so it only breaks ties.
    else:
        merit = torch.from_numpy(aurocs(scores[:, :, 0].numpy(), labels.numpy()))
        merit += 1e-9 * _correlation(scores[:, :, 0].double(), labels.double())  # Many layers may be perfect.
    return merit.topk(keep, dim=0).indices


def averaged(scores: Tensor, chosen: Tensor) -> Tensor:
    """(rows, options, label sets): each label set's scores, averaged over its chosen layers."""
    return scores.gather(0, chosen[:, None, None].expand(-1, *scores.shape[1:])).mean(dim=0)


def _correlation(scores: Tensor, labels: Tensor) -> Tensor:
    centred = scores - scores.mean(dim=1, keepdim=True)
    return torch.cosine_similarity(centred, (labels - labels.mean(dim=0))[None], dim=1)


class Distance:
    """Measures how far a row lies from a probe's training rows, in standardised units. It may come in pieces."""

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        self._mean, self._scale = mean[:, None], scale[:, None]
        self._count, self._squares, self._sum = 0, 0.0, torch.zeros_like(mean)

    def add(self, states: Tensor) -> "Distance":
        """Take the row's next (layers, tokens, width)."""
        standard = (states.to(self._mean) - self._mean) / self._scale
        self._count, self._sum = self._count + states.shape[1], self._sum + standard.sum(dim=1)
        self._squares += float(standard.square_().mean(dim=(0, 2)).sum())
        return self

    def mean_squares(self) -> tuple[float, float]:
        """Return that of its tokens, which shows odd ones, and that of their mean, which shows a new topic."""
        return self._squares / self._count, float((self._sum / self._count).square().mean())


class Standardised:
    """The examples' blocks, standardised. They can be gone through any number of times."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self._kept = list(examples.blocks()) if examples.fits_in_memory else None
        self.count = 0
        mean = squares = torch.zeros((), dtype=torch.float64, device=examples.device)
        for block in self._kept or examples.blocks():
            real = block.states.flatten(1, 2) if block.mask.all() else block.states[:, block.mask]
            size, block_mean = real.shape[1], real.mean(dim=1)
            block_squares = torch.stack(
                [(x - m).square_().sum(dim=0) for x, m in zip(real, block_mean, strict=True)]
            )
            # Merged about the means, since a few units of a residual stream are huge and nearly constant.
            shift = block_mean.double() - mean
            squares = squares + block_squares + shift.square() * self.count * size / (self.count + size)
            self.count += size
            mean = mean + shift * size / self.count
        self.mean = mean.float()  # (layers, width)
        deviation = (squares / self.count).sqrt().float()
        # A constant unit stays at zero, rather than having its rounding error blown up.
        self.scale = torch.where(deviation > 1e-6 * self.mean.abs().clamp(min=1), deviation, 1.0)
        for block in self._kept or ():
            self._standardise(block)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._kept) if self._kept else map(self._standardise, self.examples.blocks())

    def in_raw_units(self, weight: Tensor, bias: Tensor, query: Tensor | None = None) -> LinearProbes:
        """Turn a probe on standardised activations into one on raw activations."""
        scale = self.scale[..., None]
        return LinearProbes(self.mean, weight / scale, bias, None if query is None else query / scale)

    def release(self) -> None:
        """A Trainer's reference cycles would hold the blocks until the next garbage collection."""
        self._kept = None

    def _standardise(self, block: Block) -> Block:
        block.states.sub_(self.mean[:, None, None]).div_(self.scale[:, None, None])
        if not block.mask.all():
            block.states.mul_(block.mask[..., None])
        return block
