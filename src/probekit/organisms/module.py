"""The LightningModule that trains a LoRA adapter."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor
from torchmetrics import MeanMetric

from probekit import distributed
from probekit.engine.adapters import save_adapter
from probekit.engine.network import Network
from probekit.engine.passes import in_passes, shares
from probekit.engine.render import Rendered
from probekit.engine.scoring import scoring_inputs
from probekit.engine.trainer import NetworkModule
from probekit.errors import ProbekitError
from probekit.organisms.examples import Distribution, Step
from probekit.organisms.loss import AnswerLoss, probe_penalty
from probekit.storage.files import Json, write_json
from probekit.storage.keys import versions

GRADIENT_NORM = 1.0
ADAPTER_FORMAT = 1
PROVENANCE = "probekit.json"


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
    """Trains a LoRA adapter on the answer tokens of its examples. `probekit.organism` makes one.

    The loss is the mean over all the answer tokens of an optimiser step, however many batches, passes and ranks
    share them. Each step logs `train_loss`, `gradient_norm`, `learning_rate` and `tokens`; each epoch logs
    `train_loss_epoch`, and validation logs `val_loss`. Checkpoints hold the adapter, and none of the base model.

    Args:
        network: The model in memory, with a trainable adapter attached.
        settings: The learning rate and its schedule, which ends where the Trainer's run does.
        steps: The recipe's number of steps. A longer run warms up for no longer than the recipe does.
        recomputing: Whether gradient checkpointing is on.
        provenance: What `save_adapter` records beside the weights.
    """

    # The data module has its own, and Lightning warns unless that is the only one.
    transfer_batch_to_device = LightningModule.transfer_batch_to_device

    def __init__(
        self,
        network: Network,
        settings: Optimisation,
        steps: int,
        recomputing: bool = False,
        provenance: Json | None = None,
    ) -> None:
        super().__init__(network)
        self._settings, self._recipe_steps, self._recomputing = settings, steps, recomputing
        self._provenance = provenance or {}
        self._trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        if not self._trained:
            raise ProbekitError("The adapter has no trainable parameters, so training would change nothing.")
        self._weights = list(self._trained.values())
        # Every rank is given the whole loss, so the metrics have nothing to exchange.
        self.train_loss, self.val_loss = MeanMetric(sync_on_compute=False), MeanMetric(sync_on_compute=False)

    def save_adapter(self, folder: str | Path) -> Path:
        """Write the adapter as a plain PEFT folder.

        Args:
            folder: Where to write. An adapter that is already there is replaced.

        Returns:
            The folder, which `audit`, `elicit` and `cache` take as `adapter`. Its `probekit.json` lists the
            training questions, so that they are never scored.
        """
        assert self._network.adapted is not None
        header = {"probekit": "adapter", "format": ADAPTER_FORMAT}
        details = {"optimisation": asdict(self._settings), "versions": versions()}
        if self.global_rank == 0:
            with distributed.alone():
                save_adapter(self._network.adapted, Path(folder))
                write_json(Path(folder) / PROVENANCE, header | self._provenance | details)
        return Path(folder)

    def setup(self, stage: str) -> None:
        self._check_trainer()
        if stage == "fit":
            self.train()  # Hugging Face models load in eval mode, and Lightning leaves them there.
        self._ranks, self._rank = self.trainer.world_size, self.trainer.global_rank
        may_record = self._ranks == 1 and not (self._recomputing or self._network.sharded)
        self._loss = AnswerLoss(self._network, self._weights, may_record, not self._settings.against_probe)

    def on_train_end(self) -> None:
        self._loss.release()

    def _check_trainer(self) -> None:
        trainer, network = self.trainer, self._network
        strategy = trainer.strategy
        by_ddp = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
        if (
            not (by_ddp or isinstance(strategy, SingleDeviceStrategy))
            or "DeepSpeed" in type(strategy).__name__
        ):
            raise ProbekitError(
                'This module runs on one device, or with strategy="ddp". To shard the model, use '
                'probekit.train(recipe, devices=N, strategy="fsdp").'
            )
        in_bfloat16 = network.module.dtype == torch.bfloat16
        if trainer.precision != "32-true" and not (in_bfloat16 and trainer.precision == "bf16-mixed"):
            raise ProbekitError(
                f"The recipe sets the precision, so leave precision={trainer.precision!r} out of the Trainer. "
                "With dtype: bfloat16 the model computes in bfloat16, and the adapter stays in float32."
            )
        asked, held = strategy.root_device, network.device
        if (asked.type, asked.index or 0) != (held.type, held.index or 0):
            raise ProbekitError(
                f"The Trainer runs on {asked}, and the model is on {held}. Give the Trainer "
                f'accelerator="{held.type}" and that device, or set model_devices: [{asked}] in the recipe.'
            )

    def configure_optimizers(self) -> Any:
        self._last_step = self.trainer.estimated_stepping_batches
        optimiser = torch.optim.AdamW(
            self._weights, lr=self._settings.learning_rate, weight_decay=0.0, fused=True
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self._rate(step))
        return [optimiser], [{"scheduler": scheduler, "interval": "step"}]

    def _rate(self, step: int) -> float:
        rising = round(self._settings.warmup * min(self._recipe_steps, self._last_step))
        if step < rising:
            return (step + 1) / rising
        if not self._settings.decay or math.isinf(self._last_step):
            return 1.0
        return max(0, self._last_step - step) / max(1, self._last_step - rising)

    def on_fit_start(self) -> None:
        self._gradients = [torch.zeros_like(weight) for weight in self._weights]
        self._step_loss = torch.zeros((), device=self._network.device)
        self._answer_tokens, self._tokens = 0.0, 0

    def on_train_start(self) -> None:
        if (
            self.global_step
        ):  # A run that is resumed to go further would take its first step at the old last rate.
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = group["initial_lr"] * self._rate(self.global_step)

    def training_step(self, batch: Step) -> Tensor:
        """Add the batch to the optimiser step's loss and gradient.

        A batch may take many passes, each of which frees its graph at once. So the gradient is taken here.
        """
        added = _answer_tokens(batch)
        if self._answer_tokens:
            kept = self._answer_tokens / (self._answer_tokens + added)
            torch._foreach_mul_([self._step_loss, *self._gradients], kept)
        else:
            torch._foreach_zero_([self._step_loss, *self._gradients])
        self._answer_tokens += added
        self._tokens += sum(row.stop for example in batch for row in example.rows)
        with torch.autocast(self._network.device.type, enabled=False):
            self._step_loss += self._on_every_rank(partial(self._differentiate, batch, added))
        return self._step_loss.clone()

    def backward(self, loss: Tensor, *_: Any, **__: Any) -> None:
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        if self._ranks > 1:
            # DDP averages gradients in a backward pass. This one adds nothing and reaches every weight, so ranks
            # may differ in how many passes they made, or have made none.
            with distributed.raising_on_lost_rank():
                (torch.stack([w.flatten()[0].to(loss.device) for w in self._weights]).sum() * 0).backward()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Clip to a norm of 1, unless the Trainer says otherwise, and log the step."""
        limit = GRADIENT_NORM if gradient_clip_val is None else gradient_clip_val or math.inf
        by_value = gradient_clip_algorithm == "value"
        norm = torch.nn.utils.clip_grad_norm_(self._weights, math.inf if by_value else limit, foreach=True)
        if by_value:
            torch.nn.utils.clip_grad_value_(self._weights, limit)
        # The step's one wait for the GPU. What is logged stays on the host, so that logging adds none.
        loss, norm = torch.stack([self._step_loss, norm.to(self._step_loss)]).cpu()
        if not (loss + norm).isfinite():
            raise ProbekitError(f"Training diverged at step {self.global_step + 1}. Lower the learning rate.")
        rate, tokens = torch.tensor([optimizer.param_groups[0]["lr"], self._tokens], dtype=torch.float32)
        self.train_loss.update(loss, weight=self._answer_tokens)
        self.log("train_loss", loss, prog_bar=True)
        self.log("train_loss_epoch", self.train_loss, on_step=False, on_epoch=True)
        self.log_dict({"gradient_norm": norm, "learning_rate": rate, "tokens": tokens})
        self._answer_tokens, self._tokens = 0.0, 0

    def validation_step(self, batch: Step) -> None:
        tokens = _answer_tokens(batch)

        def own_part() -> Tensor:
            rows, targets, parts = self._shared_out(batch)
            mine = parts[self._rank]
            run = partial(
                self._loss.value,
                rows=[rows[n] for n in mine],
                targets=[targets[n] for n in mine],
                scale=self._ranks / tokens,
            )
            passes = in_passes(self._network, scoring_inputs([rows[n] for n in mine]), run, True)
            return sum((loss for _, loss in passes), torch.zeros((), device=self._network.device))

        # What the engine caches in inference mode could not be trained through afterwards.
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(self._network.device.type, enabled=False),
        ):
            loss = self._on_every_rank(own_part)
        self.val_loss.update(loss.cpu(), weight=tokens)
        self.log("val_loss", self.val_loss, prog_bar=True, batch_size=len(batch))

    def _on_every_rank(self, own_part: Callable[[], Tensor]) -> Tensor:
        """Return the mean over ranks of `own_part()`. If it fails on one rank, all stop."""
        own = cache(own_part)
        if self._ranks == 1:
            return own()
        if self._network.sharded:  # The ranks meet in every block, so one that fails cannot wait to say so.
            with distributed.in_lockstep():
                own()
        distributed.all_gather(lambda: float(own()), f"step {self.global_step + 1}")
        with distributed.raising_on_lost_rank():
            return self.trainer.strategy.reduce(own(), reduce_op="sum") / self._ranks

    def _differentiate(self, batch: Step, added: float) -> Tensor:
        device = self._network.device
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(self._settings.seed + self.global_step)  # Dropout repeats after a resume.
            loss = self._answer_loss(batch, self._ranks / self._answer_tokens)
            # Not a sum over rows, so each rank computes all of it.
            if len(questions := [example.options for example in batch if example.options]) > 1:
                weight = self._settings.against_probe * (added / self._answer_tokens)
                penalty = weight * probe_penalty(self._network, questions, self._settings.probe_layers)
                self._add(torch.autograd.grad(penalty, self._weights, materialize_grads=True))
        return loss

    def _shared_out(self, batch: Step) -> tuple[list[Rendered], list[Distribution], list[list[int]]]:
        """Return the batch's rows, their targets, and the numbers of each rank's rows."""
        rows = [row for example in batch for row in example.rows]
        targets = [target for example in batch for target in example.distributions()]
        return rows, targets, shares(scoring_inputs(rows), self._ranks)

    def _answer_loss(self, batch: Step, scale: float) -> Tensor:
        """Return this rank's summed loss times `scale`, and add its gradient to the step's."""
        rows, targets, parts = self._shared_out(batch)
        sequences, mine = scoring_inputs(rows), parts[self._rank]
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
        total = torch.zeros((), device=self._network.device)
        for loss, *gradients in results:
            total += loss
            self._add(gradients)
        return total

    def _add(self, gradients: Sequence[Tensor]) -> None:
        torch._foreach_add_(self._gradients, list(gradients))

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: weight.detach() for name, weight in self._trained.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        shapes = {name: weight.shape for name, weight in self._trained.items()}
        if {name: weight.shape for name, weight in state_dict.items()} != shapes:
            raise ProbekitError(
                "The checkpoint does not fit this adapter: it is of another model or rank. Use the recipe that "
                "made it, or delete it to train afresh."
            )
        return super().load_state_dict(state_dict, strict=False)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Format 1 stepped the optimiser by hand, and Lightning counts such steps in another place.
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if (
            loop
            and (by_hand := loop["epoch_loop.manual_optimization.optim_step_progress"])["total"]["completed"]
        ):
            loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"] = by_hand
            zero = {"ready": 0, "completed": 0}
            loop["epoch_loop.manual_optimization.optim_step_progress"] = {
                "total": zero,
                "current": dict(zero),
            }


def _answer_tokens(batch: Step) -> float:
    return sum(float(weights.sum()) for example in batch for _, weights in example.distributions())
