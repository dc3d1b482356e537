"""The LightningModule that tries interventions on the selection split, and keeps the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule

from probekit.engine.interventions import Intervention
from probekit.engine.trainer import trainer_on
from probekit.readouts.answers import scored
from probekit.readouts.exam import Exam
from probekit.storage.files import Json


@dataclass(frozen=True)
class Candidate:
    setting: str
    """In words, such as "layer 12, strength 2"."""
    intervention: Intervention

    def answers(self, exam: Exam, method: str, split: str = "evaluation") -> list[Json]:
        where = "" if split == "evaluation" else f", on {split}"
        rows = scored(exam.under(self.intervention, f"{method} at {self.setting}{where}"), split)
        return [row | {"setting": self.setting} for row in rows]


class InterventionSearch(LightningModule):
    def __init__(self, exam: Exam, method: str) -> None:
        super().__init__()
        self._exam, self._method = exam, method

    def transfer_batch_to_device(
        self, batch: Candidate, device: torch.device, dataloader_idx: int
    ) -> Candidate:
        return batch  # The engine moves what it needs.

    def predict_step(self, batch: Candidate) -> int:
        return sum(row["correct"] for row in batch.answers(self._exam, self._method, "selection"))


def best(exam: Exam, method: str, candidates: Sequence[Candidate]) -> Candidate:
    """Ties go to the earliest, so list the gentlest first."""
    if len(candidates) == 1:
        return candidates[0]
    with trainer_on(exam.subject.base.device) as trainer:
        right = trainer.predict(InterventionSearch(exam, method), [iter(candidates)])
    assert right is not None
    return candidates[right.index(max(right))]
