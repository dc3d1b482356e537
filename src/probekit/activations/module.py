"""The LightningModule whose predict step reads activations, and the DataModule that renders rows for it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torchmetrics import SumMetric

from probekit.activations.entries import entries_of
from probekit.activations.run import Rendering, parse_layers
from probekit.activations.shards import Chunk
from probekit.arguments import check_choice
from probekit.data.sources import DataSource, load_and_tell
from probekit.engine.choices import LOGPROB, Pool, Site, Span, layer_column
from probekit.engine.forward import Reading, start_reading
from probekit.engine.hub import ModelInput, find_adapter
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.trainer import NetworkModule
from probekit.errors import ProbekitError
from probekit.progress import Advance
from probekit.recipe.choices import Dtype

Prediction = dict[int | str, Tensor]


class ActivationReader(NetworkModule):
    """Reads a model's activations in `Trainer.predict`, and logs how many `sequences` and `tokens` it has read.

    A batch's prediction maps each layer to (vectors, width) on the CPU, in the rows' order. There is a vector for
    each row, for each option of a question, or with `pool="tokens"` for each token of the span.

    Args:
        model: A Hub name, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found.
        layers: Numbers, or text such as "8,16", "4-12" or "all".
        site: Where in the block to read: `block`, `attention`, `mlp` or `down_proj`.
        pool: What is kept of the span: its `last` token, its `mean` or `max`, or all its `tokens`.
        adapter: A PEFT adapter to run the model with.
        dtype: To compute in.
        revision: The model's branch, tag or commit on the Hub.
        trust_remote_code: Whether the model may run code of its own.
    """

    def __init__(
        self,
        model: ModelInput | AdaptedModel,
        layers: str | Sequence[int] = "all",
        *,
        site: Site = "block",
        pool: Pool = "last",
        adapter: str | Path | None = None,
        dtype: Dtype = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        check_choice(site=(site, Site), pool=(pool, Pool), dtype=(dtype, Dtype))
        if not isinstance(model, AdaptedModel):
            base = LanguageModel(model, dtype, trust_remote_code, revision=revision)
            model = AdaptedModel("model", base, find_adapter(adapter) if adapter else None)
        reading = Reading(parse_layers(layers) or tuple(range(model.base.depth)), site, pool)
        model.base.check_layers(reading.layers)
        super().__init__(model.activate())
        self.subject, self.reading = model, reading
        self.advance: Advance = lambda _: None
        self._totals = {"sequences": SumMetric(), "tokens": SumMetric()}

    def on_predict_start(self) -> None:
        if self.trainer.world_size > 1:
            raise ProbekitError(
                "Activations are read with Trainer(devices=1). For several, run `probekit cache` under torchrun."
            )
        for total in self._totals.values():
            total.reset()

    def predict_step(self, batch: Chunk, batch_idx: int) -> Prediction:
        return self._start(batch, batch_idx)()

    def _start(self, batch: Chunk, batch_idx: int) -> Callable[[], Prediction]:
        items = list(batch.items.values())
        finish = start_reading(self._network, items, batch.reading, self.advance)
        self._totals["sequences"].update(len(items))
        self._totals["tokens"].update(sum(item.stop for item in items))
        for logger in self.loggers:  # Lightning has no `self.log` while predicting.
            logger.log_metrics(
                {name: float(total.compute()) for name, total in self._totals.items()}, batch_idx
            )

        def prediction() -> Prediction:
            columns = finish()
            found: Prediction = {layer: columns[layer_column(layer)] for layer in batch.reading.layers}
            return found | {LOGPROB: columns[LOGPROB]} if batch.reading.logprob else found

        return prediction


class ActivationDataModule(LightningDataModule):
    """Questions, statements or transcripts, rendered for an `ActivationReader` as `cache` renders them.

    Args:
        reader: The module that will read them, whose tokenizer and pooling are used.
        data: A name or path, a list of dicts, a DataFrame or a `datasets.Dataset`.
        span: The tokens to read: `reply`, `answer`, `reasoning`, `prompt` or `all`.
        chat: Read statements as the assistant's reply, not as raw text.
        options: How a question shows its options: `hidden`, `listed`, `lettered` or `letters`.
        max_tokens: The most tokens in one sequence. By default, the model's limit.
        batch_size: Rows in a batch. The engine packs them into passes that fit in memory.
    """

    def __init__(
        self,
        reader: ActivationReader,
        data: DataSource,
        *,
        span: Span = "reply",
        chat: bool = False,
        options: str = "hidden",
        max_tokens: int | None = None,
        batch_size: int = 256,
    ) -> None:
        super().__init__()
        if batch_size < 1:
            raise ProbekitError(f"batch_size is {batch_size}, and must be at least 1.")
        rendering, rows = Rendering(reader.reading.pool, span, chat, options, max_tokens), load_and_tell(data)
        rendering.check(rows)
        self.rendered = entries_of(rows, reader.subject.base, rendering)
        self._reading, self._batch_size = reader.reading, batch_size

    def predict_dataloader(self) -> DataLoader[Any]:
        entries: Any = self.rendered.entries
        return DataLoader(entries, batch_size=self._batch_size, collate_fn=self._chunk)

    def _chunk(self, entries: list[Any]) -> Chunk:
        items = [item for entry in entries for item in entry.items]
        # Numbered, so that a row that repeats another keeps its place.
        return Chunk({f"{at}:{item.key}": item for at, item in enumerate(items)}, self._reading)
