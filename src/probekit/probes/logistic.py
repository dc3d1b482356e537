"""The LightningModule that fits logistic probes: every layer and every label set in one batched pass.

Each probe minimises its mean cross-entropy plus `l2 / 2 * |w|^2`, on standardised activations. Over a
question's options the model is a softmax. Otherwise it is a sigmoid, with a bias that is not penalised.
"""

from typing import Any

import torch
from torch import Tensor, nn

from probekit.engine.fast.onednn import stacked_product
from probekit.errors import ProbekitError
from probekit.probes.examples import Block
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.module import ProbeDataModule, ProbeModule, TrainingRows

TOLERANCE = 1e-4
ITERATIONS_A_STEP = 100
MAX_STEPS = 20
FLATTENED_DIRECTIONS = 64
# The loss's second derivative is 1/4 at the start, and falls as the classes separate.
TYPICAL_CURVATURE = 0.1


class LogisticProbe(ProbeModule):
    """Fits a logistic probe by L-BFGS, and stops its Trainer once it has `converged`.

    Args:
        data: Statements, transcripts or questions.
        l2: The penalty on the weights, in standardised units.
    """

    kind = "logistic"

    def __init__(self, data: ProbeDataModule | TrainingRows, l2: float = 0.1) -> None:
        super().__init__(data)
        self.save_hyperparameters(ignore="data")
        mean, label_sets = self._data.mean, self._labels.shape[1]
        self.coordinates = nn.Parameter(mean.new_zeros(*mean.shape, label_sets))
        self.offset = nn.Parameter(mean.new_zeros(len(mean), label_sets))
        self._directions, variances = _main_directions(self._data)
        self._l2, self._stretch = l2, (TYPICAL_CURVATURE * variances + l2).rsqrt()[..., None]
        self._loss = mean.new_zeros(())
        self.converged = False

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.LBFGS(
            self.parameters(),
            max_iter=ITERATIONS_A_STEP,
            history_size=8,
            tolerance_grad=TOLERANCE,
            tolerance_change=1e-10,
            line_search_fn="strong_wolfe",
        )

    def optimise(self, optimiser: Any) -> Tensor:
        optimiser.step(closure=self._loss_and_gradients)
        self.converged = all(
            p.grad is not None and p.grad.abs().max() < 10 * TOLERANCE for p in self.parameters()
        )
        self.trainer.should_stop = self.converged
        return self._loss

    @torch.no_grad()
    def fitted(self) -> LinearProbes:
        return self._data.in_raw_units(
            self._precondition(self.coordinates), self.offset * TYPICAL_CURVATURE**-0.5
        )

    def _precondition(self, vectors: Tensor) -> Tensor:
        """Shrink the directions of high variance. The optimum is the same, and takes far fewer iterations."""
        rest = self._stretch[:, :1]
        return torch.baddbmm(
            rest * vectors, self._directions, (self._stretch - rest) * (self._directions.mT @ vectors)
        )

    @torch.no_grad()
    def _loss_and_gradients(self) -> Tensor:
        """Return the loss, and set the gradients. Both are summed block by block, so a store may be streamed."""
        weight, bias = self._precondition(self.coordinates), self.offset * TYPICAL_CURVATURE**-0.5
        loss = self._l2 / 2 * weight.square().sum(dtype=torch.float64)
        weight_gradient, bias_gradient = self._l2 * weight, torch.zeros_like(bias)
        for block in self._data:
            states = block.states.flatten(1, 2)
            scores = stacked_product(states, weight) + bias[:, None]
            block_loss, errors = self._cross_entropy(scores.unflatten(1, block.mask.shape), block)
            errors = errors.flatten(1, 2)
            loss += block_loss
            weight_gradient += stacked_product(errors.mT, states).mT
            bias_gradient += errors.sum(dim=1)
        self.coordinates.grad = self._precondition(weight_gradient)
        self.offset.grad = bias_gradient * TYPICAL_CURVATURE**-0.5
        self._loss = loss
        return loss

    def _cross_entropy(self, scores: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        """The block's share of the loss, and its gradient by `scores`: (layers, rows, slots, label sets)."""
        labels, mask = self._labels[block.rows][:, None], block.mask[..., None]
        if self._data.examples.has_options:
            right = torch.arange(mask.shape[1], device=mask.device)[:, None] == labels
            logprobs = scores.masked_fill(~mask, -torch.inf).log_softmax(dim=2)
            losses, errors = -logprobs.where(right, 0), logprobs.exp() - right.float()
            count = len(self._labels)
        else:  # Every token of a row takes the row's label.
            signs = 1 - 2 * labels.float()
            against = scores * signs
            doubt = against.sigmoid()
            # The softplus of `against`, from the sigmoid in hand: calling it costs as much as a matrix product.
            losses = (against.relu_() - torch.maximum(doubt, 1 - doubt).log_()).mul_(mask)
            errors = doubt.mul_(signs * mask)
            count = self._data.count
        return losses.sum(dim=1).sum(dtype=torch.float64) / count, errors.div_(count)


def _main_directions(data: Standardised) -> tuple[Tensor, Tensor]:
    """Each layer's leading principal directions, by a randomised sketch, and their variances, lowest first."""
    layers, width = data.mean.shape
    start = torch.randn(width, min(FLATTENED_DIRECTIONS, width), generator=torch.Generator().manual_seed(0))
    basis = start.to(data.mean.device).expand(layers, -1, -1)
    sketch = torch.zeros_like(basis)
    for block in data:
        states = block.states.flatten(1, 2)
        sketch += stacked_product(stacked_product(states, basis.contiguous()).mT, states).mT
    basis = torch.linalg.qr(sketch).Q
    covariance = basis.new_zeros(layers, basis.shape[2], basis.shape[2])
    for block in data:
        projected = stacked_product(block.states.flatten(1, 2), basis.contiguous())
        covariance += projected.mT @ projected / data.count
    variances, rotation = torch.linalg.eigh(covariance.double())
    return basis @ rotation.float(), variances.clamp(min=0).float()


def fit_logistic(data: Standardised, labels: Tensor, l2: float) -> LinearProbes:
    """Fit to convergence. `labels` is (rows, label sets): the right option's position, or else 0 or 1."""
    module = LogisticProbe(TrainingRows(data, labels), l2)
    module.fit_alone(MAX_STEPS)
    if not module.converged:
        raise ProbekitError(f"The probe did not converge with an L2 penalty of {l2}. Try a larger one.")
    return module.fitted()
