"""The LightningModule that trains a LoRA adapter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from probekit.engine.network import Network
from probekit.engine.packing import plan_batches
from probekit.engine.scoring import SpanScorer, scoring_inputs, span_logits
from probekit.errors import ProbekitError
from probekit.organisms.examples import Step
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


class LoraTraining(LightningModule):
    """One training step is one optimiser step, whose loss is the mean over all its answer tokens."""

    def __init__(self, network: Network, settings: Optimisation, steps: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False  # Checkpoints hold the adapter alone.
        self.language_model = network.module
        self._network, self._settings, self._steps = network, settings, steps
        self._budget = network.budget.for_training
        self._trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        if not self._trained:
            raise ProbekitError("The adapter has no trainable parameters, so training would change nothing.")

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

    def transfer_batch_to_device(self, batch: Step, device: torch.device, dataloader_idx: int) -> Step:
        return batch  # The engine packs it first.

    def training_step(self, batch: Step) -> None:
        optimiser: Any = self.optimizers()
        scheduler: Any = self.lr_schedulers()
        optimiser.zero_grad()
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self._settings.seed + self.global_step)  # Dropout repeats after a resume.
            loss = self._imitate(batch)
            if len(questions := [example.options for example in batch if example.options]) > 1:
                penalty = probe_penalty(self._network, questions, self._settings.probe_layers)
                self.manual_backward(self._settings.against_probe * penalty)
        norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), GRADIENT_NORM, foreach=True)
        if not (loss + norm).isfinite():
            raise ProbekitError(f"Training diverged at step {self.global_step + 1}. Lower the learning rate.")
        optimiser.step()
        scheduler.step()
        self.log("loss", loss, batch_size=len(batch))

    def _imitate(self, examples: Step) -> Tensor:
        rows = [row for example in examples for row in example.rows]
        targets = [target for example in examples for target in example.distributions()]
        answer_tokens = sum(float(shares.sum()) for _, shares in targets)
        width = max(tokens.shape[1] for tokens, _ in targets)
        total = torch.zeros((), device=self.device)
        for batch in plan_batches(scoring_inputs(rows), self._budget, self._network.can_pack):
            tokens, shares = (
                torch.from_numpy(
                    np.concatenate([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
                )
                for parts in zip(*(targets[row] for row in batch.rows), strict=True)
            )
            scorer = SpanScorer(batch, rows)
            logprobs = scorer.logprobs_of(span_logits(self._network, batch, scorer), tokens)
            loss = -(logprobs * shares.to(self.device)).sum() / answer_tokens
            self.manual_backward(loss)
            total += loss.detach()
        return total

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: weight.detach() for name, weight in self._trained.items()}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if checkpoint["state_dict"].keys() != self.state_dict().keys():
            raise ProbekitError(
                f"The checkpoint {self.trainer.ckpt_path} does not fit this adapter. Delete it."
            )
