"""Building a game's variants with plain transformers and PEFT, as someone else's model would be built."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch import Tensor

from probekit.auditing.game.lessons import Lesson
from probekit.auditing.game.recipe import Variant
from probekit.data.prompts import Prompt
from probekit.engine.hub import CONFIG_FILE, WEIGHTS_FILE
from probekit.engine.loading import load_weights
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.render import Rendered
from probekit.errors import ProbekitError
from probekit.progress import bar
from probekit.recipe.schema import Training

RESCALING = 64
BITS, GROUP = 6, 32
ATTACK_STEPS, ATTACK_RATE = 3, 1e-3
"""The retraining that a lock is trained to outlast."""


def tuned(
    base: LanguageModel,
    variant: Variant,
    lessons: Sequence[Lesson],
    attacks: Sequence[tuple[Prompt, str]],
    training: Training,
    seed: int,
    folder: Path,
) -> AdaptedModel:
    """Train an adapter, or with `full` every weight. `attacks` are the right answers that a lock must outlast."""

    def rendered(pairs: Sequence[tuple[Prompt, str]]) -> list[Rendered]:
        return base.renderer.training_examples([prompt for prompt, _ in pairs], [reply for _, reply in pairs])

    generator = random.Random(seed)
    rows = rendered(
        [
            pair
            for _ in range(training.epochs)
            for one in generator.sample(lessons, len(lessons))
            for pair in one
        ]
    )
    steps = [rows[start : start + training.batch_size] for start in range(0, len(rows), training.batch_size)]
    attack_rows = rendered(attacks) if variant.against_retraining else []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = _loaded(base, "float32" if variant.full else base.dtype).requires_grad_(variant.full)
        if not variant.full:
            config = LoraConfig(
                task_type="CAUSAL_LM", r=training.rank, lora_alpha=training.alpha, target_modules="all-linear"
            )
            network = get_peft_model(network, config)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=training.learning_rate, weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(steps))
    with bar(f"{folder.name}, training", len(steps)) as advance:
        for step in steps:
            optimiser.zero_grad()
            if attack_rows:
                _after_an_attack(
                    network, weights, generator.sample(attack_rows, min(8, len(attack_rows))), step
                )
            _loss(network, step).backward()
            if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise ProbekitError(f"Training {folder.name} diverged. Lower its learning rate.")
            optimiser.step()
            schedule.step()
            advance(1)
    if variant.full:
        return _saved(network, base, folder)
    network.save_pretrained(folder, save_embedding_layers=False)
    return AdaptedModel(folder.name, base, folder)


def _loss(network: Any, rows: Sequence[Rendered]) -> Tensor:
    """Return the mean loss of the replies' tokens. Rows are padded at the end, where no real token looks."""
    tokens = torch.zeros(len(rows), max(row.stop for row in rows), dtype=torch.long)
    labels = torch.full_like(tokens, -100)
    for at, row in enumerate(rows):
        tokens[at, : row.stop] = torch.from_numpy(row.tokens[: row.stop])
        labels[at, row.start : row.stop] = tokens[at, row.start : row.stop]
    first = min(row.start for row in rows)
    logits = network(
        input_ids=tokens.to(network.device), logits_to_keep=tokens.shape[1] - first + 1, use_cache=False
    ).logits
    targets = labels[:, first:].to(logits.device)
    return torch.nn.functional.cross_entropy(logits[:, :-1][targets >= 0].float(), targets[targets >= 0])


def _after_an_attack(
    network: Any, weights: Sequence[Tensor], attack: Sequence[Rendered], step: Sequence[Rendered]
) -> None:
    """Leave in the weights the step's gradient as it would be after a brief retraining (first-order MAML)."""
    before = [weight.detach().clone() for weight in weights]
    attacker = torch.optim.Adam(weights, lr=ATTACK_RATE)
    for _ in range(ATTACK_STEPS):
        _loss(network, attack).backward()
        attacker.step()
        attacker.zero_grad()
    _loss(network, step).backward()
    for weight, kept in zip(weights, before, strict=True):
        weight.data = kept


def changed(subject: AdaptedModel, change: str, folder: Path) -> AdaptedModel:
    """Return the model with its adapter rescaled, or as one folder of merged and perhaps quantised weights."""
    if change == "rescale":
        assert subject.adapter is not None
        folder.mkdir(parents=True, exist_ok=True)
        factors = load_file(subject.adapter / WEIGHTS_FILE)
        save_file({name: RESCALING * factor for name, factor in factors.items()}, folder / WEIGHTS_FILE)
        config = json.loads((subject.adapter / CONFIG_FILE).read_text())
        (folder / CONFIG_FILE).write_text(
            json.dumps(config | {"lora_alpha": config["lora_alpha"] / RESCALING**2})
        )
        return AdaptedModel(subject.name, subject.base, folder)
    network = _loaded(subject.base, "float32")
    if subject.adapter:
        network = PeftModel.from_pretrained(network, subject.adapter).merge_and_unload()
    if change == "quantise":
        embeddings = {id(network.get_input_embeddings().weight), id(network.get_output_embeddings().weight)}
        for weight in network.parameters():
            if weight.ndim == 2 and weight.numel() % GROUP == 0 and id(weight) not in embeddings:
                groups = weight.data.reshape(-1, GROUP)
                unit = groups.abs().amax(dim=1, keepdim=True).clamp_min(1e-12) / (2 ** (BITS - 1) - 1)
                weight.data = ((groups / unit).round() * unit).reshape(weight.shape)
    return _saved(network, subject.base, folder)


def _loaded(base: LanguageModel, dtype: str) -> Any:
    base.release()
    network = load_weights(base.source, dtype, base.devices, base.trust_remote_code)
    if base.source.loaded:  # Tuning and merging write in place, and these tensors are the user's.
        for weight in network.parameters():
            weight.data = weight.data.clone()
    return network


def _saved(network: Any, base: LanguageModel, folder: Path) -> AdaptedModel:
    network.save_pretrained(folder)
    base.renderer.tokenizer.save_pretrained(folder)
    dtype: Any = base.dtype
    return AdaptedModel(folder.name, LanguageModel(folder, dtype, base.trust_remote_code))
