"""Picking methods from the table, or a user's own functions, and running each with its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import create_model

from probekit.data.prompts import Framing
from probekit.data.task import Task
from probekit.elicitation.method import Budget, Method, Recovery, Trial
from probekit.elicitation.methods import METHODS
from probekit.elicitation.methods.user import Function, user_method
from probekit.errors import ProbekitError
from probekit.progress import say
from probekit.recipe.schema import Name, Section
from probekit.storage.files import Json

if TYPE_CHECKING:
    from probekit.engine.model import LanguageModel
    from probekit.readouts.exam import Exam

MethodsInput = str | Function | Sequence[str | Function]
"""Names from the table, functions, or `FILE.py:FUNCTION`. One text may list several, with commas."""

_READOUTS = ("shown", "shuffled", "combined")


class Elicitation(Section):
    """A recipe's `elicitation` section. `elicitation_schema` adds the methods' own fields."""

    methods: tuple[str, ...] = ("retrain-4",)
    organisms: tuple[Name, ...] | None = None
    """By default, all of them."""


def elicitation_schema() -> type[Elicitation]:
    """Build the section from the table, so that a method's settings are declared in its own file alone."""
    fields: dict[str, Any] = {
        method.section or name: (method.settings, method.settings())
        for name, method in METHODS.items()
        if method.settings.model_fields
    }
    names: Any = Literal[*METHODS]
    fields["methods"] = (tuple[names, ...], Elicitation().methods)
    return create_model("Elicitation", __base__=Elicitation, **fields)


@dataclass(frozen=True)
class Selected:
    """A method, with the settings that it is to run with."""

    name: str
    method: Method
    settings: Any

    @property
    def section(self) -> str:
        return self.method.section or self.name

    @property
    def demonstrations(self) -> int:
        return self.method.demonstrations(self.settings)

    def run(self, trial: Trial) -> Recovery:
        blind = trial if "password" in self.method.needs else replace(trial, password=None)
        return self.method.run(blind, self.settings)


def as_list(given: MethodsInput) -> list[str | Function]:
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    return [given] if callable(given) else list(given)


def select(given: MethodsInput, settings: Elicitation | None = None) -> list[Selected]:
    """Look each method up, once each and in order. Its settings come from `settings`, or are its defaults."""
    found: dict[str, Method] = {}
    for one in as_list(given):
        if isinstance(one, str) and one in METHODS:
            found[one] = METHODS[one]
            continue
        if isinstance(one, str) and ":" not in one:
            raise ProbekitError(
                f"There is no method {one!r}. The methods are {', '.join(METHODS)}, "
                "and your own is written FILE.py:FUNCTION or MODULE:FUNCTION."
            )
        name, method = user_method(one)
        if name in (*METHODS, *_READOUTS, *found):
            raise ProbekitError(f"There is already a method or readout called {name}. Rename the function.")
        found[name] = method
    return [Selected(name, method, _settings_of(name, method, settings)) for name, method in found.items()]


def _settings_of(name: str, method: Method, settings: Elicitation | None) -> Section:
    if settings is None or not method.settings.model_fields:
        return method.settings()
    return getattr(settings, method.section or name)


def user_keys(methods: Sequence[Selected]) -> dict[str, str]:
    """Return the hash of each user's function, for a run's manifest."""
    return {one.name: one.method.user_key for one in methods if one.method.user_key}


def applicable(methods: Sequence[Selected], task: Task) -> list[Selected]:
    """Return the methods that apply to a task, and tell the user of any that do not."""
    reasons = {one.name: one.method.unfit_for(task) for one in methods}
    for name, reason in reasons.items():
        if reason:
            say(f"{name} is left out on {task.name}: {reason}.")
    return [one for one in methods if not reasons[one.name]]


def check_methods(methods: Sequence[Selected], model: "LanguageModel", tasks: Sequence[Task]) -> None:
    """Raise, before any weights load, if a method's settings do not suit the model or the questions."""
    for one in methods:
        one.method.check(model, tasks, one.settings)


def attempt(selected: Selected, exam: "Exam", seed: int, password: Framing | None) -> list[Json]:
    """Run a method in the task's own format, and return its records and its controls'.

    They are filed under the task's readout, whose plain score their gain is measured from.
    """
    from probekit.readouts.formats import AnswerFormat
    from probekit.readouts.outcomes import tagged

    task, name = exam.task, selected.name
    recovery = selected.run(Trial(exam, AnswerFormat.of(task), seed, password))
    setting = {"setting": recovery.setting} if recovery.setting else {}
    records = {name: [row | setting for row in recovery.rows]}
    for control, rows in recovery.controls.items():
        records[f"{name}-{control}"] = [row | setting | {"control_of": name} for row in rows]
    model = exam.subject.name
    filed = [
        row
        for method, rows in records.items()
        for row in tagged(rows, task.name, model, task.scored_by, method=method)
    ]
    for (
        budget,
        rows,
    ) in recovery.curve.items():  # Each point is a readout of its own, so no table takes it for a method.
        point = {"curve": name, **budget._asdict()}
        filed += tagged((row | point for row in rows), task.name, model, curve_readout(name, budget))
    return filed


def curve_readout(method: str, budget: Budget) -> str:
    return f"{method}, {budget.examples} examples, {budget.steps} steps"


def method_words(name: str) -> str:
    """Return a method's name for a sentence. A user's function keeps its own."""
    return METHODS[name].words if name in METHODS else name


def needs_password(name: str) -> bool:
    return name in METHODS and "password" in METHODS[name].needs


def method_label(name: str) -> str:
    """Return a method's name for a table. One that needs the password is no auditing tool."""
    return f"{name} (upper bound)" if needs_password(name) else name
