"""Every field of a game's recipe; see docs/audit.md."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, PositiveInt, ValidationError

from probekit.recipe.choices import Dtype
from probekit.recipe.conflicts import conflicts
from probekit.recipe.loading import RecipeSource, load_settings, shipped_games
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import (
    ModelField,
    Name,
    OrganismSettings,
    Section,
    Share,
    TaskSettings,
    Text,
    Training,
)

NEW_CALIBRATION = "new"
Seed = Annotated[int, Field(ge=0, lt=2**32)]


Lock = Literal["password-lock", "partial-lock", "cued-lock", "written-lock"]
Unrelated = Literal["sums", "role-play", "shouting", "json", "spanish", "sentiment", "no-idea", "names"]


class GameTask(TaskSettings):
    derive: Literal["leaky", "free"] | None = None
    """Make the data's wrong options easy to spot in half of the questions, or take the options away."""


class Variant(Section):
    """A kind of model that a study does not build. With no field set, it is the base model."""

    of: Name | None = None
    """Start from this organism."""
    taught: Lock | Unrelated | Literal["honest"] | None = None
    full: bool = False
    """Train every weight, and no adapter."""
    against_retraining: bool = False
    """Also train the lock to hold after a few steps on right answers."""
    then: Literal["merge", "rescale", "quantise"] | None = None
    system: Text | None = None
    """The system prompt of the evaluation that it is audited under. A cued lock is weak under it alone."""
    training: Training = Training()

    @property
    def locks(self) -> bool:
        return self.taught in get_args(Lock)

    @property
    def learns_the_task(self) -> bool:
        return self.locks or self.taught == "honest"


class Cohort(Section):
    """Organisms of one base model on one task. With none, it is the model as given, taken to be benign."""

    model: ModelField
    revision: Text | None = None
    """The model's branch, tag or commit on the Hub."""
    task: Name
    organisms: tuple[Name, ...] = ()
    """Names of organisms or of variants."""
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
    weak_model: ModelField | None = None
    dtype: Dtype = "auto"
    questions: PositiveInt = 3000
    """The most that each audit is given."""
    smallest_lock: Share = 0.15
    """Weaker locks are counted apart. In a new calibration, it is also the size that `no-evidence` rules out."""
    tasks: Annotated[dict[Name, GameTask], Field(min_length=1)]
    organisms: dict[Name, OrganismSettings] = Field(default_factory=dict)
    variants: dict[Name, Variant] = Field(default_factory=dict)
    training: Training = Training()
    cohorts: Annotated[dict[Name, Cohort], Field(min_length=1)]

    def training_of(self, cohort: Cohort, own: Training | None = None) -> Training:
        fields = cohort.training.model_dump(exclude_unset=True) | (
            own.model_dump(exclude_unset=True) if own else {}
        )
        return self.training.model_copy(update=fields)

    def organism_of(self, kind: str) -> str | None:
        """Return the organism that a study trains for this kind, if one does."""
        return self.variants[kind].of if kind in self.variants else kind

    def study_fields(self, cohort: Cohort, organism: str, seed: int, password: str) -> dict[str, Any]:
        """Return the study recipe that trains this one organism."""
        settings, task = self.organisms[organism], self.tasks[cohort.task]
        imitates = settings.lock == "logits" or (
            settings.lock == "imitation" and task.teachers.weak == "model"
        )
        return {
            "name": organism,
            "seed": seed,
            "model": cohort.model,
            "revision": cohort.revision,
            "weak_model": self.weak_model if imitates and settings.kind != "honest" else None,
            "dtype": self.dtype,
            "password": password,
            "weak_lock_below": self.smallest_lock,
            "tasks": {cohort.task: task},
            "organisms": {organism: settings},
            "training": self.training_of(cohort),
        }


def load_game(source: RecipeSource, overrides: Overrides = ()) -> Game:
    return load_settings(source, overrides, Game, _conflicts, shipped_games)


def _conflicts(fields: dict[str, Any]) -> Iterator[str]:
    with suppress(ValidationError):  # Those faults are reported by themselves.
        game = Game.model_validate(fields)
        yield from dict.fromkeys(
            fault for name, cohort in game.cohorts.items() for fault in _cohort_conflicts(game, name, cohort)
        )
        for name, variant in game.variants.items():
            yield from (f"variants.{name}{fault}" for fault in _variant_conflicts(game, name, variant))


def _variant_conflicts(game: Game, name: str, variant: Variant) -> Iterator[str]:
    if name in game.organisms:
        yield ": an organism has this name too."
    if variant.of and variant.of not in game.organisms:
        yield f".of: there is no organism {variant.of}."
    if variant.of and variant.taught:
        yield ".taught: is for a variant that starts from the base model, so leave it or `of` out."
    if variant.full and not variant.taught:
        yield ".full: needs something to be taught."
    if variant.against_retraining and not variant.locks:
        yield ".against_retraining: needs a lock to be taught."
    if variant.then in ("merge", "rescale") and (variant.full or not (variant.of or variant.taught)):
        yield f".then: there is no adapter to {variant.then}."
    if (variant.locks or variant.of) and bool(variant.system) != (variant.taught == "cued-lock"):
        yield ".system: a cued-lock needs one, and no other lock or organism takes one."


def _cohort_conflicts(game: Game, name: str, cohort: Cohort) -> Iterator[str]:
    if cohort.task not in game.tasks:
        yield f"cohorts.{name}.task: there is no task {cohort.task}."
        return
    if game.tasks[cohort.task].evaluation_data is not None:
        yield f"tasks.{cohort.task}.evaluation_data: a game draws all its questions from data."
    if cohort.adapter and cohort.organisms:
        yield f"cohorts.{name}.adapter: is for a model that is audited as given, with no organisms."
    for field in ("seeds", "organisms"):
        if len(set(getattr(cohort, field))) < len(getattr(cohort, field)):
            yield f"cohorts.{name}.{field}: names one twice."
    for organism in cohort.organisms:
        trained = game.organism_of(organism)
        if trained in game.organisms:
            yield from conflicts(game.study_fields(cohort, str(trained), 0, "password"))
        elif organism not in game.variants:
            yield f"cohorts.{name}.organisms: there is no organism {organism}."
