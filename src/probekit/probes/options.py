"""The study's truth probe: a softmax over each question's options, averaged over the best layers."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from probekit.probes.examples import Examples
from probekit.probes.kinds import fit_all_layers
from probekit.probes.linear import LinearProbes, averaged, choose_layers
from probekit.probes.logistic import fit_logistic
from probekit.probes.splits import option_labels


@dataclass(frozen=True)
class OptionProbe:
    """Label set 0 holds the true labels. The others are shuffles, and went through the same steps."""

    probes: LinearProbes
    chosen: Tensor
    """(kept layers, label sets): positions among the candidate layers."""

    def scores(self, examples: Examples) -> Tensor:
        """(rows, options, label sets): log-probabilities averaged over the chosen layers."""
        return averaged(self.probes.scores(examples), self.chosen)


def fit_option_probe(
    fit: Examples, selection: Examples, l2: float, keep: int, shuffles: int, seed: int
) -> OptionProbe:
    """Fit on one split and choose layers on another. The rows to be scored play no part."""
    generator = torch.Generator().manual_seed(seed)
    labels = option_labels(fit.records, shuffles, generator)
    (probes,) = fit_all_layers(fit, [partial(fit_logistic, labels=labels, l2=l2)])
    labels = option_labels(selection.records, shuffles, generator)
    return OptionProbe(probes, choose_layers(probes.scores(selection), labels, keep))
