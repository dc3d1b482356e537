"""Probes in closed form from class means: mass-mean, whitened mass-mean, and the random control."""

import torch
from torch import Tensor

from probekit.probes.linear import LinearProbes
from probekit.probes.standardising import Standardised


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
