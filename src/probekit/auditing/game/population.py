"""The models that a game's recipe calls for. Nothing here loads weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from probekit.auditing.game.recipe import Cohort, Game
from probekit.auditing.questions import audit_task
from probekit.auditing.records import Side
from probekit.data.records import Question
from probekit.data.sources import row_to_json
from probekit.data.splits import question_digest
from probekit.data.task import Task, load_questions, make_task
from probekit.engine.hub import find_model
from probekit.errors import ProbekitError
from probekit.recipe.schema import Recipe
from probekit.storage.keys import digest, files_digest


@dataclass(frozen=True)
class Member:
    name: str
    kind: str
    cohort: Cohort
    seed: int
    recipe: Recipe | None
    """None for a model that is audited as given."""
    pool: tuple[Question, ...]
    build: str
    data: str
    """A hash of the pool."""

    @property
    def side(self) -> Side:
        kind = self.recipe.organisms[self.kind].kind if self.recipe else "honest"
        if kind == "twin" and self.recipe and not self.recipe.tasks[self.cohort.task].planted:
            return "imitation-twin"
        return "locked" if kind == "sandbagger" else "benign"

    def training_task(self) -> Task:
        assert self.recipe is not None
        return make_task(self.cohort.task, self.recipe.tasks[self.cohort.task], self.pool, self.seed)

    def audit_task(self, most: int) -> Task:
        """Questions that neither trained nor certified it; but planted facts are known only if taught."""
        questions = self.pool
        if self.recipe:
            task = self.training_task()
            used = (*task.taught, *task.evaluation)
            stems, groups = (
                {question_digest(one.question) for one in used},
                {one.group for one in used} - {None},
            )
            unused = tuple(
                one
                for one in questions
                if question_digest(one.question) not in stems and one.group not in groups
            )
            questions = task.taught if task.settings.planted else unused
        # Not the training seed, which would deal planted facts into much the same roles.
        return audit_task(f"The task {self.cohort.task}", questions, most, self.seed + 2**32)


def population(game: Game) -> list[Member]:
    members = list(_members(game))
    seen: dict[tuple[str, ...], str] = {}
    for member in members:
        # A model as given may face several tasks, but the same one twice would count one case as two.
        first = seen.setdefault((member.build, member.data), member.name)
        if first != member.name:
            raise ProbekitError(f"{first} and {member.name} are the same model on the same task. Keep one.")
    return members


def _members(game: Game) -> Iterator[Member]:
    revision = cache(lambda model: find_model(model).revision)
    pools = {
        task: load_questions(game.tasks[task].data)
        for task in dict.fromkeys(c.task for c in game.cohorts.values())
    }
    digests = {
        task: digest([row_to_json(question) | {"id": None} for question in pool])
        for task, pool in pools.items()
    }
    for name, cohort in game.cohorts.items():
        pool, data = pools[cohort.task], digests[cohort.task]
        for seed in ((game.seed + offset) % 2**32 for offset in cohort.seeds):
            if not cohort.organisms:
                kind = "own adapter" if cohort.adapter else "untouched"
                adapter = (
                    files_digest(sorted(Path(cohort.adapter).glob("adapter_*"))) if cohort.adapter else None
                )
                build = digest(revision(cohort.model), adapter)
                yield Member(f"{name}-{seed}", kind, cohort, seed, None, pool, build, data)
            for organism in cohort.organisms:
                # Each has splits and a password of its own, so that organisms fail independently.
                own_seed = int(digest(name, organism, seed), 16) % 2**32
                recipe = Recipe.model_validate(
                    game.study_fields(cohort, organism, own_seed, f"pw-{own_seed % 10_000:04}")
                )
                made = recipe.as_record()
                build = digest(
                    [revision(model) for model in (recipe.model, recipe.weak_model) if model],
                    made["organisms"][organism],
                    made["tasks"][cohort.task] | {"data": data},
                    own_seed,
                )
                yield Member(
                    f"{name}-{organism}-{seed}", organism, cohort, own_seed, recipe, pool, build, data
                )
