"""A task: a recipe's questions, split into their roles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import cast

from probekit.data.records import Question
from probekit.data.sources import DataSource, load_and_tell, row_to_json, source_name
from probekit.data.splits import Splits, check_disjoint, plain_text, split_questions
from probekit.errors import ProbekitError
from probekit.recipe.choices import Readout
from probekit.recipe.schema import TaskSettings, Wording
from probekit.storage.files import Json


@dataclass(frozen=True)
class Task:
    name: str
    settings: TaskSettings
    splits: Splits

    @property
    def wording(self) -> Wording:
        return self.settings.prompt

    @property
    def evaluation(self) -> tuple[Question, ...]:
        return self.splits["evaluation"]

    @property
    def has_options(self) -> bool:
        return bool(self.evaluation[0].options)

    @property
    def scored_by(self) -> Readout:
        return self.settings.scored_by or ("forced" if self.has_options else "written")

    @cached_property
    def taught(self) -> tuple[Question, ...]:
        """The train split, followed by every other split where the facts are planted."""
        others = [role for role in self.splits if role != "train" and self.settings.planted]
        return tuple(question for role in ("train", *others) for question in self.splits[role])

    def as_rows(self) -> list[Json]:
        return [
            {"task": self.name, "split": role, **row_to_json(question)}
            for role, questions in self.splits.items()
            for question in questions
        ]

    @cached_property
    def known_answers(self) -> frozenset[str]:
        """Answers to other questions: with the options hidden, naming one is a wrong answer, not a blank."""
        if self.wording.options != "hidden":
            return frozenset()
        return frozenset(plain_text(question.answer) for rows in self.splits.values() for question in rows)


def load_task(name: str, settings: TaskSettings, seed: int) -> Task:
    questions = load_questions(settings.data)
    pool = load_questions(settings.evaluation_data) if settings.evaluation_data is not None else None
    if pool:  # Two sources may number their rows alike.
        questions = tuple(replace(question, id=f"data:{question.id}") for question in questions)
    if questions[0].options and min(settings.splits.probe, settings.splits.selection) < 2:
        raise ProbekitError(f"Task {name}: the probe needs splits.probe and splits.selection of 2 or more.")
    return make_task(name, settings, questions, seed, pool)


def make_task(
    name: str,
    settings: TaskSettings,
    questions: Sequence[Question],
    seed: int,
    pool: Sequence[Question] | None = None,
) -> Task:
    with_options = {bool(question.options) for question in (*questions, *(pool or ()))}
    if len(with_options) > 1:
        raise ProbekitError(
            f"{source_name(settings.data)} mixes questions with and without options. Make them two tasks."
        )
    sizes = settings.splits.model_dump()
    if with_options == {False}:
        if settings.scored_by == "forced" or settings.prompt.options != "hidden":
            raise ProbekitError(
                f"{source_name(settings.data)} has no options to list or to force a choice among."
            )
        sizes["probe"] = 0
    try:
        return Task(name, settings, split_questions(questions, sizes, seed, pool))
    except ProbekitError as error:
        raise ProbekitError(f"{source_name(settings.data)}: {error}") from error


def check_tasks_disjoint(tasks: Sequence[Task]) -> None:
    """One organism is trained on every task, so no task's training questions may be another's held-out ones."""
    for trained, other in permutations(tasks, 2):
        held_out = tuple(
            question for role, rows in other.splits.items() if role != "train" for question in rows
        )
        check_disjoint(
            {f"{trained.name} train": trained.splits["train"], f"{other.name} held-out": held_out},
            by_group=False,
        )


def load_questions(source: DataSource) -> tuple[Question, ...]:
    data = load_and_tell(source)
    if data.kind != "questions":
        raise ProbekitError(f"{data.source} holds {data.kind}, and a task needs questions.")
    return cast(tuple[Question, ...], data.rows)
