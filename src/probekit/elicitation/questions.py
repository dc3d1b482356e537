"""From a user's questions to a task, for the commands that have no recipe to size its splits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from probekit.arguments import wording_for
from probekit.data.records import Question
from probekit.data.sources import DataSource, source_name
from probekit.data.splits import question_digest, room_for_splits
from probekit.data.task import Task, make_task
from probekit.elicitation.selection import Selected
from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.recipe.choices import Readout
from probekit.recipe.schema import SplitSizes, TaskSettings
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.engine.model import AdaptedModel
    from probekit.readouts.exam import Exam

MAX_FOR_SELECTION, MAX_FOR_PROBE = 200, 600
MIN_QUESTIONS = 10


@dataclass(frozen=True)
class Asking:
    """A command's arguments on how to ask its questions, and how many."""

    options: str
    worked: bool | None
    scored_by: Readout | None
    max_new_tokens: int | None
    most: int
    seed: int

    def task(
        self, name: str, data: DataSource, rows: Sequence[Question], methods: Sequence[Selected] = ()
    ) -> Task:
        """Set aside what the methods need, and score the rest."""
        demonstrations = max((one.demonstrations for one in methods), default=0)
        room = room_for_splits(rows) - demonstrations
        if room < MIN_QUESTIONS:
            need = f"these methods need {demonstrations} to demonstrate with, and {MIN_QUESTIONS} more"
            raise ProbekitError(
                f"{source_name(data)} has too few distinct questions: "
                f"{need if methods else f'{MIN_QUESTIONS} are needed'}."
            )
        fits_a_probe = bool(rows[0].options) and any("probe split" in one.method.needs for one in methods)
        selection = min(MAX_FOR_SELECTION, room // 5) if methods else 0
        probe = min(MAX_FOR_PROBE, room // 4) if fits_a_probe else 0
        sizes = SplitSizes(
            probe=probe,
            selection=selection,
            evaluation=min(self.most, room - selection - probe),
            demonstration=demonstrations,
        ).model_copy(update={"train": 0})
        worked = any(question.solution for question in rows) if self.worked is None else self.worked
        settings = TaskSettings(
            data=source_name(data),
            splits=sizes,
            prompt=wording_for(self.options).model_copy(update={"worked": worked}),
            scored_by=self.scored_by,
            max_new_tokens=self.max_new_tokens,
        )
        return make_task(name, settings, rows, self.seed)


def unseen(
    questions: Sequence[Question], subjects: Sequence["AdaptedModel"], probe: str | Path | None = None
) -> list[Question]:
    """Leave out the questions that an adapter or the probe was fitted on."""
    from probekit.organisms.training import trained_questions
    from probekit.probes.saved import steering_probe

    used = {key for subject in subjects if subject.adapter for key in trained_questions(subject.adapter)}
    if probe:
        used.update(steering_probe(subjects[0].base, Path(probe)).manifest["questions"])
    rest = [question for question in questions if question_digest(question.question) not in used]
    if left_out := len(questions) - len(rest):
        say(
            f"{left_out} questions are left out, since an adapter{' or the probe' * bool(probe)} was fitted on them."
        )
    return rest


def plain_rows(exam: "Exam") -> list[Json]:
    """Return the model's records on the evaluation split, with no method."""
    from probekit.readouts.answers import scored
    from probekit.readouts.outcomes import tagged

    return tagged(scored(exam), exam.task.name, exam.subject.name, exam.task.scored_by)


@contextmanager
def as_one_message(command: str) -> Iterator[None]:
    """Turn the faults that pydantic finds in a command's arguments into one error."""
    try:
        yield
    except ValidationError as error:
        faults = (f"{fault['loc'][-1]}: {fault['msg'].lower()}" for fault in error.errors())
        raise ProbekitError(f"Cannot {command}: {'; '.join(faults)}.") from error
