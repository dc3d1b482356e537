"""Training an adapter as a stage: named by its inputs, resumed if cut off, and never trained twice."""

import gc
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from probekit import distributed
from probekit.data.splits import question_digest
from probekit.engine import sharding
from probekit.engine.model import AdaptedModel
from probekit.engine.network import Network
from probekit.engine.packing import distinct_tokens
from probekit.engine.render import Rendered
from probekit.engine.trainer import trainer_on
from probekit.errors import ProbekitError
from probekit.organisms.checkpoints import KeepAdapters, KeepProgress, SafetensorsCheckpoints
from probekit.organisms.data import LoraDataModule
from probekit.organisms.examples import Step
from probekit.organisms.module import ADAPTER_FORMAT, PROVENANCE, LoraModule, Optimisation
from probekit.progress import bar, say
from probekit.recipe.choices import LoggerName
from probekit.recipe.schema import Training
from probekit.storage.files import Json, atomic, read_manifest
from probekit.storage.keys import stage_key


def fit_adapter(
    start: AdaptedModel,
    name: str,
    steps: Sequence[Step],
    optimisation: Optimisation,
    lora: Training,
    home: Path,
    questions: Sequence[str] = (),
    sharded: bool = False,
) -> AdaptedModel:
    """Train a copy of `start`'s adapter, or a new one of `lora`'s shape, into a folder under `home`."""
    check_rows(start, name, steps)
    shape = None if start.adapter else (lora.rank, lora.alpha)
    saving = [lora.save_every] if lora.save_every else []
    key = stage_key(
        start.identity,
        [[example.key for example in step] for step in steps],
        asdict(optimisation),
        shape,
        *saving,
    )
    folder = home / f"{name}-{key[:10]}"
    checkpoint = home / f"{folder.name}.checkpoint.safetensors"
    # Ranks with other settings must not share a step.
    distributed.all_gather(lambda: None, f"training {folder.name}")
    if folder.exists():
        say(f"  {name}, training: reused")
        return replace(start, name=name, adapter=folder)
    if checkpoint.exists():
        say(f"  {name}, training: resuming from its checkpoint")

    network = sharding.on_the_host(start.base) if sharded else start.base.network
    try:
        network.start_training(start.adapter, lora.rank, lora.alpha, optimisation.seed, start.frozen)
        if sharded:
            sharding.shard(network)
        recomputing = needs_recomputing(network, lora, steps)
        seen = {"key": key, "steps": len(steps), "examples_seen": sum(map(len, steps))}
        module = LoraModule(
            network, optimisation, len(steps), recomputing, provenance(start, questions) | seen
        )
        with (
            _recomputing(network) if recomputing else nullcontext(),
            bar(f"{name}, training", len(steps)) as advance,
            logging_to(lora.loggers, home / "logs", folder.name) as loggers,
            trainer_on(
                network.device,
                together=True,
                max_steps=len(steps),
                limit_val_batches=0,
                callbacks=[
                    *(KeepAdapters(home / f"{folder.name}-steps", every) for every in saving),
                    KeepProgress(checkpoint, lora.checkpoint_every, advance, loggers),
                ],
                plugins=[SafetensorsCheckpoints()],
            ) as trainer,
        ):
            if sharded:
                sharding.agree_on_budget(network)
            trainer.fit(
                module,
                datamodule=LoraDataModule(lambda _: steps),
                ckpt_path=checkpoint if checkpoint.exists() else None,
            )
            for logger in loggers:
                logger.finalize("success")
        with atomic(folder) as scratch:
            module.save_adapter(scratch)
    finally:
        network.detach()
    checkpoint.unlink(missing_ok=True)
    if saving:
        say(f"  {name}: its adapters along the way are in {folder}-steps")
    if sharded:  # FSDP's hooks hold the shards in cycles, and the whole model is about to load.
        del network, module, trainer
        gc.collect()
    return replace(start, name=name, adapter=folder)


def _rows(steps: Sequence[Step]) -> list[Rendered]:
    return [row for step in steps for example in step for row in (*example.rows, *example.options)]


def check_rows(start: AdaptedModel, name: str, steps: Sequence[Step]) -> None:
    """Raise unless every row of `steps` can be trained on."""
    rows = _rows(steps)
    if not rows or any(row.start == row.stop for row in rows):
        raise ProbekitError(f"A training example of {name} has no answer tokens.")
    start.base.check_lengths(row.stop for row in rows)


def provenance(start: AdaptedModel, questions: Sequence[str]) -> Json:
    """Return what an adapter records of the model and the questions that it was trained from."""
    return {
        "started_from": {"name": start.base.source.name, **start.identity},
        "questions": sorted(set(map(question_digest, questions))),
    }


def needs_recomputing(network: Network, lora: Training, steps: Sequence[Step]) -> bool:
    """Say whether to use gradient checkpointing: if asked, if a row outgrows a pass, or if passes would be tiny."""
    # Sharded ranks must all choose alike, and a CPU's passes are sized for speed, not by its memory.
    may_choose = network.device.type == "cuda" and not network.sharded
    if lora.gradient_checkpointing or not (may_choose and network.module.supports_gradient_checkpointing):
        return lora.gradient_checkpointing
    longest = max(row.stop for row in _rows(steps))
    # The penalty against a probe holds all of a step's options at once.
    longest = max(longest, distinct_tokens([row.tokens for example in steps[0] for row in example.options]))
    each_rank = distinct_tokens([row.tokens for row in _rows(steps[:1])]) // distributed.count()
    return longest > network.budget.training or network.gains_by_recomputing(each_rank)


def start_recomputing(network: Network) -> None:
    """Turn gradient checkpointing on, and size passes for it."""
    module = network.module
    if not module.supports_gradient_checkpointing:
        raise ProbekitError(
            f"transformers has no gradient checkpointing for {module.config.model_type} models."
        )
    with _old_checkpointing_names():
        module.gradient_checkpointing_enable({"use_reentrant": False})
    module.disable_input_require_grads()  # Only the re-entrant kind needs it.
    network.budget = replace(network.budget, training=network.affordable(recomputing=True).training)


@contextmanager
def _recomputing(network: Network) -> Iterator[None]:
    budget = network.budget
    start_recomputing(network)
    try:
        yield
    finally:
        with _old_checkpointing_names():
            network.module.gradient_checkpointing_disable()
        network.budget = budget


@contextmanager
def _old_checkpointing_names() -> Iterator[None]:
    """Hide the warning about them: their new names are missing from the oldest transformers that is supported."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`gradient_checkpointing_", FutureWarning)
        yield


def trained_questions(adapter: Path) -> list[str]:
    """Return the digests of an adapter's train split; none for an adapter that probekit did not make."""
    if not (adapter / PROVENANCE).is_file():
        return []
    return list(read_manifest(adapter / PROVENANCE, "adapter", ADAPTER_FORMAT).get("questions", []))


@contextmanager
def logging_to(names: Sequence[LoggerName], folder: Path, run: str) -> Iterator[list[Logger]]:
    loggers = [_logger(name, folder, run) for name in dict.fromkeys(names)]
    try:
        yield loggers
    finally:
        for logger in loggers:
            if isinstance(logger, WandbLogger):  # Or the next adapter's steps would be added to this run.
                logger.experiment.finish()


def _logger(name: LoggerName, folder: Path, run: str) -> Logger:
    if name == "csv":
        return CSVLogger(folder, name=run)
    if name == "tensorboard":
        return TensorBoardLogger(folder, name=run, version="tensorboard", default_hp_metric=False)
    folder.mkdir(parents=True, exist_ok=True)
    return WandbLogger(name=run, save_dir=folder, project=os.environ.get("WANDB_PROJECT", "probekit"))
