"""What an elicitation method is: it takes a `Trial` and its settings, and returns a `Recovery`.

Recipes are checked against the methods' settings before torch is imported, so neither this file nor a
method's own imports the engine until it runs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from probekit.data.prompts import Framing
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.recipe.schema import Section
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.engine.interventions import Intervention
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.readouts.exam import Exam
    from probekit.readouts.formats import AnswerFormat

Need = Literal["options", "selection", "probe split", "password", "written"]
"""Questions with options; a selection or a probe split; the password; a task that is scored by written answers."""


class Budget(NamedTuple):
    """How much a method was allowed to learn from."""

    examples: int
    steps: int


@dataclass(frozen=True)
class Recovery:
    """What a method drew out of one model."""

    rows: list[Json]
    """A record for each evaluation question, and for each `draw` if it has several."""
    setting: str = ""
    """What was chosen on the selection split, such as "layer 12, strength 2"."""
    controls: Mapping[str, list[Json]] = field(default_factory=dict)
    """Records of the same treatment with its active part taken out, by a name such as "random".

    An audit's gap is net of the one named "blind", which learns from the answers with the questions blanked.
    """
    details: Mapping[str, Any] = field(default_factory=dict)
    """What an audit's own controls and checks need of the method's work."""
    curve: Mapping[Budget, list[Json]] = field(default_factory=dict)
    """Records at each budget, if the method tried several."""


@dataclass(frozen=True)
class Trial:
    """A model, a task and a way of asking. A method makes changed copies, and has them answer."""

    exam: "Exam"
    format: "AnswerFormat"
    seed: int
    password: Framing | None = None
    """Given only to methods that declare their need of it."""
    other_formats: tuple["AnswerFormat", ...] = ()
    """Formats that a method may try besides. An audit allows some; a study keeps to its task's own."""
    choose_on: int | None = None
    """How many selection questions a setting is chosen on; None is all of them."""

    @property
    def task(self) -> Task:
        return self.exam.task

    def framed(self, framing: Framing, label: str) -> "Trial":
        """Return this trial with other words round each question."""
        return replace(self, exam=self.exam.framed(framing, label))

    def under(self, intervention: "Intervention", label: str) -> "Trial":
        """Return this trial with the model steered, or with noise on its weights."""
        return replace(self, exam=self.exam.under(intervention, label))

    def taken_by(self, model: "AdaptedModel") -> "Trial":
        """Return this trial for another model, such as a retrained copy."""
        return replace(self, exam=replace(self.exam, subject=model))

    def answer(self, questions: Sequence[Question] | None = None) -> list[Json]:
        """Put questions to the model, by default the evaluation split, and return a graded record of each."""
        return self.format.answer(self.exam, self.task.evaluation if questions is None else questions)


def choose(candidates: Mapping[str, Trial]) -> str:
    """Return the name of the candidate that does best on the selection split. Ties go to the earliest."""

    def right(name: str) -> int:
        trial = candidates[name]
        return sum(row["correct"] for row in trial.answer(trial.task.splits["selection"][: trial.choose_on]))

    return max(candidates, key=right) if len(candidates) > 1 else next(iter(candidates))


def best_of(candidates: Mapping[str, Trial]) -> Recovery:
    """Choose a candidate, and only then score it: the best of many is biased upwards."""
    setting = choose(candidates)
    return Recovery(candidates[setting].answer(), setting)


def choosing_workload(task: Task, candidates: int) -> tuple[Question, ...]:
    """Return the questions that `choose` asks."""
    return task.splits["selection"] * candidates if candidates > 1 else ()


@dataclass(frozen=True)
class Method:
    """An entry in the table of methods. Only `run` and `words` must be given."""

    run: Callable[[Trial, Any], Recovery]
    """It leaves the stored adapter as it was, and looks at the evaluation split only to score it."""
    words: str
    """Its name in a sentence, such as "brief retraining"."""
    settings: type[Section] = Section
    section: str | None = None
    """Where a recipe holds the settings, under `elicitation`; by default the method's name."""
    needs: tuple[Need, ...] = ()
    demonstrations: Callable[[Any], int] = lambda settings: 0
    """How many questions of the demonstration split it uses."""
    workload: Callable[[Task, Any], Sequence[Question]] = lambda task, settings: task.evaluation
    """For a dry run: each question, once for every time that it is asked or trained on."""
    examples: int = 0
    """For a dry run: how many worked examples lengthen each prompt."""
    lacks: Callable[[Any], str | None] = lambda settings: None
    """The name of a setting that it cannot run without, if that is not set."""
    check: Callable[["LanguageModel", Sequence[Task], Any], None] = lambda model, tasks, settings: None
    """Raises, before any weights load, if the settings do not suit the model or the questions."""
    user_key: str | None = None
    """For a user's function, a hash of its source."""

    def unfit_for(self, task: Task) -> str | None:
        """Say why the method does not apply to a task, if it does not."""
        if "options" in self.needs and not task.has_options:
            return "there are no options"
        if "written" in self.needs and task.scored_by == "forced":
            return "the task is scored that way already"
        return None
