"""The LightningModule that trains a LoRA adapter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from probekit.engine.network import Network
from probekit.engine.packing import Budget, plan_batches
from probekit.engine.scoring import SpanScorer, logits_only_at, scoring_inputs
from probekit.errors import ProbekitError
from probekit.organisms.datamodule import Step

# A backward pass keeps every layer's activations, so it takes fewer tokens than a read.
MOST_TOKENS_A_PASS = 2048
GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Optimisation:
    learning_rate: float
    warmup: float
    """The share of steps over which the rate rises."""
    decay: bool
    """Whether it then falls in a line to zero."""
    seed: int


class LoraTraining(LightningModule):
    """One training step is one optimiser step, whose loss is the mean over all its answer tokens."""

    def __init__(self, network: Network, settings: Optimisation, steps: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False  # Checkpoints hold the adapter alone.
        self.language_model = network.module
        self._network, self._settings, self._steps = network, settings, steps
        self._budget = Budget(network.budget.pack, min(network.budget.batch, MOST_TOKENS_A_PASS))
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
            loss = self._accumulate_gradients(batch)
        norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), GRADIENT_NORM, foreach=True)
        if not (loss + norm).isfinite():
            raise ProbekitError(f"Training diverged at step {self.global_step + 1}. Lower the learning rate.")
        optimiser.step()
        scheduler.step()
        self.log("loss", loss, batch_size=len(batch))

    def _accumulate_gradients(self, examples: Step) -> Tensor:
        answer_tokens = sum(example.stop - example.start for example in examples)
        total = torch.zeros((), device=self.device)
        for batch in plan_batches(scoring_inputs(examples), self._budget, self._network.can_pack):
            scorer = SpanScorer(batch, examples)
            with logits_only_at(self._network, scorer.positions):
                logits = self.language_model(**self._network.inputs(batch)).logits
            loss = -scorer.token_logprobs(logits).sum() / answer_tokens
            self.manual_backward(loss)
            total += loss.detach()
        return total

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: weight.detach() for name, weight in self._trained.items()}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if checkpoint["state_dict"].keys() != self._trained.keys():
            raise ProbekitError(
                f"The checkpoint {self.trainer.ckpt_path} does not fit this adapter. Delete it."
            )
