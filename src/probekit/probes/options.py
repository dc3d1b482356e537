"""The study's truth probe: a softmax over each question's options, averaged over the best layers."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from probekit.probes.examples import Examples
from probekit.probes.linear import LinearProbes
from probekit.probes.logistic import fit_logistic


@dataclass(frozen=True)
class OptionProbe:
    """Label set 0 holds the true labels. The others are shuffles, and went through the same steps."""

    probes: LinearProbes
    chosen: Tensor
    """(kept layers, label sets): positions among the candidate layers."""

    def scores(self, examples: Examples) -> Tensor:
        """(rows, options, label sets): log-probabilities averaged over the chosen layers."""
        by_layer = option_logprobs(self.probes, examples)
        index = self.chosen[:, None, None].expand(-1, *by_layer.shape[1:])
        return by_layer.gather(0, index).mean(dim=0)


def fit_option_probe(
    fit: Examples, selection: Examples, l2: float, keep: int, shuffles: int, seed: int
) -> OptionProbe:
    """Fit on one split and choose layers on another. The rows to be scored play no part."""
    generator = torch.Generator().manual_seed(seed)
    probes = fit_logistic(fit, option_labels(fit, shuffles, generator), l2)
    labels = option_labels(selection, shuffles, generator)
    logprobs = option_logprobs(probes, selection)
    right = (logprobs.argmax(dim=2) == labels).sum(dim=1)
    # Below one, so it only breaks ties between layers that get as many right.
    confidence = (
        logprobs.gather(2, labels[None, :, None].expand(len(logprobs), -1, -1, -1)).exp().mean(dim=(1, 2))
    )
    return OptionProbe(probes, (right + confidence.double()).topk(keep, dim=0).indices)


def option_labels(examples: Examples, shuffles: int, generator: torch.Generator) -> Tensor:
    """(rows, 1 + shuffles): the right option, then options drawn at random within each question."""
    records = [examples.store.rows[row] for row in examples.rows]
    true = torch.tensor([record["options"].index(record["answer"]) for record in records])
    counts = torch.tensor([len(record["options"]) for record in records])
    drawn = (torch.rand(len(records), shuffles, generator=generator) * counts[:, None]).long()
    return torch.cat([true[:, None], drawn], dim=1)


def option_logprobs(probes: LinearProbes, examples: Examples) -> Tensor:
    """(layers, rows, options, label sets), on the CPU; minus infinity where a question has fewer options."""
    most = max(examples.store.sizes[row] for row in examples.rows)
    parts = []
    for block in examples.blocks():
        logprobs = (
            probes.slot_scores(block).masked_fill(~block.mask[..., None], -torch.inf).log_softmax(dim=2)
        )
        parts.append(functional.pad(logprobs, (0, 0, 0, most - logprobs.shape[2]), value=-torch.inf).cpu())
    return torch.cat(parts, dim=1)
