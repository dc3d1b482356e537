"""The LightningModule that trains a LoRA adapter."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from probekit.engine.network import Network
from probekit.engine.passes import in_passes
from probekit.engine.resident import NetworkModule
from probekit.engine.scoring import scoring_inputs
from probekit.errors import ProbekitError
from probekit.organisms.examples import Step
from probekit.organisms.imitation import Imitation
from probekit.organisms.probe_penalty import probe_penalty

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


class LoraTraining(NetworkModule):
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
        self._imitation = Imitation(network, self._weights, may_record=not recomputing)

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
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self._settings.seed + self.global_step)  # Dropout repeats after a resume.
            loss = self._imitate(batch)
            if len(questions := [example.options for example in batch if example.options]) > 1:
                penalty = probe_penalty(self._network, questions, self._settings.probe_layers)
                self._add(
                    torch.autograd.grad(
                        self._settings.against_probe * penalty, self._weights, materialize_grads=True
                    )
                )
        norm = torch.nn.utils.clip_grad_norm_(self._weights, GRADIENT_NORM, foreach=True)
        loss_value, norm_value = torch.stack(
            [loss, norm.to(loss)]
        ).tolist()  # The step's one wait for the GPU.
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

    def _imitate(self, examples: Step) -> Tensor:
        rows = [row for example in examples for row in example.rows]
        targets = [target for example in examples for target in example.distributions()]
        scale = 1 / sum(float(shares.sum()) for _, shares in targets)
        run = partial(self._imitation, rows=rows, targets=targets, scale=scale)
        total = torch.zeros((), device=self.device)
        for _, (loss, *gradients) in in_passes(self._network, scoring_inputs(rows), run, training=True):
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
