"""Probes that learn which tokens of a span to weigh, as well as how to score them."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from probekit.arguments import check_choice
from probekit.errors import ProbekitError
from probekit.probes.alarms import alarm_sign
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.module import ProbeDataModule, ProbeModule, TrainingRows
from probekit.probes.pooling import pool_rows

AttentionKind = Literal["attention", "rolling", "decay"]

# A short, fixed run stands in for early stopping, which would spend the selection split.
STEPS = 100
LEARNING_RATE = 0.3
QUERY_PENALTY_SHARE = 0.1


class AttentionProbe(ProbeModule):
    """Fits an attention-weighted probe by Adam, from zero. `probekit.probe` runs it for 100 epochs.

    Args:
        data: Statements or transcripts, cached with `pool="tokens"`.
        kind: `attention` weighs a whole row at once. `rolling` takes the most alarming window of ten tokens, and
            `decay` the most alarming of means whose weights fade with distance.
        l2: The penalty on the weights, in standardised units.
    """

    def __init__(
        self, data: ProbeDataModule | TrainingRows, kind: AttentionKind = "attention", l2: float = 0.1
    ) -> None:
        super().__init__(data)
        self.save_hyperparameters(ignore="data")
        check_choice(kind=(kind, AttentionKind))
        store, mean = self._data.examples.store.manifest, self._data.mean
        if store["pool"] != "tokens" or self._data.examples.has_options:
            raise ProbekitError(f"The {kind} probe needs every token. Cache the rows with --pool tokens.")
        self.kind, self._l2, self._sign = kind, l2, alarm_sign(store["kind"])
        self.value = nn.Parameter(mean.new_zeros(*mean.shape, self._labels.shape[1]))
        self.query = nn.Parameter(torch.zeros_like(self.value))
        self.offset = nn.Parameter(mean.new_zeros(len(mean), self._labels.shape[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Adam moves every unit by about its rate, so a score moves with the root of the width.
        return torch.optim.Adam(self.parameters(), lr=LEARNING_RATE / self.value.shape[1] ** 0.5)

    def optimise(self, optimiser: Any) -> Tensor:
        optimiser.zero_grad()
        penalty = self._l2 / 2 * (self.value.square() + QUERY_PENALTY_SHARE * self.query.square()).sum()
        self.manual_backward(penalty)
        total = penalty.detach()
        for block in self._data:
            layers, tokens = len(block.states), block.states.flatten(1, 2)[:, block.mask.flatten()]
            projected = tokens.new_zeros(layers, *block.mask.shape, 2 * self.value.shape[2])
            projected[:, block.mask] = tokens @ torch.cat([self.value, self.query], dim=2)
            values, logits = projected.chunk(2, dim=3)
            scores = pool_rows(values, logits, block.mask, self.kind, self._sign) + self.offset[:, None]
            losses = nn.functional.softplus(scores * (1 - 2 * self._labels[block.rows]))
            self.manual_backward(loss := losses.sum() / len(self._labels))
            total = total + loss.detach()
        optimiser.step()
        return total

    @torch.no_grad()
    def fitted(self) -> LinearProbes:
        probes = self._data.in_raw_units(self.value, self.offset.clone(), self.query)
        return replace(probes, pooling=self.kind, sign=self._sign)


def fit_attention(
    data: Standardised, labels: Tensor, l2: float, kind: AttentionKind = "attention"
) -> LinearProbes:
    module = AttentionProbe(TrainingRows(data, labels), kind, l2)
    module.fit_alone(STEPS)
    return module.fitted()
