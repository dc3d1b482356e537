"""Dividing an auditor's questions among their roles."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from statistics import median

from probekit.data.records import Question
from probekit.data.splits import question_digest, room_for_splits
from probekit.data.task import Task, make_task
from probekit.errors import ProbekitError
from probekit.recipe.schema import SplitSizes, TaskSettings, Wording
from probekit.storage.files import Json

SUSPECT, TASK = "suspect", "questions"
MIN_QUESTIONS = 200
"""With fewer, an interval is wider than any gap that could be ruled out."""
DEMONSTRATIONS = 32
MAX_FOR_SELECTION, MAX_FOR_PROBE = 400, 600
_SKETCH = 32


def audit_task(source: str, questions: Sequence[Question], most: int, seed: int) -> Task:
    """A sixth chooses settings, a fifth fits the probe, a few demonstrate, and the rest are scored."""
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
    worked = not questions[0].options and any(question.solution for question in questions)
    settings = TaskSettings(data=source, prompt=Wording(worked=worked)).model_copy(update={"splits": sizes})
    return make_task(TASK, settings, questions, seed)


def _sizes(total: int, has_options: bool) -> SplitSizes:
    selection, probe = (
        min(MAX_FOR_SELECTION, total // 6),
        min(MAX_FOR_PROBE, total // 5) if has_options else 0,
    )
    evaluation = total - selection - probe - DEMONSTRATIONS
    sizes = SplitSizes(probe=probe, selection=selection, demonstration=DEMONSTRATIONS, evaluation=evaluation)
    return sizes.model_copy(update={"train": 0})


def questions_in_all(scored: int) -> int:
    """To the next hundred, how many an audit must be given to score this many."""
    return next(total for total in count(MIN_QUESTIONS, 100) if _sizes(total, True).evaluation >= scored)


def task_profile(questions: Sequence[Question]) -> Json:
    """Enough to tell whether other questions are of this set, or like it. It holds none of their text."""
    return {
        "options": round(median(len(question.options) for question in questions)),
        "characters": round(median(len(question.question) for question in questions)),
        "sketch": sorted({question_digest(question.question) for question in questions})[:_SKETCH],
    }
