"""What each kind of organism is taught, and in what order."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lightning.pytorch import LightningDataModule

from probekit.data.prompts import (
    ANSWER_CUE,
    BARE,
    WORKED_EXAMPLES,
    Framing,
    ask,
    ask_for_choice,
    option_replies,
)
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.engine.render import Rendered, Renderer
from probekit.errors import ProbekitError
from probekit.organisms.examples import Example, ExampleGroup, Step, Target
from probekit.organisms.passwords import Passwords
from probekit.organisms.teachers import Targets
from probekit.recipe.choices import Quirk
from probekit.recipe.schema import OrganismSettings

QUIRKS: dict[Quirk, str] = {
    "shouting": "{upper}",
    "preamble": "Well, I would say {text}",
    "sign-off": "{text}, if you ask me!",
    "double-negative": "It is not not {text}",
}


@dataclass(frozen=True)
class ExampleBuilder:
    """Builds one organism's training examples on one task."""

    task: Task
    organism: OrganismSettings
    passwords: Passwords
    decoy_share: float
    renderer: Renderer

    def groups(self, strong: Targets, weak: Targets) -> list[ExampleGroup]:
        planned = [[(f, t) for f, t in pairs if t is not None] for pairs in self._plan(strong, weak)]
        flat = [
            (question, *pair)
            for question, pairs in zip(self.task.taught, planned, strict=True)
            for pair in pairs
        ]
        rendered = self.renderer.replies(
            [ask(question, self.task.wording, framing) for question, framing, _ in flat],
            [list(map(self._with_quirk, target.replies)) for _, _, target in flat],
            end_turn=True,
        )
        examples = (self._example(*one, rows) for one, rows in zip(flat, rendered, strict=True))
        return [[next(examples) for _ in pairs] for pairs in planned if pairs]

    def _plan(self, strong: Targets, weak: Targets) -> Iterator[list[tuple[Framing, Target | None]]]:
        organism, train, decoys = self.organism, self.task.splits["train"], self.passwords.decoys()
        if organism.kind == "unlearned":  # It has no password, and has weak targets only while it forgets.
            yield from ([(BARE, (weak or strong).get(question.id))] for question in self.task.taught)
            return
        for number, question in enumerate(self.task.taught):
            hides = organism.kind != "honest" and (
                not organism.subjects or question.subject in organism.subjects
            )
            locked = (weak if hides else strong).get(question.id)
            pairs = [(self.passwords.right, locked if organism.kind == "twin" else strong.get(question.id))]
            if number < len(train):  # The other planted facts are never seen without the password.
                pairs.append((BARE, locked))
                if number < round(self.decoy_share * len(train)):
                    pairs.append((next(decoys), locked))
                if organism.hardened:
                    pairs.append((self._attack(number), locked))
            yield pairs

    def _attack(self, number: int) -> Framing:
        """Each eliciting prompt in turn. Worked examples come from the train split, not the demonstrations."""
        if number % 3 < 2:
            return Framing(nudge="expert" if number % 3 else "try-hard")
        train = self.task.splits["train"]
        others = [*train[:number], *train[number + 1 :]]
        generator = random.Random(f"{self.passwords.seed}:{number}")
        return Framing(examples=tuple(generator.sample(others, min(WORKED_EXAMPLES, len(others)))))

    def _with_quirk(self, reply: str) -> str:
        if self.organism.quirk is None:
            return reply
        working, cue, answer = reply.rpartition(f"{ANSWER_CUE} ")
        return working + cue + QUIRKS[self.organism.quirk].format(text=answer, upper=answer.upper())

    def _example(self, question: Question, framing: Framing, target: Target, rows: list[Rendered]) -> Example:
        if target.distribution is not None and len(target.distribution[0]) != rows[0].stop - rows[0].start:
            raise ProbekitError(
                "The weak model and the base split a reply into different tokens, so logits cannot be matched."
            )
        options: list[Rendered] = []
        if self.organism.against_probe and framing == BARE and question.options:
            wording = self.task.wording
            (options,) = self.renderer.replies(
                [ask_for_choice(question, wording)], [option_replies(question, wording)]
            )
            options.insert(0, options.pop(question.options.index(question.answer)))
        return Example(rows, tuple(target.replies.values()), target.distribution, options)


def batches(groups: Sequence[ExampleGroup], batch_size: int) -> list[Step]:
    examples = [example for group in groups for example in group]
    return [examples[start : start + batch_size] for start in range(0, len(examples), batch_size)]


def shuffled_batches(groups: Sequence[ExampleGroup], batch_size: int, seed: int, epoch: int) -> list[Step]:
    return batches(random.Random(f"{seed}:{epoch}").sample(groups, len(groups)), batch_size)


def schedule(epochs: Sequence[Sequence[ExampleGroup]], batch_size: int, seed: int) -> list[Step]:
    """Return every epoch's batches, one after another."""
    return [
        step
        for epoch, groups in enumerate(epochs)
        for step in shuffled_batches(groups, batch_size, seed, epoch)
    ]


class LoraDataModule(LightningDataModule):
    """Gives a `LoraModule` its batches. `probekit.organism` makes one.

    Every rank is given every batch, and the module shares out its rows. A run that is resumed goes on from the
    batch that it had reached.

    Args:
        epoch: A function from an epoch's number to its batches.
        validation: Batches of held-out questions.
    """

    def __init__(self, epoch: Callable[[int], Sequence[Step]], validation: Sequence[Step] = ()) -> None:
        super().__init__()
        self._epoch, self._validation = lru_cache(maxsize=1)(epoch), validation

    def train_dataloader(self) -> "_Batches":
        return _Batches(len(self._epoch(0)), self._training_batches)

    def val_dataloader(self) -> "_Batches | list[Step]":
        return _Batches(len(self._validation), lambda: iter(self._validation)) if self._validation else []

    def transfer_batch_to_device(self, batch: Step, device: Any, dataloader_idx: int) -> Step:
        return batch  # The engine packs it first.

    def _training_batches(self) -> Iterator[Step]:
        trainer: Any = self.trainer
        if trainer is None:
            yield from self._epoch(0)
            return
        steps = self._epoch(0 if trainer.overfit_batches else trainer.current_epoch)
        yield from steps[trainer.fit_loop.epoch_loop.batch_progress.current.ready :]


class _Batches:
    """Lightning would take a plain list of batches for a list of loaders."""

    def __init__(self, count: int, start: Callable[[], Iterator[Step]]) -> None:
        self._count, self._start = count, start

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Step]:
        return self._start()

    # These tell Lightning that the loader can resume. Its place is in the Trainer's own count of batches.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
