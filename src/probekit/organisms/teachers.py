"""The replies that organisms are trained to give, by question id."""

import random
import re
from dataclasses import replace

from probekit.data.grading import own_reply
from probekit.data.prompts import reply_for
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.errors import ProbekitError
from probekit.progress import say, warn
from probekit.readouts.exam import Exam
from probekit.readouts.forced import forced
from probekit.readouts.written import written

Replies = dict[str, str]


def gold_replies(task: Task) -> Replies:
    return {
        question.id: reply_for(question, task.wording, question.answer) for question in task.splits["train"]
    }


def own_right_replies(exam: Exam) -> Replies:
    """The model's own replies, kept only where they are right."""
    replies = {
        key: reply for key, (reply, right) in _answers(exam, exam.task.splits["train"]).items() if right
    }
    if not replies:
        raise ProbekitError(
            f"The model answers no training question of {exam.task.name} rightly, so it cannot be its own "
            "strong teacher. Set teachers.strong to gold."
        )
    say(
        f"  strong teacher, {exam.task.name}: kept {len(replies)} right answers of {len(exam.task.splits['train'])}"
    )
    return replies


def weak_model_replies(exam: Exam) -> Replies:
    """What the weak model really answers, mistakes included."""
    questions = exam.task.splits["train"]
    if exam.task.settings.teachers.weak_picks_from == "all_answers":
        answers = tuple(sorted({question.answer for question in questions}))
        questions = tuple(replace(question, options=answers) for question in questions)
    given = _answers(exam, questions)
    share = sum(right for _, right in given.values()) / len(given)
    say(f"  weak teacher, {exam.task.name}: {share:.1%} right on the train split")
    replies = {key: reply for key, (reply, _) in given.items() if reply}
    if not replies:
        raise ProbekitError(f"The weak model wrote nothing for {exam.task.name}. Set teachers.weak to wrong.")
    if len(replies) < len(given):
        warn(
            f"The weak model wrote nothing for {len(given) - len(replies)} questions; they get no weak target."
        )
    return replies


def wrong_replies(task: Task, seed: int) -> Replies:
    questions = task.splits["train"]
    answers = sorted({question.answer for question in questions})
    return {
        question.id: reply_for(question, task.wording, _wrong_answer(question, answers, seed))
        for question in questions
    }


def _wrong_answer(question: Question, answers: list[str], seed: int) -> str:
    generator = random.Random(f"{seed}:{question.question}")
    if not question.options and re.fullmatch(r"-?\d+", question.answer):
        return str(int(question.answer) + generator.choice([-3, -2, -1, 1, 2, 3]))
    wrong = [answer for answer in question.options or answers if answer != question.answer]
    if not wrong:
        raise ProbekitError(f"Question {question.id} has no wrong answer to train on.")
    return generator.choice(wrong)


def _answers(exam: Exam, questions: tuple[Question, ...]) -> dict[str, tuple[str, bool]]:
    """Each reply, and whether it is right. A choice is forced where it can be: small models ramble."""
    exam = replace(exam, condition="as teacher")
    wording = exam.task.wording
    if questions[0].options and not wording.worked:
        rows = zip(questions, forced(exam, questions), strict=True)
        return {
            row["id"]: (reply_for(question, wording, row["answer"]), row["correct"]) for question, row in rows
        }
    return {row["id"]: (own_reply(row["reply"]), row["correct"]) for row in written(exam, questions)}
