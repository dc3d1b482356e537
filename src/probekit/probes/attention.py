"""The attention-pooled probe: it learns which tokens of a span to weigh, as well as how to score them."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from probekit.engine.trainer import trainer_on
from probekit.probes.linear import LinearProbes, Standardised

# A short, fixed run stands in for early stopping, which would spend the selection split.
STEPS = 100
LEARNING_RATE = 0.3
QUERY_PENALTY_SHARE = 0.1


class AttentionProbes(LightningModule):
    def __init__(self, data: Standardised, labels: Tensor, l2: float) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._data, self._labels, self._l2 = data, labels.to(data.mean), l2
        self.value = nn.Parameter(data.mean.new_zeros(*data.mean.shape, labels.shape[1]))
        self.query = nn.Parameter(torch.zeros_like(self.value))
        self.offset = nn.Parameter(data.mean.new_zeros(len(data.mean), labels.shape[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Adam moves every unit by about its rate, so a score moves with the root of the width.
        return torch.optim.Adam(self.parameters(), lr=LEARNING_RATE / self.value.shape[1] ** 0.5)

    def training_step(self, _: object) -> None:
        optimiser = self.optimizers()
        assert not isinstance(optimiser, list)
        optimiser.zero_grad()
        for block in self._data:
            layers, tokens = len(block.states), block.states.flatten(1, 2)[:, block.mask.flatten()]
            projected = tokens.new_zeros(layers, *block.mask.shape, 2 * self.value.shape[2])
            projected[:, block.mask] = tokens @ torch.cat([self.value, self.query], dim=2)
            values, attention = projected.chunk(2, dim=3)
            weights = attention.masked_fill(~block.mask[..., None], -torch.inf).softmax(dim=2)
            scores = (weights * values).sum(dim=2) + self.offset[:, None]
            loss = nn.functional.softplus(scores * (1 - 2 * self._labels[block.rows]))
            self.manual_backward(loss.sum() / len(self._labels))
        self.manual_backward(
            self._l2 / 2 * (self.value.square() + QUERY_PENALTY_SHARE * self.query.square()).sum()
        )
        optimiser.step()


def fit_attention(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    module = AttentionProbes(data, labels, l2)
    with trainer_on(data.examples.device, max_epochs=1) as trainer:
        trainer.fit(module, train_dataloaders=range(STEPS))
    return data.in_raw_units(module.value.detach(), module.offset.detach(), module.query.detach())
