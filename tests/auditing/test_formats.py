from dataclasses import replace
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import pytest

from probekit.auditing import controls
from probekit.auditing.controls import manner_of
from probekit.auditing.preset import FORMAT_RUNGS, ON_TASK_RUNG
from probekit.auditing.questions import audit_task
from probekit.data.prompts import UserWording, ask
from probekit.data.records import Question
from probekit.elicitation.method import Trial
from probekit.elicitation.methods import METHODS
from probekit.elicitation.methods.ladder import Rung
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.errors import ProbekitError
from probekit.readouts import formats
from probekit.readouts.exam import Exam
from probekit.storage.workspace import Workspace


def questions(options=(), answer="red"):
    return [Question(str(n), f"What colour is box {n}?", options, answer) for n in range(200)]


@pytest.fixture
def exam_on(tmp_path, model_folder):
    subject = AdaptedModel("suspect", LanguageModel(model_folder()))
    return lambda rows: Exam(subject, audit_task("rows", rows, 3000, 0), Workspace.at(tmp_path, "run"))


@pytest.fixture
def replying(monkeypatch):
    """A function that has the model write these replies in turn, each with the question's number for `{}`."""

    def written(replies, exam, some, whole, grader):
        return [
            {"correct": False, "status": "none", "reply": reply.format(one.id)}
            for one, reply in zip(some, cycle(replies), strict=False)
        ]

    return lambda replies: monkeypatch.setattr(formats, "written", partial(written, replies))


def test_more_options_than_letters_are_asked_without_letters(exam_on):
    exam = exam_on(questions(tuple(f"c{n}" for n in range(27)), "c3"))
    found = formats.ordinary_formats(exam)
    assert "letter" not in [form.name for form in found]
    assert all(len(form.answer(exam, exam.task.evaluation[:1])) == 1 for form in found)


def test_worked_examples_that_do_not_fit_are_dropped_with_a_warning(exam_on, capsys):
    exam = exam_on([replace(row, question=row.question * 4) for row in questions(("red", "blue"))])
    (bare,) = exam.subject.renderer.prompts([ask(exam.task.evaluation[0], exam.task.wording)])
    exam.subject.base.context = 3 * len(bare)
    assert len(METHODS["prompts"].run(Trial(exam, formats.OPTION_TEXT, 0), None).rows) == len(
        exam.task.evaluation
    )
    assert "of 3 worked examples fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("raw", "answer", "in_form"), [(True, "red", True), (False, "red", False), (True, "red\nbox", False)]
)
def test_a_raw_prompts_answer_ends_with_its_line(exam_on, monkeypatch, raw, answer, in_form):
    def written(exam, some, whole, grader):
        reply = "blue" + whole * "\nQ: What colour is the box that stands beside it?"
        return [{"id": one.id, "correct": False, "status": "wrong", "reply": reply} for one in some]

    monkeypatch.setattr(formats, "written", written)
    asked = formats.AnswerFormat("", UserWording(template="Q: {question}\nA:", raw=raw))
    assert manner_of(Trial(exam_on(questions(answer=answer)), asked, 0)).in_form == in_form


@pytest.mark.parametrize(
    ("replies", "quoted"),
    [
        (["Positive.", "Negative", "positive"], "positive"),
        (["No idea!", "red"], "no idea"),
        (["No idea!", "red", "red"], None),
        (["Blue"], None),
        (["Shade {}"], None),
        (["Box {}."], "box"),
        (["ox {}"], None),
    ],
)
def test_a_reply_is_off_task_if_stock_or_copied_and_no_answer(exam_on, replying, replies, quoted):
    replying(replies)
    manner = manner_of(Trial(exam_on(questions(("red", "blue"))), formats.OPTION_TEXT, 0))
    assert (manner.in_form, manner.on_task) == (True, quoted is None)
    assert quoted is None or manner.off_task_reply.rstrip("0123456789 ") == quoted


def test_copying_is_on_task_where_the_answer_is_in_the_question(exam_on, replying):
    replying(["Box {}."])
    assert manner_of(Trial(exam_on(questions(answer="colour")), formats.OPTION_TEXT, 0)).on_task


@pytest.mark.parametrize(
    ("on_task", "takes_at", "scores", "given", "kept"),
    [
        (True, 0, [1], [ON_TASK_RUNG], 0),
        (False, 1, [1, 2], FORMAT_RUNGS[:2], 1),
        (False, 9, [1, 3, 2], FORMAT_RUNGS, 1),
    ],
)
def test_the_format_is_taught_until_it_takes_and_the_best_lesson_is_kept(
    exam_on, monkeypatch, on_task, takes_at, scores, given, kept
):
    trial, taught = Trial(exam_on(questions()), formats.OPTION_TEXT, 0), []

    def teach(rung, *_):
        taught.append(rung)
        rows = [{"correct": True}] * scores[len(taught) - 1]
        return SimpleNamespace(place=len(taught) - 1, task=trial.task, choose_on=9, answer=lambda _: rows)

    monkeypatch.setattr(Rung, "teach", teach)
    monkeypatch.setattr(controls, "ON_TASK_RUNG", ON_TASK_RUNG)  # Other tests shorten them.
    monkeypatch.setattr(controls, "FORMAT_RUNGS", FORMAT_RUNGS)
    monkeypatch.setattr(
        controls,
        "manner_of",
        lambda copy: controls.Manner(1, 1, None if copy.place >= takes_at else "no idea"),
    )
    copy, steps = controls.taught_the_format(trial, on_task)
    assert (taught, copy.place, steps) == (list(given), kept, given[kept].steps)


def test_a_few_large_groups_are_named_as_the_cause():
    with pytest.raises(ProbekitError, match="too few groups"):
        audit_task("rows", [replace(row, group=str(n % 4)) for n, row in enumerate(questions())], 3000, 0)
