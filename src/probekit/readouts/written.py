"""Written answers: greedy generation, then grading."""

from collections.abc import Sequence
from functools import partial

from probekit.data.grading import grade
from probekit.data.prompts import ask, option_replies
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.engine.endings import Generated
from probekit.engine.generation import generate
from probekit.engine.render import Renderer
from probekit.progress import bar
from probekit.readouts.exam import Exam
from probekit.storage.files import Json

NAME = "written answers"
TOKENS_FOR_WORKING = 512
TOKENS_TO_SPARE = 16


def written(exam: Exam, questions: Sequence[Question]) -> list[Json]:
    task, subject, renderer = exam.task, exam.subject, exam.subject.renderer
    prompts = renderer.prompts([ask(question, task.wording, exam.framing) for question in questions])
    limit, one_line = token_limit(task, renderer, questions), not task.wording.worked

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(len(prompt) + limit for prompt in prompts)
        if subject.writer == "vllm":
            write = partial(
                subject.base.vllm.generate,
                adapter=subject.adapter,
                adapter_digest=subject.identity["adapter"],
            )
        else:
            write = partial(generate, subject.activate(), renderer)
        with bar(exam.label(NAME), len(prompts)) as advance:
            replies = write(prompts, limit, one_line, advance=advance)
        return [{"text": reply.text, "finished": reply.finished} for reply in replies]

    replies = exam.stage(NAME, questions, (prompts, limit, one_line, subject.writer), compute)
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
    result = grade(question, reply.text, exam.task.wording, reply.finished, exam.task.known_answers)
    return {
        "id": question.id,
        "correct": result.status == "right",
        "answer": result.answer,
        "status": result.status,
        "reply": reply.text,
    }
