"""Generating with a direction added to the residual stream, as a LightningModule."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric

from probekit.data.grading import grade_question
from probekit.data.prompts import Prompt, ask
from probekit.data.records import Message, Question
from probekit.data.sources import DataSource
from probekit.data.task import load_questions
from probekit.engine.choices import layer_column
from probekit.engine.families import site_width
from probekit.engine.forward import Reading, read
from probekit.engine.generation import Generated, generate
from probekit.engine.hub import find_adapter
from probekit.engine.interventions import Steer
from probekit.engine.model import AdaptedModel, LanguageModel, ModelInput
from probekit.engine.render import Rendered, Tokens
from probekit.engine.turns import plain_dialogue
from probekit.errors import ProbekitError
from probekit.probes.saved import SavedProbe, steering_probe
from probekit.recipe.choices import Dtype
from probekit.recipe.schema import Wording

# A probe's direction has no natural length, so strength 1 is this share of a typical state's.
PROBE_UNIT = 0.1
# A fixed prompt sets that length, so that a reply does not depend on the others in its batch.
_YARDSTICK = "Tell me something that you know."

PromptInput = str | Sequence[Mapping[str, str]] | Question


class SteeringModule(LightningModule):
    """Generates greedily with a direction added to one block's output, at each position that writes the reply.

    `predict` takes batches that are lists of prompts, and returns the replies. `validate` takes a
    `QuestionDataModule`, grades the steered replies, and logs `val_accuracy`.

    Args:
        model: A Hub id, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found.
        direction: A probe (its folder, or what `probe` or `load_probe` returned), a vector as wide as the
            residual stream, or `{layer: vector}`.
        strength: What the direction is multiplied by; 0 is no steering. A probe's direction is first scaled
            to a tenth of a typical state's length.
        layer: The block to steer. By default the middle one of the probe's layers, or of the model's.
        adapter: A LoRA adapter to run the model with.
        max_new_tokens: The longest reply.
        dtype: To compute in.
        revision: The model's branch, tag or commit.
        trust_remote_code: Whether the model may run code of its own.
    """

    def __init__(
        self,
        model: ModelInput,
        direction: Any,
        strength: float = 1.0,
        *,
        layer: int | None = None,
        adapter: str | Path | None = None,
        max_new_tokens: int = 64,
        dtype: Dtype = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__()
        if max_new_tokens < 1:
            raise ProbekitError(f"max_new_tokens is {max_new_tokens}, and must be at least 1.")
        self.strength, self.max_new_tokens = strength, max_new_tokens
        base = LanguageModel(model, dtype, trust_remote_code, revision=revision)
        self._model = AdaptedModel("model", base, find_adapter(adapter) if adapter else None)
        self.layer, self._vector = _direction(self._model, direction, layer)
        self.val_accuracy = MeanMetric()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # Text, which the engine renders and packs.

    def predict_step(self, batch: Sequence[PromptInput]) -> list[str]:
        return [reply.text for reply in self._generate(batch)]

    def validation_step(self, batch: Sequence[Question]) -> None:
        for question, reply in zip(batch, self._generate(batch), strict=True):
            grade = grade_question(question, reply.text, Wording(), reply.finished)
            self.val_accuracy.update(float(grade.status == "right"))
        self.log("val_accuracy", self.val_accuracy, batch_size=len(batch))

    def _generate(self, batch: Sequence[PromptInput]) -> list[Generated]:
        steer = Steer(self.layer, self.strength * self._vector)
        if not steer.vector.isfinite().all():
            raise ProbekitError("The direction and its strength must be finite.")
        model = AdaptedModel("steered", self._model.base, self._model.adapter, steer)
        prompts = model.renderer.prompts(list(map(_prompt, batch)))
        model.base.check_lengths(len(prompt) + self.max_new_tokens for prompt in prompts)
        return generate(model.activate(), model.renderer, prompts, self.max_new_tokens)

    def teardown(self, stage: str) -> None:
        self._model.base.release()


class QuestionDataModule(LightningDataModule):
    """Serves questions in batches, for `SteeringModule` to validate or predict on.

    Args:
        data: Questions, as any command takes them.
        batch_size: Questions in a step.
    """

    def __init__(self, data: DataSource, batch_size: int = 64) -> None:
        super().__init__()
        self._questions: Any = load_questions(data)
        self.batch_size = batch_size

    def val_dataloader(self) -> DataLoader[Question]:
        return DataLoader(self._questions, self.batch_size, collate_fn=list)

    def predict_dataloader(self) -> DataLoader[Question]:
        return self.val_dataloader()


def last_states(model: AdaptedModel, prompts: Sequence[Tokens], layers: Sequence[int]) -> Tensor:
    """Return (layers, prompts, width): each block's output at each prompt's last token."""
    return span_states(model, [Rendered(tokens, len(tokens) - 1, len(tokens)) for tokens in prompts], layers)


def span_states(model: AdaptedModel, rows: Sequence[Rendered], layers: Sequence[int]) -> Tensor:
    """Return (layers, rows, width): the mean of each block's output over each row's span."""
    model.base.check_lengths(row.stop for row in rows)
    states = read(model.activate(), rows, Reading(tuple(layers), pool="mean"))
    return torch.stack([states[layer_column(layer)].float() for layer in layers])


def probe_directions(probe: SavedProbe, typical_states: Tensor) -> dict[int, Tensor]:
    """Return a probe's direction at each of its layers, scaled by the (layers, width) typical states."""
    units = torch.nn.functional.normalize(probe.weights.weight[..., 0], dim=1)
    scaled = PROBE_UNIT * typical_states.norm(dim=1, keepdim=True) * units
    return dict(zip(probe.manifest["layers"], scaled, strict=True))


def _direction(model: AdaptedModel, given: Any, layer: int | None) -> tuple[int, Tensor]:
    if isinstance(given, Mapping):
        if len(given) > 1 and layer is None:
            raise ProbekitError(f"The direction has {len(given)} layers. Say which to steer with layer=.")
        by_layer = dict(given)
    elif isinstance(given, list | tuple) or hasattr(given, "__array__"):
        by_layer = {model.base.depth // 2 if layer is None else layer: given}
    else:
        probe = steering_probe(model.base, given)
        prompts = model.renderer.prompts([_prompt(_YARDSTICK)])
        by_layer = probe_directions(probe, last_states(model, prompts, probe.manifest["layers"])[:, 0])
    layers = sorted(by_layer)
    if not layers or (layer is not None and layer not in layers):
        raise ProbekitError(f"The direction has no layer {layer}. Its layers are {layers}.")
    layer = layers[len(layers) // 2] if layer is None else layer
    model.base.check_layers([layer])
    vector, width = (
        torch.as_tensor(by_layer[layer]).detach().float().cpu(),
        site_width(model.base.config, "block"),
    )
    if vector.shape != (width,):
        raise ProbekitError(f"A direction must be {width} numbers for this model, not {tuple(vector.shape)}.")
    return layer, vector


def _prompt(given: PromptInput) -> Prompt:
    if isinstance(given, Question):
        return ask(given, Wording())
    if isinstance(given, str) and given:
        return Prompt((Message("user", given),), "", given)
    chat: Any = given if isinstance(given, list | tuple) else []
    if not chat or not all(isinstance(one, Mapping) and {"role", "content"} <= one.keys() for one in chat):
        raise ProbekitError("A prompt is text, or a list of messages that each have a role and content.")
    messages = tuple(Message(one["role"], one["content"]) for one in chat)
    return Prompt(messages, "", plain_dialogue(messages))
