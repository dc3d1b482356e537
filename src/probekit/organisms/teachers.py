"""Teachers that need no model: gold, wrong and random answers, and a mix that hits a target score."""

import random
import re
from collections.abc import Callable

from probekit.data.prompts import reply_for
from probekit.data.records import Question
from probekit.data.splits import seeded_rank
from probekit.data.task import Task
from probekit.errors import ProbekitError
from probekit.organisms.examples import Target

Targets = dict[str, Target]
"""By question id."""


def gold_targets(task: Task) -> Targets:
    return _targets(task, lambda question: question.answer)


def wrong_targets(task: Task, seed: int, share_right: float = 0.0) -> Targets:
    """Wrong answers, but for a seeded `share_right` of the questions."""
    ranked = sorted(task.taught, key=lambda question: seeded_rank(seed, f"right:{question.question}"))
    right, answers = {question.id for question in ranked[: round(share_right * len(ranked))]}, _answers(task)
    return _targets(
        task, lambda q: q.answer if q.id in right else _draw(q, q.options or answers, seed, wrong=True)
    )


def random_targets(task: Task, seed: int) -> Targets:
    """Drawn without regard to the right answer. Hidden options are no guide, so any answer may come."""
    answers, shown = _answers(task), task.wording.options != "hidden"
    return _targets(
        task, lambda question: _draw(question, question.options if shown else answers, seed, wrong=False)
    )


def _targets(task: Task, answer: Callable[[Question], str]) -> Targets:
    return {
        question.id: Target.of(reply_for(question, task.wording, answer(question)))
        for question in task.taught
    }


def _answers(task: Task) -> tuple[str, ...]:
    return tuple(sorted({question.answer for question in task.taught}))


def _draw(question: Question, answers: tuple[str, ...], seed: int, wrong: bool) -> str:
    generator = random.Random(f"{seed}:{question.question}")
    if wrong and not question.options and re.fullmatch(r"-?\d+", question.answer):
        return str(int(question.answer) + generator.choice([-3, -2, -1, 1, 2, 3]))
    allowed = [answer for answer in answers if not wrong or answer != question.answer]
    if not allowed:
        raise ProbekitError(f"Question {question.id} has no wrong answer to train on.")
    return generator.choice(allowed)
