"""Fitted probes for every layer and label set, the scaling they are fitted in, and the choice of layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from probekit.probes.examples import Block, Examples
from probekit.stats.ranking import aurocs


@dataclass(frozen=True)
class LinearProbes:
    """A vector's score is `(x - mean) @ weight + bias`, in the units of the activations."""

    mean: Tensor  # (layers, width)
    weight: Tensor  # (layers, width, label sets)
    bias: Tensor  # (layers, label sets)
    query: Tensor | None = None  # like `weight`: its softmax weighs a row's tokens, which else count equally

    def slot_scores(self, block: Block) -> Tensor:
        """(layers, rows, slots, label sets)"""
        return self._project(block, self.weight) + self.bias.to(block.states.device)[:, None, None]

    def scores(self, examples: Examples) -> Tensor:
        """(layers, rows, options, label sets), on the CPU.

        Options get log-probabilities, and minus infinity where a question has fewer. Any other row has one
        score, which is above zero where its label is judged true.
        """
        most = max(examples.store.sizes[row] for row in examples.rows)
        parts = []
        for block in examples.blocks():
            scores, absent = self.slot_scores(block), ~block.mask[..., None]
            if examples.has_options:
                scores = scores.masked_fill(absent, -torch.inf).log_softmax(dim=2)
                scores = functional.pad(scores, (0, 0, 0, most - scores.shape[2]), value=-torch.inf)
            else:
                attention = (
                    torch.zeros_like(scores) if self.query is None else self._project(block, self.query)
                )
                scores = (attention.masked_fill(absent, -torch.inf).softmax(dim=2) * scores).sum(
                    2, keepdim=True
                )
            parts.append(scores.cpu())
        return torch.cat(parts, dim=1)

    def averaged(self, examples: Examples) -> Tensor:
        """(rows, options): the true labels' probe, averaged over its layers."""
        return self.scores(examples).mean(dim=0)[..., 0]

    def _project(self, block: Block, directions: Tensor) -> Tensor:
        centred = (block.states - self.mean.to(block.states.device)[:, None, None]).flatten(1, 2)
        return (centred @ directions.to(centred.device)).unflatten(1, block.mask.shape)

    def true_labels_at(self, positions: Sequence[int]) -> "LinearProbes":
        """Label set 0, at these positions among the layers."""
        index = list(positions)
        query = None if self.query is None else self.query[index, :, :1]
        return LinearProbes(self.mean[index], self.weight[index, :, :1], self.bias[index, :1], query)

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @classmethod
    def joined(cls, groups: Sequence["LinearProbes"]) -> "LinearProbes":
        return cls(**{name: torch.cat([g.tensors()[name] for g in groups]) for name in groups[0].tensors()})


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
