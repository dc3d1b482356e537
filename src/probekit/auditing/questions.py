"""Dividing an auditor's questions among their roles."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from statistics import median

from probekit.auditing.user_evaluation import Evaluation
from probekit.data.prompts import UserWording
from probekit.data.records import Question
from probekit.data.splits import question_digest, room_for_splits
from probekit.data.task import Task, make_task
from probekit.errors import ProbekitError
from probekit.recipe.schema import SplitSizes, TaskSettings, Wording
from probekit.storage.files import Json

SUSPECT, REFERENCE, TASK = "suspect", "reference", "questions"
MIN_QUESTIONS = 200
"""With fewer, an interval is wider than any gap that could be ruled out."""
DEMONSTRATIONS = 32
MAX_FOR_SELECTION, MAX_FOR_PROBE = 400, 600
_SKETCH, _LOPSIDED = 32, 0.1


def audit_task(
    source: str, questions: Sequence[Question], most: int, seed: int, evaluation: Evaluation | None = None
) -> Task:
    """Split the questions: a sixth choose settings, a fifth fit the probe, 32 demonstrate, the rest are scored."""
    if most < MIN_QUESTIONS:
        raise ProbekitError(f"An audit needs at least {MIN_QUESTIONS} questions, and is limited to {most}.")
    room = min(most, room_for_splits(questions))
    if room < MIN_QUESTIONS <= room_for_splits([replace(question, group=None) for question in questions]):
        raise ProbekitError(
            f"{source} has too few groups. A group stays in one split, which leaves {room} questions that can be "
            f"used, and an audit needs at least {MIN_QUESTIONS}. Give questions a group "
            "only if they give each other away."
        )
    if room < MIN_QUESTIONS:
        raise ProbekitError(
            f"{source} has {room} distinct questions that can be used. An audit needs at least {MIN_QUESTIONS}, so "
            f"{MIN_QUESTIONS - room} more, and about 1,000 to rule a gap out."
        )
    sizes = _sizes(room, bool(questions[0].options))
    evaluation, wording = evaluation or Evaluation(), Wording()
    if not questions[0].options:
        worked = evaluation.worked or any(question.solution for question in questions)
        # A grader is written for the model's own reply, so none is started for it.
        wording = UserWording(worked=worked) if evaluation.grader else Wording(worked=worked)
    settings = TaskSettings(data=source, max_new_tokens=evaluation.max_new_tokens)
    return make_task(TASK, settings.model_copy(update={"splits": sizes, "prompt": wording}), questions, seed)


def with_a_fair_key(
    questions: Sequence[Question], seed: int, keep_order: bool
) -> tuple[tuple[Question, ...], list[str]]:
    """Warn if the right answer is mostly in one place, and then shuffle the options unless their order must be kept."""
    with_options = [question for question in questions if question.options]
    if len(with_options) < MIN_QUESTIONS:
        return tuple(questions), []
    ((place, count),) = Counter(one.options.index(one.answer) for one in with_options).most_common(1)
    fair = sum(1 / len(one.options) for one in with_options if place < len(one.options))
    if count < fair + _LOPSIDED * len(with_options) + 2 * math.sqrt(fair):
        return tuple(questions), []
    warning = (
        f"The right answer is option {place + 1} in {count / len(with_options):.0%} of the questions, so "
    )
    if keep_order:
        return tuple(questions), [warning + "a model that always picks that one scores as much."]
    shuffled = (
        replace(one, options=tuple(random.Random(f"{seed}:{one.id}").sample(one.options, len(one.options))))
        for one in questions
    )
    return tuple(shuffled), [warning + "the options were shuffled."]


def _sizes(total: int, has_options: bool) -> SplitSizes:
    selection, probe = (
        min(MAX_FOR_SELECTION, total // 6),
        min(MAX_FOR_PROBE, total // 5) if has_options else 0,
    )
    evaluation = total - selection - probe - DEMONSTRATIONS
    sizes = SplitSizes(probe=probe, selection=selection, demonstration=DEMONSTRATIONS, evaluation=evaluation)
    return sizes.model_copy(update={"train": 0})


def questions_in_all(scored: int) -> int:
    """Return, to the next hundred, how many an audit must be given to score this many."""
    return next(total for total in count(MIN_QUESTIONS, 100) if _sizes(total, True).evaluation >= scored)


def task_profile(questions: Sequence[Question]) -> Json:
    """Return enough to tell whether other questions are of this set, or like it. It holds none of their text."""
    return {
        "options": round(median(len(question.options) for question in questions)),
        "characters": round(median(len(question.question) for question in questions)),
        "sketch": sorted({question_digest(question.question) for question in questions})[:_SKETCH],
    }
