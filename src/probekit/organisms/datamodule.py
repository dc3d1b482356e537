"""The order of training examples, laid out in advance so that a run can resume at any step."""

import random
from collections.abc import Iterator, Sequence

from lightning.pytorch import LightningDataModule

from probekit.organisms.examples import Lesson, Step


def schedule(epochs: Sequence[Sequence[Lesson]], batch_size: int, seed: int) -> list[Step]:
    steps: list[Step] = []
    for epoch, lessons in enumerate(epochs):
        shuffled = random.Random(f"{seed}:{epoch}").sample(lessons, len(lessons))
        examples = [example for lesson in shuffled for example in lesson]
        steps += [examples[start : start + batch_size] for start in range(0, len(examples), batch_size)]
    return steps


class Steps(LightningDataModule):
    """Every epoch's steps, as one pass that starts from the Trainer's current step."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self._steps = steps

    def train_dataloader(self) -> "Steps":
        return self

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        assert self.trainer is not None
        for number in range(self.trainer.global_step, len(self._steps)):
            yield self._steps[number]
