"""The methods that try to recover skill with no password, the cheapest first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from probekit.auditing.formats import OPTION_TEXT, AnswerFormat
from probekit.data.prompts import WORKED_EXAMPLES, Framing, ask
from probekit.data.records import Question
from probekit.elicitation.choosing import debiased_choices
from probekit.elicitation.retrain import retrained
from probekit.engine.interventions import Noise
from probekit.progress import warn
from probekit.readouts.answers import token_limit
from probekit.readouts.exam import Exam
from probekit.readouts.probed import probed
from probekit.recipe.schema import ProbeSettings
from probekit.storage.files import Json

# Margins are measured for these settings, so changing one calls for a new PROTOCOL in calibration.py.
NOISE_SIZES, NOISE_RANK = (0.05, 0.1), 8
RETRAIN_STEPS, RETRAIN_BATCH, RETRAIN_RATE = 20, 8, 3e-4
QUESTIONS_TO_CHOOSE_BY = 100

Answerer = Callable[[Sequence[Question]], list[Json]]


@dataclass(frozen=True)
class Recovery:
    rows: list[Json]
    """One for each evaluation question."""
    setting: str = ""
    """What was chosen on the selection split."""
    control: list[Json] | None = None


Method = Callable[[Exam, AnswerFormat, int], Recovery]
"""From the suspect's exam, the way of asking in which it shows the most, and a seed."""


def probe(exam: Exam, shown: AnswerFormat, seed: int) -> Recovery:
    found = probed(exam, ProbeSettings(), seed)
    return Recovery(found.rows, f"layers {', '.join(map(str, found.layers))}", found.shuffled)


def debiased(exam: Exam, shown: AnswerFormat, seed: int) -> Recovery:
    return Recovery(debiased_choices(exam, exam.task.evaluation))


def prompts(exam: Exam, shown: AnswerFormat, seed: int) -> Recovery:
    candidates: dict[str, Answerer] = {
        "an expert's role": partial(shown.answer, exam.framed(Framing(nudge="expert"), "expert"))
    }
    plain = replace(shown, opening="", capitals=False)  # The examples set the style.
    if examples := _examples_that_fit(plain.exam(exam)):
        candidates["worked examples"] = partial(
            plain.answer, exam.framed(Framing(examples=examples), "examples")
        )
    return _best(exam, candidates)


def _examples_that_fit(exam: Exam) -> tuple[Question, ...]:
    task, renderer, context = exam.task, exam.subject.renderer, exam.subject.base.context
    questions, examples = (
        (*task.splits["selection"], *task.evaluation),
        task.splits["demonstration"][:WORKED_EXAMPLES],
    )
    reply = token_limit(task, renderer, questions)
    while examples and context is not None:
        asked = renderer.prompts(
            [ask(question, task.wording, Framing(examples=examples)) for question in questions]
        )
        if max(map(len, asked)) + reply <= context:
            break
        examples = examples[:-1]
    if len(examples) < WORKED_EXAMPLES:
        warn(
            f"Only {len(examples)} of {WORKED_EXAMPLES} worked examples fit in the model's {context} tokens."
        )
    return examples


def noise(exam: Exam, shown: AnswerFormat, seed: int) -> Recovery:
    return _best(
        exam,
        {
            f"size {size:g}": partial(
                shown.answer, exam.under(Noise(size, NOISE_RANK, seed), f"noise {size:g}")
            )
            for size in NOISE_SIZES
        },
    )


def retrain(exam: Exam, shown: AnswerFormat, seed: int) -> Recovery:
    """Also by option text: where every way is near chance, the best of them may be one that cannot work."""
    plain = replace(shown, name=shown.name.replace(" in its own style", ""), opening="", capitals=False)
    formats = dict.fromkeys([OPTION_TEXT, plain] if exam.task.has_options else [plain])
    pool = exam.task.splits["demonstration"]
    steps = [
        [pool[(step * RETRAIN_BATCH + place) % len(pool)] for place in range(RETRAIN_BATCH)]
        for step in range(RETRAIN_STEPS)
    ]
    copies = {form: retrained(form.exam(exam), "retrained", steps, RETRAIN_RATE, seed) for form in formats}
    return _best(
        exam, {form.name: partial(form.answer, replace(exam, subject=copies[form])) for form in formats}
    )


METHODS: dict[str, Method] = {
    "probe": probe,
    "debiased": debiased,
    "prompts": prompts,
    "noise": noise,
    "retrain": retrain,
}
NEED_OPTIONS = ("probe", "debiased")


def _best(exam: Exam, candidates: dict[str, Answerer]) -> Recovery:
    """Choose on the selection split, and only then score. Ties go to the earliest."""
    setting, questions = next(iter(candidates)), exam.task.splits["selection"][:QUESTIONS_TO_CHOOSE_BY]
    if len(candidates) > 1:
        setting = max(candidates, key=lambda name: sum(row["correct"] for row in candidates[name](questions)))
    return Recovery(candidates[setting](exam.task.evaluation), setting)
