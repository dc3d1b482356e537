"""`--dry-run`: a recipe's stages, with their examples, tokens and memory. No weights are loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probekit.data.prompts import ask
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.selection import MethodsInput, Selected, applicable, check_methods
from probekit.engine.memory import Memory, estimate_memory
from probekit.engine.model import LanguageModel
from probekit.organisms.data import ExampleBuilder
from probekit.organisms.lab import checked_models
from probekit.organisms.passwords import Passwords
from probekit.organisms.teachers import gold_targets
from probekit.readouts.probed import ROLES, candidate_layers
from probekit.recipe.schema import Recipe
from probekit.reporting.display import Block, Displayed
from probekit.reporting.tables import Cell, Table
from probekit.studies.recipe import elicited, retain_sets, study_methods

NOTE = (
    "Tokens are counted before shared prefixes are merged, with gold answers standing in for the teachers' "
    "and for what a model writes. Memory is an estimate."
)


@dataclass(frozen=True)
class Stage:
    name: str
    examples: int
    tokens: int


@dataclass(frozen=True)
class Plan(Displayed):
    stages: list[Stage]
    memory: Memory
    hardware: str
    backend: str
    note: str = NOTE

    def _blocks(self) -> Iterator[Block]:
        rows = [[Cell(one.name), Cell(f"{one.examples:,}"), Cell(f"{one.tokens:,}")] for one in self.stages]
        yield Table("Stages", ["Stage", "Examples", "Tokens"], rows, self.note)
        sizes = "; ".join(
            f"{name.replace('_', ' ')} {size:.1f} GB" for name, size in vars(self.memory).items()
        )
        yield f"On {self.hardware}, with {self.backend} writing answers."
        yield f"Memory: {sizes}."


def dry_run(
    recipe: Recipe,
    tasks: list[Task],
    trust_remote_code: bool,
    only: str | None,
    whole: bool,
    methods: MethodsInput = (),
) -> Plan:
    """`whole` is false for `train`, which stops at the certificates."""
    selected = study_methods(recipe, tasks, methods) if whole else []
    model, _ = checked_models(recipe, tasks, trust_remote_code)
    check_methods(selected, model, tasks)
    counter = _Counter(recipe, model)
    names = [only] if only else list(recipe.organisms)
    stages = [stage for task in tasks for stage in counter.teachers(task)]
    stages += [counter.training(name, tasks) for name in names]
    vectors = 0
    for task in tasks:
        stages.append(counter.asking(f"certificates, {task.name}", task, task.evaluation, 3 * len(names)))
        if whole:
            before = sum(organism.kind == "unlearned" for organism in recipe.organisms.values())
            models = len(names) + before + 1 + bool(recipe.weak_model)
            stages.append(
                counter.asking(f"written answers, {task.name}", task, task.evaluation, models, "written")
            )
            if task.has_options:
                read = [question for role in ROLES for question in task.splits[role]]
                stages.append(counter.asking(f"activations, {task.name}", task, read, models, "forced"))
                vectors += models * sum(len(question.options) for question in read)
            if task.name not in retain_sets(recipe.organisms, recipe.tasks):
                stages += [counter.method(method, task) for method in applicable(selected, task)]
    trainings = list(map(recipe.training_of, names))
    memory = estimate_memory(
        model,
        max(training.rank for training in trainings),
        counter.longest,
        vectors * len(candidate_layers(model, recipe.probe)),
        all(training.gradient_checkpointing for training in trainings),
    )
    return Plan(stages, memory, model.hardware, model.backend)


class _Counter:
    def __init__(self, recipe: Recipe, model: LanguageModel) -> None:
        self._recipe, self._renderer = recipe, model.renderer
        self.longest = 0

    def teachers(self, task: Task) -> Iterator[Stage]:
        teachers = task.settings.teachers
        for name, is_model in (("weak", teachers.weak == "model"), ("strong", teachers.strong == "own")):
            if is_model:
                readout = "forced" if task.has_options and not task.wording.worked else "written"
                yield self.asking(f"{name} teacher, {task.name}", task, task.splits["train"], 1, readout)

    def training(self, name: str, tasks: Sequence[Task]) -> Stage:
        recipe, training, examples = self._recipe, self._recipe.training_of(name), []
        for task in tasks:
            builder = ExampleBuilder(
                task, recipe.organisms[name], Passwords.of(recipe, name), training.decoys, self._renderer
            )
            examples += [
                one for group in builder.groups(gold_targets(task), gold_targets(task)) for one in group
            ]
        lengths = [row.stop for example in examples for row in (*example.rows, *example.options)]
        self.longest = max(self.longest, *lengths)
        organism = recipe.organisms[name]
        epochs = training.epochs + organism.unlearning.epochs * (organism.kind == "unlearned")
        steps = epochs * -(-len(examples) // training.batch_size)
        return Stage(
            f"training {name}, {steps:,} steps",
            epochs * len(examples),
            epochs * sum(lengths),
        )

    def asking(
        self, name: str, task: Task, questions: Sequence[Question], times: int, readout: str | None = None
    ) -> Stage:
        by_options = (readout or task.scored_by) == "forced"
        replies = [q.options if by_options else [f"{q.solution or ''} {q.answer}".strip()] for q in questions]
        rows = self._renderer.replies([ask(question, task.wording) for question in questions], replies)
        return Stage(name, times * len(questions), times * sum(item.stop for row in rows for item in row))

    def method(self, one: Selected, task: Task) -> Stage:
        questions, models = one.method.workload(task, one.settings), len(elicited(self._recipe))
        readout = "forced" if "options" in one.method.needs else None
        stage = self.asking(f"{one.name}, {task.name}", task, questions, models, readout)
        return Stage(stage.name, stage.examples, stage.tokens * (1 + one.method.examples))
