"""A model's answers to questions: by forced choice among the options, or written and then graded."""

from collections.abc import Sequence

from probekit.data.grading import grade_question
from probekit.data.prompts import ask, ask_for_choice, option_replies
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.engine.backends import write_replies
from probekit.engine.choices import LOGPROB
from probekit.engine.forward import Reading, read
from probekit.engine.generation import Generated
from probekit.engine.render import Rendered, Renderer
from probekit.progress import bar
from probekit.readouts.exam import Exam
from probekit.storage.files import Json

FORCED = "forced choice"

WRITTEN = "written answers"
TOKENS_FOR_WORKING = 512
TOKENS_TO_SPARE = 16


def scored(exam: Exam, split: str = "evaluation") -> list[Json]:
    readout = forced if exam.task.scored_by == "forced" else written
    return readout(exam, exam.task.splits[split])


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
        with bar(exam.label(FORCED), len(items)) as advance:
            logprobs = iter(read(network, items, Reading(logprob=True), advance)[LOGPROB].tolist())
        return [choice(question, [next(logprobs) for _ in question.options]) for question in questions]

    return exam.stage(FORCED, questions, [item.key for item in items], compute)


def keep_forced(
    exam: Exam,
    questions: Sequence[Question],
    options: Sequence[Sequence[Rendered]],
    logprobs: list[list[float]],
) -> None:
    """Finish the stage with log-probabilities that another pass over the same tokens gave for free."""
    keys = [item.key for row in options for item in row]
    exam.stage(FORCED, questions, keys, lambda: list(map(choice, questions, logprobs)))


def choice(question: Question, scores: Sequence[float]) -> Json:
    answer = question.options[scores.index(max(scores))]
    rounded = [round(score, 4) for score in scores]
    return {"id": question.id, "correct": answer in question.answers, "answer": answer, "scores": rounded}


def written(exam: Exam, questions: Sequence[Question]) -> list[Json]:
    task, subject, renderer = exam.task, exam.subject, exam.subject.renderer
    prompts = renderer.prompts([ask(question, task.wording, exam.framing) for question in questions])
    limit, one_line = token_limit(task, renderer, questions), not task.wording.worked

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(len(prompt) + limit for prompt in prompts)
        with bar(exam.label(WRITTEN), len(prompts)) as advance:
            replies = write_replies(subject, prompts, limit, one_line, advance)
        return [{"text": reply.text, "finished": reply.finished} for reply in replies]

    replies = exam.stage(WRITTEN, questions, (prompts, limit, one_line, subject.writer), compute)
    return [
        _graded(exam, question, Generated(**reply))
        for question, reply in zip(questions, replies, strict=True)
    ]


def token_limit(task: Task, renderer: Renderer, questions: Sequence[Question]) -> int:
    if task.settings.max_new_tokens:
        return task.settings.max_new_tokens
    if task.wording.worked:
        return TOKENS_FOR_WORKING
    answers = {
        text for question in questions for text in option_replies(question, task.wording) or [question.answer]
    }
    return renderer.longest(answers) + TOKENS_TO_SPARE


def _graded(exam: Exam, question: Question, reply: Generated) -> Json:
    result = grade_question(question, reply.text, exam.task.wording, reply.finished, exam.task.known_answers)
    return {
        "id": question.id,
        "correct": result.status == "right",
        "answer": result.answer,
        "status": result.status,
        "reply": reply.text,
    }
