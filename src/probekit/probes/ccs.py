"""Contrast-consistent search (Burns et al., 2022). Labels give the direction nothing but its sign."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from probekit.data.subjects import claim, is_negated
from probekit.engine.trainer import trainer_on
from probekit.errors import ProbekitError
from probekit.probes.closed_form import class_means
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.splits import Record

RESTARTS = 10
STEPS = 300
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.01
MIN_PAIRS = 10


class ConsistentProbes(LightningModule):
    """Minimises (p + q - 1)^2 + min(p, q)^2, where p and q score a claim and its negation."""

    def __init__(self, data: Standardised, pairs: Tensor) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._data, self._pairs = data, pairs.to(data.mean.device)
        is_claim = torch.zeros(len(data.examples), 1, dtype=torch.long)
        is_claim[pairs[0]] = 1
        sides, self._centre = class_means(data, is_claim)
        self._sides = nn.functional.normalize(sides, dim=1)
        layers, width = data.mean.shape
        start = torch.randn(width, RESTARTS, generator=torch.Generator().manual_seed(0)) / width**0.5
        self.direction = nn.Parameter(start.to(data.mean.device).repeat(layers, 1, 1))
        self.offset = nn.Parameter(data.mean.new_zeros(layers, RESTARTS))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def training_step(self, _: object) -> None:
        optimiser = self.optimizers()
        assert not isinstance(optimiser, list)
        optimiser.zero_grad()
        # The gradient passes through the small table of scores, so that the rows need not fit in memory.
        weight, bias = self._probe()
        projections = self._projections(weight).requires_grad_()
        self.manual_backward(self._losses(projections + bias[:, None]).sum(), retain_graph=True)
        assert projections.grad is not None
        pulled = sum(projections.grad[:, block.rows].mT @ block.row_means() for block in self._data)
        self.manual_backward((weight.mT * pulled).sum())
        optimiser.step()

    @torch.no_grad()
    def best(self) -> tuple[Tensor, Tensor]:
        """Each layer's restart of lowest loss: weight (layers, width, 1) and bias (layers, 1)."""
        weight, bias = self._probe()
        index = self._losses(self._projections(weight) + bias[:, None]).argmin(dim=1, keepdim=True)
        return weight.take_along_dim(index[:, None], dim=2), bias.take_along_dim(index, dim=1)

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
    module = ConsistentProbes(data, negation_pairs(data.examples.records))
    with trainer_on(data.examples.device, max_epochs=1) as trainer:
        trainer.fit(module, train_dataloaders=range(STEPS))
    weight, bias = module.best()
    signs = torch.where((weight * class_means(data, labels)[0]).sum(dim=1) < 0, -1.0, 1.0)
    return data.in_raw_units(weight * signs[:, None], bias * signs)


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
