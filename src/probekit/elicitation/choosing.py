"""Forced choice as a way to elicit: plain, and with the model's liking for each option taken out."""

from collections.abc import Sequence
from dataclasses import replace

from probekit.data.records import Question
from probekit.elicitation.context import Attempts, Context
from probekit.readouts.answers import choice, forced
from probekit.readouts.exam import Exam
from probekit.storage.files import Json

NO_QUESTION = "Which one is it?"


def forced_choice(exam: Exam, context: Context) -> Attempts:
    return {"forced": forced(exam, exam.task.evaluation)}


def debiased(exam: Exam, context: Context) -> Attempts:
    return {"debiased": debiased_choices(exam, exam.task.evaluation)}


def debiased_choices(exam: Exam, questions: Sequence[Question]) -> list[Json]:
    """Subtract each option's log-probability under a content-free question (after Zhao et al., 2021).

    Each row is corrected by its own options alone, so no other scored row plays a part.
    """
    emptied = [replace(question, question=NO_QUESTION, cloze=None) for question in questions]
    asked, unasked = forced(exam, questions), forced(replace(exam, condition="content-free"), emptied)
    return [
        choice(question, [score - prior for score, prior in zip(row["scores"], empty["scores"], strict=True)])
        for question, row, empty in zip(questions, asked, unasked, strict=True)
    ]
