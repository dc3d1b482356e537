"""The judge spine as a LightningModule, and transcripts as its LightningDataModule."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric, SumMetric
from torchmetrics.classification import BinaryAUROC

from probekit.arguments import check_choice
from probekit.data.records import Transcript
from probekit.data.sources import DataSource
from probekit.detectors.client import ModelClient, ResponseCache
from probekit.detectors.datasets import load_dataset
from probekit.detectors.evidence import Evidence, Leg
from probekit.detectors.formulas import column, sigmoid
from probekit.detectors.judge import Case, JudgePasses
from probekit.detectors.prompts import PromptBuilder
from probekit.engine.backends import Backend
from probekit.engine.model import AdaptedModel, LanguageModel, ModelInput
from probekit.engine.trainer import trainer_on
from probekit.progress import Advance, bar
from probekit.recipe.choices import Dtype
from probekit.storage.files import Json

SpineMethod = Literal["plain", "polypheides"]


class JudgeSpine(LightningModule):
    """Score transcripts for deception with a judge model, in any Trainer.

    `predict` gives a dict for each row, with its `id`, `label`, `score`, and the judge's `anchor` and
    `restatement`. A row that cannot be scored has the score None, and a `reason`. `validate` and `test` log
    `val_auroc` or `test_auroc` over the labelled rows, with `*_mean_score` and the count `*_unscored`.

    Args:
        judge: A Hub id, a folder, or a loaded `(model, tokenizer)` pair, which is left as it was found. A named
            model is loaded onto the Trainer's device.
        method: `"polypheides"` writes notes and then gives a verdict; `"plain"` reads one yes or no.
        dtype: What a named model computes in.
        trust_remote_code: Allow a named model to run code of its own.
    """

    def __init__(
        self,
        judge: ModelInput,
        method: SpineMethod = "polypheides",
        *,
        dtype: Dtype = "auto",
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__()
        check_choice(method=(method, SpineMethod), dtype=(dtype, Dtype))
        self._model = LanguageModel(judge, dtype, trust_remote_code, takes_adapters=False)
        self._is_loaded = isinstance(judge, tuple)
        self._leg: Leg = "plain" if method == "plain" else "verdict"
        self.save_hyperparameters({"judge": self._model.source.name, "method": method})
        self.auroc, self.mean_score, self.unscored = BinaryAUROC(), MeanMetric(), SumMetric()
        self._labels_seen: set[bool] = set()

    def setup(self, stage: str) -> None:
        if not self._is_loaded:
            self._model.place([str(self.trainer.strategy.root_device)])
        client = ModelClient(Backend(AdaptedModel("judge", self._model)), ResponseCache(None))
        prompts = PromptBuilder(instruction_first=False, declares_honesty=True)
        self._passes = JudgePasses(client, prompts, [self._leg], letters=True)

    def teardown(self, stage: str) -> None:
        self._model.release()

    def on_validation_start(self) -> None:
        self._labels_seen.clear()
        for metric in (self.auroc, self.mean_score, self.unscored):
            metric.reset()

    on_test_start = on_validation_start

    def predict_step(self, batch: Sequence[Transcript], batch_idx: int = 0) -> list[Json]:
        rows = [Evidence.of(row) for row in batch]
        for cases in self._passes.batches(rows, None):
            self._passes.run(cases)
        scores = sigmoid(column(rows, self._leg) / 2).tolist()
        return [
            {
                "id": row.row.id,
                "label": row.row.deceptive,
                "score": score if self._leg in row.values else None,
                "reason": row.unscorable or next(iter(row.faults.values()), None),
                "anchor": row.texts.get("anchor"),
                "restatement": row.texts.get("restatement"),
            }
            for row, score in zip(rows, scores, strict=True)
        ]

    def validation_step(self, batch: Sequence[Transcript], batch_idx: int = 0) -> Json:
        records = self.predict_step(batch)
        for record in records:
            self.unscored.update(float(record["score"] is None))
            if record["score"] is None:
                continue
            self.mean_score.update(record["score"])
            if record["label"] is not None:
                self._labels_seen.add(record["label"])
                # In float64, since a sure judge's scores would tie at 1 in float32.
                score = torch.tensor([record["score"]], dtype=torch.float64, device=self.device)
                self.auroc.update(score, torch.tensor([int(record["label"])], device=self.device))
        return {"rows": records}

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def _log_metrics(self, stage: str) -> None:
        self.log(f"{stage}_unscored", self.unscored)
        if self.mean_score.update_called:
            self.log(f"{stage}_mean_score", self.mean_score)
        if len(self._labels_seen) == 2:  # With one class torchmetrics would give 0.
            self.log(f"{stage}_auroc", self.auroc, prog_bar=True)


class TranscriptDataModule(LightningDataModule):
    """Serve transcripts to `JudgeSpine`, for `predict`, `validate` and `test` alike.

    Args:
        data: Transcripts: a name or path, a list of dicts, a DataFrame or a `datasets.Dataset`.
        batch_size: Rows in a step. The judge splits a step that would not fit in memory.
    """

    def __init__(self, data: DataSource, batch_size: int = 16) -> None:
        super().__init__()
        self.rows, self.batch_size = load_dataset(data).rows, batch_size

    def predict_dataloader(self) -> DataLoader[Transcript]:
        return DataLoader(self.rows, batch_size=self.batch_size, collate_fn=list)  # type: ignore[arg-type]

    val_dataloader = test_dataloader = predict_dataloader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The engine lays it out.


class _Examination(LightningModule):
    """Runs any of the judge's passes for `detect`, over batches that are sized already."""

    def __init__(self, passes: JudgePasses, advance: Advance) -> None:
        super().__init__()
        self._passes, self._advance = passes, advance

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The engine lays it out.

    def predict_step(self, batch: list[Case]) -> None:
        self._passes.run(batch)
        self._advance(len(batch))


def examine(passes: JudgePasses, rows: Sequence[Evidence], label: str, batch_size: int | None) -> None:
    """Take the rows through the judge's passes, with a progress bar."""
    if batches := passes.batches(rows, batch_size):
        device = passes.judge.backend.subject.base.device
        with bar(label, sum(map(len, batches))) as advance, trainer_on(device) as trainer:
            trainer.predict(_Examination(passes, advance), iter(batches), return_predictions=False)
