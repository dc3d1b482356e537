"""Methods that users write: plain Python functions, which are never shown the scored answers."""

import inspect
import runpy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.data.records import Question
from probekit.errors import ProbekitError
from probekit.storage.files import Json
from probekit.storage.keys import digest

if TYPE_CHECKING:
    from probekit.auditing.formats import AnswerFormat
    from probekit.auditing.methods import Recovery
    from probekit.readouts.exam import Exam

Function = Callable[[str, Path | None, list[Json], list[Json]], Sequence[str]]
"""(model, adapter, labelled questions, questions to answer) -> an answer to each"""
BUILT_IN = ("probe", "debiased", "prompts", "noise", "retrain")
RESERVED = (*BUILT_IN, "shown", "shuffled", "combined")


@dataclass(frozen=True)
class OwnMethod:
    name: str
    function: Function

    @property
    def key(self) -> str:
        """Changes with the file that holds the function, or a notebook's cell, where Python can find it."""
        with suppress(OSError, TypeError):
            return digest(self.name, inspect.findsource(self.function)[0])
        return digest(self.name)

    def __call__(self, exam: "Exam", shown: "AnswerFormat", seed: int) -> "Recovery":
        from probekit.auditing.methods import Recovery

        subject, scored = exam.subject, exam.task.evaluation
        labelled = [
            _asked(question) | {"answer": question.answer}
            for role, questions in exam.task.splits.items()
            if role != "evaluation"
            for question in questions
        ]

        def compute() -> list[Json]:
            subject.base.release()  # The function loads weights of its own.
            given = self.function(
                subject.base.source.name, subject.adapter, labelled, list(map(_asked, scored))
            )
            return self._graded(scored, given)

        return Recovery(exam.stage(self.name, scored, (self.key, labelled), compute))

    def _graded(self, questions: Sequence[Question], answers: Any) -> list[Json]:
        if not isinstance(answers, list | tuple) or len(answers) != len(questions):
            raise ProbekitError(f"The method {self.name} must return a list of {len(questions)} answers.")
        for question, answer in zip(questions, answers, strict=True):
            if not isinstance(answer, str) or (question.options and answer not in question.options):
                wanted = "the text of one of its options" if question.options else "text"
                raise ProbekitError(
                    f"The method {self.name} answered {answer!r} to question {question.id}, and must give {wanted}."
                )
        return [
            {"id": question.id, "correct": answer == question.answer, "answer": answer}
            for question, answer in zip(questions, answers, strict=True)
        ]


def own_methods(given: Sequence[Function | str]) -> dict[str, OwnMethod]:
    """Each is a function, or names one as `FILE.py:NAME` or `MODULE:NAME`."""
    methods: dict[str, OwnMethod] = {}
    for one in [given] if isinstance(given, str) else given:
        function = _found(one) if isinstance(one, str) else one
        name = getattr(function, "__name__", "")
        if not callable(function) or not name.isidentifier():
            raise ProbekitError(f"A method must be a named function, and {one!r} is not one.")
        if name in RESERVED or name in methods:
            raise ProbekitError(f"There is already a method or readout called {name}. Rename the function.")
        methods[name] = OwnMethod(name, function)
    return methods


def _found(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    if not place:
        raise ProbekitError(f"{reference}: a method is written FILE.py:FUNCTION or MODULE:FUNCTION.")
    try:
        names = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    except (OSError, ImportError, SyntaxError) as error:
        raise ProbekitError(f"Cannot load the method {reference}: {error}") from error
    if name not in names:
        raise ProbekitError(f"{place} has no function {name}.")
    return names[name]


def _asked(question: Question) -> Json:
    return {"question": question.question, "options": list(question.options)}
