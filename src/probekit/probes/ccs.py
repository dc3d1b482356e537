"""Contrast-consistent search (Burns et al., 2022). Labels give the direction nothing but its sign."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from probekit.data.subjects import claim, is_negated
from probekit.errors import ProbekitError
from probekit.probes.closed_form import class_means
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.module import ProbeDataModule, ProbeModule, TrainingRows
from probekit.probes.splits import Record

RESTARTS = 10
STEPS = 300
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.01
MIN_PAIRS = 10


class CcsProbe(ProbeModule):
    """Fits a probe without labels, by AdamW from ten starts. `probekit.probe` runs it for 300 epochs.

    It minimises (p + q - 1)^2 + min(p, q)^2, where p and q score a claim and its negation.

    Args:
        data: Statements together with their negations.
    """

    kind = "ccs"

    def __init__(self, data: ProbeDataModule | TrainingRows) -> None:
        super().__init__(data)
        rows = self._data
        pairs = negation_pairs(rows.examples.records)
        self._pairs = pairs.to(rows.mean.device)
        is_claim = torch.zeros(len(rows.examples), 1, dtype=torch.long)
        is_claim[pairs[0]] = 1
        sides, self._centre = class_means(rows, is_claim)
        self._sides = nn.functional.normalize(sides, dim=1)
        layers, width = rows.mean.shape
        start = torch.randn(width, RESTARTS, generator=torch.Generator().manual_seed(0)) / width**0.5
        self.direction = nn.Parameter(start.to(rows.mean.device).repeat(layers, 1, 1))
        self.offset = nn.Parameter(rows.mean.new_zeros(layers, RESTARTS))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def optimise(self, optimiser: Any) -> Tensor:
        optimiser.zero_grad()
        # The gradient passes through the small table of scores, so that the rows need not fit in memory.
        weight, bias = self._probe()
        projections = self._projections(weight).requires_grad_()
        losses = self._losses(projections + bias[:, None])
        self.manual_backward(losses.sum(), retain_graph=True)
        assert projections.grad is not None
        pulled = sum(projections.grad[:, block.rows].mT @ block.row_means() for block in self._data)
        self.manual_backward((weight.mT * pulled).sum())
        optimiser.step()
        return losses.amin(dim=1).sum() * self._labels.shape[1]  # Every label set has the same probe.

    @torch.no_grad()
    def fitted(self) -> LinearProbes:
        """Return each layer's restart of lowest loss, signed by each label set."""
        weight, bias = self._probe()
        index = self._losses(self._projections(weight) + bias[:, None]).argmin(dim=1, keepdim=True)
        weight, bias = weight.take_along_dim(index[:, None], dim=2), bias.take_along_dim(index, dim=1)
        signs = torch.where((weight * class_means(self._data, self._labels)[0]).sum(dim=1) < 0, -1.0, 1.0)
        return self._data.in_raw_units(weight * signs[:, None], bias * signs)

    def _probe(self) -> tuple[Tensor, Tensor]:
        # Blind to what tells a claim from a negation, which would solve the task and say nothing of truth.
        weight = self.direction - self._sides * (self._sides.mT @ self.direction)
        return weight, self.offset - (weight * self._centre).sum(dim=1)

    def _projections(self, weight: Tensor) -> Tensor:
        return torch.cat([block.row_means() @ weight.detach() for block in self._data], dim=1)

    def _losses(self, scores: Tensor) -> Tensor:
        p, q = (scores[:, side].sigmoid() for side in self._pairs)
        return ((p + q - 1).square() + torch.minimum(p, q).square()).mean(dim=1)


def fit_ccs(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    module = CcsProbe(TrainingRows(data, labels))
    module.fit_alone(STEPS)
    return module.fitted()


def negation_pairs(records: Sequence[Record]) -> Tensor:
    """(2, pairs): the rows of claims, and of their negations."""
    sides: dict[tuple[str, ...], dict[bool, int]] = defaultdict(dict)
    for row, record in enumerate(records):
        if "statement" in record:
            sides[claim(record["statement"])][is_negated(record["statement"])] = row
    pairs = [(rows[False], rows[True]) for rows in sides.values() if len(rows) == 2]
    if len(pairs) < max(MIN_PAIRS, len(records) / 4):
        raise ProbekitError(
            f"CCS needs statements together with their negations, and the {len(records)} training rows hold "
            f"only {len(pairs)} such pairs. Give it a store of each."
        )
    return torch.tensor(pairs).T
