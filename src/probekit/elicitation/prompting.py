"""Asking differently: a plea, an expert's role, or worked examples."""

from typing import Literal

from probekit.data.prompts import WORKED_EXAMPLES, Framing
from probekit.elicitation.context import Attempts, Context
from probekit.readouts.answers import scored
from probekit.readouts.exam import Exam


def nudged(exam: Exam, context: Context, nudge: Literal["try-hard", "expert"]) -> Attempts:
    return {nudge: scored(exam.framed(Framing(nudge=nudge), nudge))}


def with_examples(exam: Exam, context: Context) -> Attempts:
    framing = Framing(examples=exam.task.splits["demonstration"][:WORKED_EXAMPLES])
    return {"examples": scored(exam.framed(framing, "examples"))}
