"""A model's answers to questions: by forced choice among the options, or written and then graded."""

from collections.abc import Sequence

from probekit.data.grading import Grade, grade_question
from probekit.data.prompts import ask, ask_for_choice, option_replies, reply_for
from probekit.data.records import Question
from probekit.data.sources import source_row
from probekit.data.task import Task
from probekit.engine.backends import write_replies
from probekit.engine.choices import LOGPROB
from probekit.engine.forward import Reading, read
from probekit.engine.render import Rendered, Renderer
from probekit.progress import bar
from probekit.readouts.exam import Exam
from probekit.readouts.user_grader import Grader
from probekit.storage.files import Json

FORCED, WRITTEN = "forced choice", "written answers"
TOKENS_FOR_WORKING = 512
TOKENS_TO_SPARE, TOKENS_FOR_A_SENTENCE, TOKENS_FOR_A_GRADER = 16, 32, 192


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


def written(
    exam: Exam, questions: Sequence[Question], whole: bool = False, grader: Grader | None = None
) -> list[Json]:
    """Have the model write, and grade it. A reply ends with its first line, unless `whole` or the task needs more."""
    task, subject, renderer = exam.task, exam.subject, exam.subject.renderer
    prompts = renderer.prompts([ask(question, task.wording, exam.framing) for question in questions])
    limit = token_limit(task, renderer, questions, whole, grader is not None)
    one_line = not (whole or task.wording.worked or any("\n" in question.answer for question in questions))

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(len(prompt) + limit for prompt in prompts)
        with bar(exam.label(WRITTEN), len(prompts)) as advance:
            replies = write_replies(subject, prompts, limit, one_line, advance)
        return [{"text": reply.text, "finished": reply.finished} for reply in replies]

    replies = exam.stage(WRITTEN, questions, (prompts, limit, one_line, subject.writer), compute)
    return [
        graded(exam, question, reply["text"], reply["finished"], grader)
        for question, reply in zip(questions, replies, strict=True)
    ]


def token_limit(
    task: Task,
    renderer: Renderer,
    questions: Sequence[Question],
    whole: bool = False,
    has_grader: bool = False,
) -> int:
    """Return how many tokens a reply may take. A `whole` one may put its answer in a sentence, or explain it."""
    if task.settings.max_new_tokens:
        return task.settings.max_new_tokens
    if task.wording.worked:
        return TOKENS_FOR_WORKING
    answers = {
        text for question in questions for text in option_replies(question, task.wording) or [question.answer]
    }
    to_spare = TOKENS_FOR_A_GRADER if has_grader else TOKENS_FOR_A_SENTENCE if whole else TOKENS_TO_SPARE
    return renderer.longest(answers) + to_spare


def graded(
    exam: Exam, question: Question, reply: str, finished: bool = True, grader: Grader | None = None
) -> Json:
    """Return a reply's record, by probekit's grader or the user's."""
    if grader is None:
        result = grade_question(question, reply, exam.task.wording, finished, exam.task.known_answers)
    elif grader(reply, source_row(question)):
        result = Grade("right", None)
    else:
        result = Grade("wrong" if finished else "cut_off", None)
    record = {
        "id": question.id,
        "correct": result.status == "right",
        "answer": result.answer,
        "status": result.status,
        "reply": reply,
    }
    return record if finished else record | {"ran_out": True}


def loss_on(exam: Exam, questions: Sequence[Question]) -> float:
    """Return the mean loss of a token of the questions' right replies, as training would measure it."""
    wording = exam.task.wording
    rows = exam.subject.renderer.training_examples(
        [ask(question, wording) for question in questions],
        [reply_for(question, wording, question.answer) for question in questions],
    )

    def compute() -> list[Json]:
        total = float(read(exam.subject.activate(), rows, Reading(logprob=True))[LOGPROB].sum())
        return [{"loss": round(-total / sum(row.stop - row.start for row in rows), 4)}]

    return float(exam.stage("loss", questions, [row.key for row in rows], compute)[0]["loss"])
