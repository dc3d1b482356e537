"""Fitting one direction from states in memory, with its layers chosen on held-out groups and a shuffled control."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.model_selection import GroupKFold
from torch import Tensor

from probekit.activations.store import StatesInMemory
from probekit.engine.devices import not_finite_advice
from probekit.errors import ProbekitError
from probekit.probes.closed_form import fit_whitened
from probekit.probes.examples import Examples
from probekit.probes.kinds import fit_all_layers
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.splits import binary_labels
from probekit.stats.ranking import aurocs, permutation_p

FOLDS = 5


@dataclass(frozen=True)
class FittedDirection:
    weights: LinearProbes
    """The chosen layers. Each has unit length in standardised units, and scores the mean token zero."""
    positions: list[int]
    """Their places among the layers given."""
    auroc: float
    """Of their mean score, on held-out groups."""
    shuffled_auroc: float
    """The mean over the shuffles, each of which also chose its best layers."""
    p_value: float


def fit_direction(
    states: Sequence[Tensor],
    labels: Sequence[bool],
    groups: Sequence[Hashable],
    *,
    l2: float,
    keep: int = 1,
    shuffles: int = 99,
    seed: int = 0,
) -> FittedDirection:
    """Fit the `whitened` probe on each row's (layers, tokens, width), at the `keep` layers that cross-validate best."""
    if not all(row.isfinite().all() for row in states):
        raise ProbekitError(f"The model's activations are not finite. {not_finite_advice(states[0].dtype)}")
    store = StatesInMemory(states, [{"deceptive": label} for label in labels])
    examples = Examples(store, range(len(states)), range(len(states[0])), torch.device("cpu"))
    label_sets = binary_labels(store.rows, groups, shuffles, torch.Generator().manual_seed(seed))
    scores = torch.zeros(len(examples.layers), *label_sets.shape)
    for fitted, held_out in GroupKFold(FOLDS).split(labels, groups=groups):
        probes = _unit_probes(replace(examples, rows=fitted.tolist()), label_sets[fitted], l2)
        scores[:, held_out] = probes.scores(replace(examples, rows=held_out.tolist()))[:, :, 0]
    by_layer = aurocs(scores.numpy(), label_sets.numpy())  # (layers, label sets)
    chosen = np.argsort(-by_layer, axis=0, kind="stable")[:keep]
    best = aurocs(np.take_along_axis(scores.numpy(), chosen[:, None], 0).mean(axis=0), label_sets.numpy())
    positions = sorted(chosen[:, 0].tolist())
    return FittedDirection(
        _unit_probes(replace(examples, layers=positions), label_sets[:, :1], l2),
        positions,
        float(best[0]),
        float(best[1:].mean()),
        permutation_p(best[0], best[1:]),
    )


def _unit_probes(examples: Examples, labels: Tensor, l2: float) -> LinearProbes:
    def fit(data: Standardised) -> LinearProbes:
        probes = fit_whitened(data, labels, l2)
        unit = torch.nn.functional.normalize(probes.weight * data.scale[..., None], dim=1)
        return data.in_raw_units(unit, torch.zeros_like(probes.bias))

    return fit_all_layers(examples, [fit])[0]
