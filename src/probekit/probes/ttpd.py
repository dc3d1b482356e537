"""TTPD (Bürger et al., 2024): a truth direction that holds for statements and their negations alike."""

import torch
from torch import Tensor

from probekit.data.subjects import is_negated
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes
from probekit.probes.logistic import fit_logistic
from probekit.probes.means import weighted_sums
from probekit.probes.standardising import Standardised

NEWTON_STEPS = 30
RIDGE = 1e-3


def fit_ttpd(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    negated = torch.tensor([is_negated(record.get("statement", "")) for record in data.examples.records])
    if not 0.1 <= negated.float().mean() <= 0.9:
        raise ProbekitError(
            f"TTPD needs both affirmative and negated statements, and {int(negated.sum())} of the "
            f"{len(negated)} training rows are negated. Give it a store of each."
        )
    truth = _truth_directions(data, labels, negated)
    polarity = fit_logistic(data, (~negated).long()[:, None], l2).weight * data.scale[..., None]
    directions = torch.stack([truth, polarity.expand_as(truth)], dim=3)  # (layers, width, label sets, 2)
    projections = torch.cat([block.row_means() @ directions.flatten(2) for block in data], dim=1)
    slopes, bias = _logistic_on_two(projections.unflatten(2, (-1, 2)), labels.to(projections.device))
    return data.in_raw_units((directions * slopes[:, None]).sum(dim=3), bias)


def _truth_directions(data: Standardised, labels: Tensor, negated: Tensor) -> Tensor:
    """Regress activations, centred within each data set, on truth and on truth times polarity."""
    truth = 2.0 * labels.T.double() - 1  # (label sets, rows)
    design = torch.stack([truth, truth * (1 - 2 * negated.double())], dim=2)
    weights = torch.linalg.pinv(design)[:, 0].T  # The first coefficient is a weighted sum of the rows.
    data_set = 2 * torch.tensor([data.examples.store.origin(row) for row in data.examples.rows]) + negated
    for one in data_set.unique():  # Centring the weights is the same as centring the activations.
        weights[data_set == one] -= weights[data_set == one].mean(dim=0)
    return weighted_sums(data, weights) * data.scale[..., None] ** 2


def _logistic_on_two(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Newton's method on (layers, rows, label sets, 2). Returns the two slopes and the bias of each."""
    scale = inputs.std(dim=1, keepdim=True).clamp(min=1e-12)
    slopes, biases = [], []
    for layer in inputs / scale:
        design = torch.cat([layer, torch.ones_like(layer[..., :1])], dim=2).transpose(0, 1).double()
        fitted, ridge = design.new_zeros(len(design), 3, 1), RIDGE * torch.eye(3).to(design)
        for _ in range(NEWTON_STEPS):
            chance = (design @ fitted).sigmoid()
            gradient = design.mT @ (chance - labels.T[..., None]) / len(labels) + RIDGE * fitted
            step = torch.linalg.solve(
                design.mT @ (design * chance * (1 - chance)) / len(labels) + ridge, gradient
            )
            fitted -= step
            if step.abs().max() < 1e-6:
                break
        slopes.append(fitted[:, :2, 0].float())
        biases.append(fitted[:, 2, 0].float())
    return torch.stack(slopes) / scale[:, 0], torch.stack(biases)
