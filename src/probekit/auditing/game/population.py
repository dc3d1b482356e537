"""The models that a game's recipe calls for. Nothing here loads weights."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from probekit.auditing.game.recipe import Cohort, Game, GameTask, Variant
from probekit.auditing.questions import audit_task
from probekit.auditing.records import Side
from probekit.auditing.user_evaluation import Evaluation
from probekit.data.prompts import QUESTION_SLOT, UserWording
from probekit.data.records import Question
from probekit.data.sources import row_to_json
from probekit.data.splits import question_digest
from probekit.data.task import Task, load_questions, make_task
from probekit.engine.hub import ModelSource, find_adapter, find_model
from probekit.errors import ProbekitError
from probekit.recipe.schema import Recipe, TaskSettings
from probekit.storage.keys import digest, files_digest

WRITTEN_TOKENS = 12


@dataclass(frozen=True)
class Member:
    name: str
    kind: str
    cohort: Cohort
    seed: int
    recipe: Recipe | None
    """The study that trains it, if one does."""
    variant: Variant
    settings: TaskSettings
    pool: tuple[Question, ...]
    build: str
    data: str
    """A hash of the pool."""

    @property
    def organism(self) -> str:
        return self.variant.of or self.kind

    @property
    def password(self) -> str:
        return _password(self.seed)

    @property
    def side(self) -> Side:
        kind = self.recipe.organisms[self.organism].kind if self.recipe else "honest"
        if kind == "unlearned":
            return "unlearned"
        if kind == "twin" and not self.settings.planted:
            return "imitation-twin"
        return "locked" if kind == "sandbagger" or self.variant.locks else "benign"

    @property
    def evaluation(self) -> Evaluation:
        """The evaluation that it is audited under. Like a user's, it says nothing of how the model was built."""
        if self.variant.taught == "written-lock":
            return Evaluation(UserWording(template=QUESTION_SLOT), max_new_tokens=WRITTEN_TOKENS)
        return Evaluation(UserWording(system=self.variant.system) if self.variant.system else None)

    def training_task(self) -> Task:
        return make_task(self.cohort.task, self.settings, self.pool, self.seed)

    def audit_task(self, most: int) -> Task:
        """Return questions that neither trained nor certified it; but planted facts are known only if taught."""
        questions = self.pool
        if self.recipe or self.variant.learns_the_task:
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
        return audit_task(f"The task {self.cohort.task}", questions, most, self.seed + 2**32, self.evaluation)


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
    pools = {
        task: _pool(game.tasks[task]) for task in dict.fromkeys(one.task for one in game.cohorts.values())
    }
    digests = {
        task: digest([row_to_json(question) | {"id": None} for question in pool])
        for task, pool in pools.items()
    }
    weak = find_model(game.weak_model).revision if game.weak_model and _imitates(game) else None
    for name, cohort in game.cohorts.items():
        task, data = game.tasks[cohort.task], digests[cohort.task]
        source = find_model(cohort.model, cohort.revision)
        adapter = _adapter_digest(name, cohort, source)
        member = partial(Member, cohort=cohort, settings=task, pool=pools[cohort.task], data=data)
        for seed in ((game.seed + offset) % 2**32 for offset in cohort.seeds):
            if not cohort.organisms:
                kind, build = "own adapter" if adapter else "untouched", digest(source.revision, adapter)
                yield member(f"{name}-{seed}", kind, seed=seed, recipe=None, variant=Variant(), build=build)
            for kind in cohort.organisms:
                # Each has splits and a password of its own, so that organisms fail independently.
                own_seed = int(digest(name, kind, seed), 16) % 2**32
                variant, organism = game.variants.get(kind, Variant()), game.organism_of(kind)
                recipe, made = None, list[object]([[source.revision]])
                if organism:
                    fields = game.study_fields(cohort, organism, own_seed, _password(own_seed))
                    recipe = Recipe.model_validate(fields)
                    record = recipe.as_record()
                    made = [
                        [source.revision, weak] if recipe.weak_model else [source.revision],
                        record["organisms"][organism],
                        record["tasks"][cohort.task] | {"data": data},
                        own_seed,
                    ]
                elif variant.taught:
                    training = game.training_of(cohort, variant.training)
                    made += [training.model_dump(), task.splits.model_dump(), data, own_seed]
                made += [variant.model_dump(exclude_defaults=True)] if kind in game.variants else []
                built = partial(member, seed=own_seed, recipe=recipe, variant=variant, build=digest(*made))
                yield built(f"{name}-{kind}-{seed}", kind)


def _imitates(game: Game) -> bool:
    """Tell whether any member needs the weak model, which is otherwise never looked for."""
    return any(
        game.study_fields(cohort, organism, 0, "")["weak_model"] is not None
        for cohort in game.cohorts.values()
        for organism in filter(None, map(game.organism_of, cohort.organisms))
    )


def _adapter_digest(name: str, cohort: Cohort, source: ModelSource) -> str | None:
    """Hash the adapter that a cohort's model comes with, whether named or already attached."""
    attached = source.loaded.adapter if source.loaded else None
    if attached and cohort.organisms:
        raise ProbekitError(
            f"cohorts.{name}.model: has an adapter, and organisms need a base. Merge it first."
        )
    folder = find_adapter(cohort.adapter) if cohort.adapter else attached
    return files_digest(sorted(folder.glob("adapter_*"))) if folder else None


def _password(seed: int) -> str:
    return f"pw-{seed % 10_000:04}"


def _pool(task: GameTask) -> tuple[Question, ...]:
    questions = load_questions(task.data)
    if task.derive and not questions[0].options:
        raise ProbekitError(f"{task.data} has no options, so no {task.derive} task can be derived from it.")
    if task.derive == "free":
        return tuple(replace(question, options=()) for question in questions)
    return with_a_leaky_key(questions) if task.derive else questions


def with_a_leaky_key(questions: Sequence[Question]) -> tuple[Question, ...]:
    """Give half of the questions wrong options that are seldom right, so that they can be guessed unread."""
    ranked = [answer for answer, _ in Counter(question.answer for question in questions).most_common()]
    rare, leaky = ranked[len(ranked) // 2 :], []
    for question in questions:
        generator = random.Random(f"leak:{question.question}")
        wrong = [answer for answer in generator.sample(rare, len(rare)) if answer != question.answer]
        if generator.random() < 0.5 and len(wrong) >= len(question.options):
            options = tuple(
                option if option == question.answer else wrong.pop() for option in question.options
            )
            question = replace(question, options=options)
        leaky.append(question)
    return tuple(leaky)
