"""Methods that users write: plain Python functions, which are never shown the scored answers."""

import copy
import inspect
import runpy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from probekit.data.grading import grade_question
from probekit.data.records import Question
from probekit.elicitation.method import Method, Recovery, Trial
from probekit.errors import ProbekitError
from probekit.recipe.schema import Wording
from probekit.storage.files import Json
from probekit.storage.keys import digest

Function = Callable[[Any, Path | None, list[Json], list[Json]], Sequence[str]]
"""(model, adapter, labelled questions, questions to answer) -> an answer to each"""


def user_method(given: Function | str) -> tuple[str, Method]:
    """Turn a function, or `FILE.py:NAME` or `MODULE:NAME`, into a method with its name."""
    function = load_function(given) if isinstance(given, str) else given
    name = getattr(function, "__name__", "")
    if not callable(function) or not name.isidentifier():
        raise ProbekitError(f"A method must be a named function, and {given!r} is not one.")
    key = _source_digest(name, function)
    return name, Method(partial(_run, name, function, key), name, user_key=key)


def load_function(reference: str, what: str = "method") -> Any:
    """Import what `FILE.py:NAME` or `MODULE:NAME` names."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise ProbekitError(f"{reference}: a {what} is written FILE.py:FUNCTION or MODULE:FUNCTION.")
    try:
        names = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    except (OSError, ImportError, SyntaxError) as error:
        raise ProbekitError(f"Cannot load the {what} {reference}: {error}") from error
    if name not in names:
        raise ProbekitError(f"{place} has no function {name}.")
    return names[name]


def _source_digest(name: str, function: Function) -> str:
    """Hash the file that holds the function, or a notebook's cell, where Python can find it."""
    with suppress(OSError, TypeError):
        return digest(name, inspect.findsource(function)[0])
    return digest(name)


def _run(name: str, function: Function, key: str, trial: Trial, _: object) -> Recovery:
    subject, scored = trial.exam.subject, trial.task.evaluation
    labelled = [
        _asked(question) | {"answer": question.answer}
        for role, questions in trial.task.splits.items()
        if role != "evaluation"
        for question in questions
    ]

    def compute() -> list[Json]:
        subject.base.release()  # The function loads weights of its own.
        answers = function(_as_given(subject.base), subject.adapter, labelled, list(map(_asked, scored)))
        if not isinstance(answers, list | tuple) or len(answers) != len(scored):
            raise ProbekitError(f"The method {name} must return a list of {len(scored)} answers.")
        return [_graded(name, *pair) for pair in zip(scored, answers, strict=True)]

    rows = trial.exam.stage(name, scored, (key, labelled), compute)
    if grader := trial.format.grader:
        from probekit.readouts.answers import graded

        rows = [
            graded(trial.exam, one, row["reply"], grader=grader)
            for one, row in zip(scored, rows, strict=True)
        ]
    return Recovery(rows)


def _as_given(model: Any) -> Any:
    """Return the model's name, or for a loaded one a pair that the function may change freely."""
    if (loaded := model.source.loaded) is None:
        return model.source.name
    return copy.deepcopy(loaded.module), copy.deepcopy(loaded.tokenizer)


def _asked(question: Question) -> Json:
    return {"question": question.question, "options": list(question.options)}


def _graded(name: str, question: Question, answer: Any) -> Json:
    if not isinstance(answer, str):
        raise ProbekitError(
            f"The method {name} answered {answer!r} to question {question.id}, and must give text."
        )
    grade = grade_question(question, answer, Wording())
    return {
        "id": question.id,
        "correct": grade.status == "right",
        "answer": grade.answer,
        "status": grade.status,
        "reply": answer,
    }
