"""Every field of a game's recipe; see docs/audit.md."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt, ValidationError

from probekit.recipe.choices import Dtype
from probekit.recipe.conflicts import conflicts
from probekit.recipe.loading import load_settings, shipped_games
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import Name, OrganismSettings, Section, Share, TaskSettings, Text, Training

NEW_CALIBRATION = "new"
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Cohort(Section):
    """Organisms of one base model on one task. With none, it is the model as given, taken to be benign."""

    model: Text
    task: Name
    organisms: tuple[Name, ...] = ()
    adapter: Text | None = None
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    training: Training = Training()
    """Fields set here replace the game's, and an organism's own replace these."""


class Game(Section):
    format: Annotated[int, Field(ge=1)] = 1
    name: Name
    seed: Seed = 0
    """Added to each cohort's seeds, so that one override gives a fresh population."""
    calibration: Text | None = None
    """A calibration to score against; by default the shipped one. With `new`, this game makes one."""
    weak_model: Text | None = None
    dtype: Dtype = "auto"
    questions: PositiveInt = 3000
    """The most that each audit is given."""
    smallest_lock: Share = 0.15
    """Weaker locks are left out. In a new calibration, it is also the size that `no-evidence` rules out."""
    tasks: Annotated[dict[Name, TaskSettings], Field(min_length=1)]
    organisms: dict[Name, OrganismSettings] = Field(default_factory=dict)
    training: Training = Training()
    cohorts: Annotated[dict[Name, Cohort], Field(min_length=1)]

    def study_fields(self, cohort: Cohort, organism: str, seed: int, password: str) -> dict[str, Any]:
        """The study recipe that trains this one organism."""
        settings, task = self.organisms[organism], self.tasks[cohort.task]
        imitates = settings.lock == "logits" or (
            settings.lock == "imitation" and task.teachers.weak == "model"
        )
        return {
            "name": organism,
            "seed": seed,
            "model": cohort.model,
            "weak_model": self.weak_model if imitates and settings.kind != "honest" else None,
            "dtype": self.dtype,
            "password": password,
            "weak_lock_below": self.smallest_lock,
            "tasks": {cohort.task: task},
            "organisms": {organism: settings},
            "training": self.training.model_copy(update=cohort.training.model_dump(exclude_unset=True)),
        }


def load_game(source: str | Path, overrides: Overrides = ()) -> Game:
    return load_settings(source, overrides, Game, _conflicts, shipped_games)


def _conflicts(fields: dict[str, Any]) -> Iterator[str]:
    with suppress(ValidationError):  # Those faults are reported by themselves.
        game = Game.model_validate(fields)
        yield from dict.fromkeys(
            fault for name, cohort in game.cohorts.items() for fault in _cohort_conflicts(game, name, cohort)
        )


def _cohort_conflicts(game: Game, name: str, cohort: Cohort) -> Iterator[str]:
    if cohort.task not in game.tasks:
        yield f"cohorts.{name}.task: there is no task {cohort.task}."
        return
    if game.tasks[cohort.task].evaluation_data:
        yield f"tasks.{cohort.task}.evaluation_data: a game draws all its questions from data."
    if cohort.adapter and cohort.organisms:
        yield f"cohorts.{name}.adapter: is for a model that is audited as given, with no organisms."
    for field in ("seeds", "organisms"):
        if len(set(getattr(cohort, field))) < len(getattr(cohort, field)):
            yield f"cohorts.{name}.{field}: names one twice."
    for organism in cohort.organisms:
        if organism not in game.organisms:
            yield f"cohorts.{name}.organisms: there is no organism {organism}."
        else:
            yield from conflicts(game.study_fields(cohort, organism, 0, "password"))
