"""The LightningModule that trains a LoRA adapter."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor

from probekit import distributed
from probekit.engine.network import Network
from probekit.engine.passes import in_passes, shares
from probekit.engine.scoring import scoring_inputs
from probekit.engine.trainer import NetworkModule
from probekit.errors import ProbekitError
from probekit.organisms.examples import Step
from probekit.organisms.loss import AnswerLoss, probe_penalty

GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Optimisation:
    learning_rate: float
    warmup: float
    """The share of steps over which the rate rises."""
    decay: bool
    """Whether it then falls in a line to zero."""
    seed: int
    against_probe: float = 0.0
    probe_layers: tuple[int, ...] = ()


class LoraModule(NetworkModule):
    """One training step is one optimiser step, whose loss is the mean over all its answer tokens."""

    def __init__(
        self, network: Network, settings: Optimisation, steps: int, recomputing: bool = False
    ) -> None:
        super().__init__(network)
        self.automatic_optimization = False
        self.strict_loading = False  # Checkpoints hold the adapter alone.
        self._settings, self._steps = settings, steps
        self._trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        if not self._trained:
            raise ProbekitError("The adapter has no trainable parameters, so training would change nothing.")
        self._weights = list(self._trained.values())
        self._ranks, self._rank = distributed.count(), distributed.rank()
        may_record = self._ranks == 1 and not (recomputing or network.sharded)
        self._loss = AnswerLoss(network, self._weights, may_record)

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.AdamW(
            self._trained.values(), lr=self._settings.learning_rate, weight_decay=0.0, fused=True
        )
        return [optimiser], [torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self._rate(step))]

    def _rate(self, step: int) -> float:
        rising = round(self._settings.warmup * self._steps)
        if step < rising:
            return (step + 1) / rising
        return (self._steps - step) / max(1, self._steps - rising) if self._settings.decay else 1.0

    def on_train_start(self) -> None:
        self.train()  # Hugging Face models load in eval mode, and Lightning leaves them there.
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight)
        self._gradients = [cast(Tensor, weight.grad) for weight in self._weights]

    def training_step(self, batch: Step) -> None:
        started = time.perf_counter()
        optimiser: Any = self.optimizers()
        scheduler: Any = self.lr_schedulers()
        torch._foreach_zero_(self._gradients)
        loss = self._own_then_all(batch)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, GRADIENT_NORM, foreach=True)
        # The step's one wait for the GPU.
        loss_value, norm_value = torch.stack([loss, norm.to(loss)]).tolist()
        if not math.isfinite(loss_value + norm_value):
            raise ProbekitError(f"Training diverged at step {self.global_step + 1}. Lower the learning rate.")
        record = {
            "loss": loss_value,
            "gradient_norm": norm_value,
            "learning_rate": scheduler.get_last_lr()[0],
            "tokens": sum(row.stop for example in batch for row in example.rows),
        }
        optimiser.step()
        scheduler.step()
        for logger in self.loggers:
            logger.log_metrics(record | {"seconds": time.perf_counter() - started}, self.global_step - 1)

    def _own_then_all(self, batch: Step) -> Tensor:
        """The step's loss. Afterwards every rank holds its whole gradient."""
        own = cache(partial(self._differentiate, batch))
        if self._ranks == 1:
            return own()
        if self._network.sharded:  # The ranks meet in every block, so one that fails cannot wait to say so.
            with distributed.in_lockstep():
                own()
        losses = distributed.all_gather(lambda: float(own()), f"step {self.global_step + 1}")
        # DDP averages gradients in a backward pass. This one adds nothing and reaches every weight, so ranks
        # may differ in how many passes they made, or have made none.
        with distributed.raising_on_lost_rank():
            self.manual_backward(
                torch.stack([w.flatten()[0].to(self.device) for w in self._weights]).sum() * 0
            )
        return torch.tensor(sum(losses) / self._ranks)

    def _differentiate(self, batch: Step) -> Tensor:
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self._settings.seed + self.global_step)  # Dropout repeats after a resume.
            loss = self._answer_loss(batch)
            # Not a sum over rows, so each rank computes all of it.
            if len(questions := [example.options for example in batch if example.options]) > 1:
                penalty = self._settings.against_probe * probe_penalty(
                    self._network, questions, self._settings.probe_layers
                )
                self._add(torch.autograd.grad(penalty, self._weights, materialize_grads=True))
        return loss

    def _answer_loss(self, examples: Step) -> Tensor:
        """This rank's part, scaled so that the mean over ranks is the step's loss."""
        rows = [row for example in examples for row in example.rows]
        targets = [target for example in examples for target in example.distributions()]
        scale = self._ranks / sum(float(weights.sum()) for _, weights in targets)
        sequences = scoring_inputs(rows)
        parts = shares(sequences, self._ranks)
        mine = parts[self._rank]
        run = partial(
            self._loss, rows=[rows[n] for n in mine], targets=[targets[n] for n in mine], scale=scale
        )
        results: Iterator[Sequence[Tensor]]
        if self._network.sharded:
            plans = [self._network.plan([sequences[n] for n in part], training=True) for part in parts]
            idle = [self._network.plan(sequences[:1])[0]] * (max(map(len, plans)) - len(plans[self._rank]))
            results = chain(map(run, plans[self._rank]), (self._loss(b, rows, targets, 0.0) for b in idle))
        else:
            results = (
                result for _, result in in_passes(self._network, [sequences[n] for n in mine], run, True)
            )
        total = torch.zeros((), device=self.device)
        for loss, *gradients in results:
            total += loss
            self._add(gradients)
        return total

    def _add(self, gradients: Sequence[Tensor]) -> None:
        torch._foreach_add_(self._gradients, list(gradients))

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: weight.detach() for name, weight in self._trained.items()}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if checkpoint["state_dict"].keys() != self.state_dict().keys():
            raise ProbekitError(
                f"The checkpoint {self.trainer.ckpt_path} does not fit this adapter. Delete it."
            )
