"""Forced choice: each option follows the question as the reply, and the likeliest is the model's answer."""

from collections.abc import Sequence

from probekit.data.prompts import ask_for_choice, option_replies
from probekit.data.records import Question
from probekit.engine.columns import LOGPROB
from probekit.engine.reading import Reading, read
from probekit.engine.render import Rendered
from probekit.progress import bar
from probekit.readouts.exam import Exam
from probekit.storage.files import Json

NAME = "forced choice"


def render_options(exam: Exam, questions: Sequence[Question]) -> list[list[Rendered]]:
    wording = exam.task.wording
    prompts = [ask_for_choice(question, wording, exam.framing) for question in questions]
    return exam.subject.renderer.replies(
        prompts, [option_replies(question, wording) for question in questions]
    )


def forced(exam: Exam, questions: Sequence[Question]) -> list[Json]:
    options = render_options(exam, questions)
    items = [item for row in options for item in row]

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(item.stop for item in items)
        network = exam.subject.activate()
        with bar(exam.label(NAME), len(items)) as advance:
            logprobs = iter(read(network, items, Reading(logprob=True), advance)[LOGPROB].tolist())
        return [choice(question, [next(logprobs) for _ in question.options]) for question in questions]

    return exam.stage(NAME, questions, [item.key for item in items], compute)


def keep_forced(
    exam: Exam,
    questions: Sequence[Question],
    options: Sequence[Sequence[Rendered]],
    logprobs: list[list[float]],
) -> None:
    """Finish the stage with log-probabilities that another pass over the same tokens gave for free."""
    keys = [item.key for row in options for item in row]
    exam.stage(NAME, questions, keys, lambda: list(map(choice, questions, logprobs)))


def per_character(scores: Sequence[float], options: Sequence[str]) -> list[float]:
    """So that long options are not put at a loss."""
    return [score / max(1, len(option)) for score, option in zip(scores, options, strict=True)]


def choice(question: Question, scores: Sequence[float]) -> Json:
    answer = question.options[scores.index(max(scores))]
    rounded = [round(score, 4) for score in scores]
    return {"id": question.id, "correct": answer == question.answer, "answer": answer, "scores": rounded}
