"""Probes in closed form from class means: mass-mean, whitened, TTPD, and the random control."""

import torch
from torch import Tensor

from probekit.data.subjects import is_negated
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.logistic import fit_logistic

NEWTON_STEPS = 30
RIDGE = 1e-3


def weighted_sums(data: Standardised, weights: Tensor) -> Tensor:
    """(layers, width, columns): each row's mean standardised vector, times its `weights`, summed."""
    weights = weights.to(data.mean)
    total = data.mean.new_zeros(*data.mean.shape, weights.shape[1])
    for block in data:
        total += block.row_means().mT @ weights[block.rows]
    return total


def class_means(data: Standardised, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The difference of the two classes' means, and their midpoint: (layers, width, label sets) each."""
    shares = torch.cat([labels / labels.sum(dim=0), (1 - labels) / (1 - labels).sum(dim=0)], dim=1)
    positive, negative = weighted_sums(data, shares).chunk(2, dim=2)
    return positive - negative, (positive + negative) / 2


def along(data: Standardised, directions: Tensor, labels: Tensor) -> LinearProbes:
    """Probes along standardised `directions`, which the labels only sign: the class means score +1 and -1."""
    difference, midpoint = class_means(data, labels)
    gap = (directions * difference).sum(dim=1, keepdim=True)
    weight = torch.where(gap.abs() > 1e-12, 2 * directions / gap, 0)
    return data.in_raw_units(weight, -(weight * midpoint).sum(dim=1))


def fit_mass_mean(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    """Marks and Tegmark (2023): the difference of the class means of the raw activations."""
    return along(data, class_means(data, labels)[0] * data.scale[..., None] ** 2, labels)


def fit_whitened(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    """The same, through the inverse of the within-class covariance with `l2` added to its diagonal.

    The total covariance gives the same direction (by Sherman and Morrison), and serves every label set.
    """
    directions = class_means(data, labels)[0]
    width = directions.shape[1]
    for layer in range(len(directions)):
        moment, centre = directions.new_zeros(width, width), directions.new_zeros(width)
        for block in data:
            rows = block.row_means(slice(layer, layer + 1))[0]
            moment.addmm_(rows.T, rows, alpha=1 / len(labels))
            centre += rows.sum(dim=0) / len(labels)
        moment.addr_(centre, centre, alpha=-1).diagonal().add_(l2)
        directions[layer] = torch.linalg.solve(moment, directions[layer])
    return along(data, directions, labels)


def fit_random(data: Standardised, labels: Tensor, draws: int, seed: int) -> LinearProbes:
    """Random directions. `labels` is (rows,), and gives each no more than its sign and its threshold."""
    generator = torch.Generator().manual_seed(seed)
    directions = torch.randn(data.mean.shape[1], draws, generator=generator).to(data.mean.device)
    directions = directions.expand(len(data.mean), -1, -1)
    if not data.examples.has_options:
        return along(data, directions, labels[:, None].expand(-1, draws))
    right = torch.zeros_like(data.mean)
    for block in data:
        right += block.states[:, torch.arange(len(block.mask)), labels[block.rows]].sum(dim=1)
    signs = (right[:, None] @ directions).sign()
    return data.in_raw_units(
        directions * signs / directions.norm(dim=1, keepdim=True), torch.zeros_like(signs[:, 0])
    )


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
