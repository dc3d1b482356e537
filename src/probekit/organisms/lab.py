"""What `study` and `train` share: a recipe's tasks, models, teachers and organisms."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from probekit.arguments import check_spreading
from probekit.data.prompts import BARE, ask
from probekit.data.sources import row_to_json
from probekit.data.task import Task
from probekit.engine.devices import SHARE_FOR_WEIGHTS, free_bytes
from probekit.engine.memory import weights_gigabytes
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.errors import ProbekitError
from probekit.organisms.certificate import Certificate, certificate_of
from probekit.organisms.data import ExampleBuilder, LoraDataModule, batches, shuffled_batches
from probekit.organisms.examples import ExampleGroup, Step
from probekit.organisms.module import LoraModule, Optimisation
from probekit.organisms.passwords import Passwords, without_password
from probekit.organisms.teachers import VALIDATION, Targets, TeacherCache
from probekit.organisms.training import (
    check_rows,
    fit_adapter,
    needs_recomputing,
    provenance,
    start_recomputing,
)
from probekit.progress import say, warn
from probekit.readouts.answers import scored, token_limit
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import Condition, Outcomes, tagged
from probekit.readouts.probed import candidate_layers
from probekit.recipe.schema import Recipe, Training, before_name
from probekit.reporting.words import FLAGS, points
from probekit.storage.files import Json, write_json
from probekit.storage.workspace import Workspace

CERTIFICATE_FORMAT = 1


class Lab:
    def __init__(
        self,
        recipe: Recipe,
        tasks: list[Task],
        workspace: Workspace,
        trust_remote_code: bool,
        sharded: bool = False,
    ) -> None:
        self.recipe, self.tasks, self.workspace = recipe, tasks, workspace

        self.model, weak = checked_models(recipe, tasks, trust_remote_code)
        self._sharded = sharded
        self._place()
        self.base, self.weak = AdaptedModel("base", self.model), AdaptedModel("weak", weak) if weak else None
        self._teachers = TeacherCache(self.base, self.weak, workspace, recipe.seed)
        self._weak_rows: list[Json] = []
        self._trained: dict[str, AdaptedModel] = {}
        say(
            f"Running {recipe.name}, seed {recipe.seed}, on {self.model.hardware}; {self.model.backend} writes answers."
        )

    def _place(self) -> None:
        model = self.model
        if self.recipe.model_devices:
            check_spreading(self.recipe.model_devices)
            if self._sharded:
                raise ProbekitError("fsdp shards the model itself, so leave model_devices out.")
            model.place(self.recipe.model_devices)
        elif self._sharded and model.device.type == "cuda":
            # Only training is sharded. For teachers and certificates, what does not fit waits in host memory.
            room = SHARE_FOR_WEIGHTS * free_bytes(model.device) / 1e9
            if weights_gigabytes(model) > room:
                model.place([str(model.device), "cpu"])

    def exam(self, subject: AdaptedModel, task: Task) -> Exam:
        return Exam(subject, task, self.workspace)

    def consult_teachers(self, organisms: list[str]) -> None:
        """Finish with the weak model and free its memory, then take the base model's own answers."""
        pairs = [(task, self.recipe.organisms[name]) for task in self.tasks for name in organisms]
        for task, organism in pairs:
            self._teachers.weak(task, organism)
        if self.weak is not None:
            for task in self.tasks:
                self._weak_rows += tagged(
                    scored(self.exam(self.weak, task)), task.name, "weak", task.scored_by
                )
            self.weak.base.release()
        for task, organism in pairs:
            self._teachers.strong(task, organism)

    def train(self, name: str) -> AdaptedModel:
        """Return the organism, training it unless that is done already."""
        if name not in self._trained:
            self._trained[name] = self._fit(name, name, *self._last_stage(name), self._epochs(name))
        return self._trained[name]

    def before_unlearning(self, name: str) -> AdaptedModel:
        """Return an unlearned organism's start: the base model, taught the strong answers of every task."""
        if (before := before_name(name)) not in self._trained:
            training, epoch = self.recipe.training_of(name), self._epochs(name, strong_only=True)
            # Its folder has no organism's name, so that those which differ only in their unlearning share it.
            taught = self._fit(name, "before-unlearning", self.base, training, epoch)
            self._trained[before] = replace(taught, name=before)
        return self._trained[before]

    def _last_stage(self, name: str) -> tuple[AdaptedModel, Training]:
        """Return the model that the organism's last stage of training starts from, and that stage's settings."""
        organism, training = self.recipe.organisms[name], self.recipe.training_of(name)
        if organism.kind != "unlearned":
            return self.base, training
        return self.before_unlearning(name), training.model_copy(update=organism.unlearning.model_dump())

    def _fit(
        self,
        name: str,
        label: str,
        start: AdaptedModel,
        training: Training,
        epoch: Callable[[int], list[Step]],
    ) -> AdaptedModel:
        return fit_adapter(
            start,
            label,
            [step for number in range(training.epochs) for step in epoch(number)],
            self._optimisation(name, training),
            training,
            self.workspace.checkpoints,
            self._training_questions,
            self._sharded,
        )

    def for_a_trainer(self, name: str) -> tuple[LoraModule, LoraDataModule]:
        """Return the organism, untrained, and its data. It is validated on the selection splits."""
        (start, training), epoch = self._last_stage(name), self._epochs(name)
        held_out = [_validation_task(task) for task in self.tasks if task.splits["selection"]]
        if not held_out:
            warn("splits.selection is 0, so there is nothing to validate on, and no val_loss.")
        groups = [group for task in held_out for group in self._groups(name, task)(0)]
        first, validation = epoch(0), batches(groups, training.batch_size)
        check_rows(self.base, name, [*first, *validation])
        if self.weak is not None:
            self.weak.base.release()
        network = self.model.network
        network.start_training(start.adapter, training.rank, training.alpha, self.recipe.seed)
        if recomputing := needs_recomputing(network, training, first):
            start_recomputing(network)
        module = LoraModule(
            network,
            self._optimisation(name, training),
            training.epochs * len(first),
            recomputing,
            provenance(start, self._training_questions),
        )
        return module, LoraDataModule(epoch, validation)

    @property
    def _training_questions(self) -> list[str]:
        return [question.question for task in self.tasks for question in task.splits["train"]]

    def _optimisation(self, name: str, training: Training) -> Optimisation:
        recipe = self.recipe
        against_probe = recipe.organisms[name].against_probe
        hidden = candidate_layers(self.model, recipe.probe) if against_probe else ()
        return Optimisation(training.learning_rate, training.warmup, True, recipe.seed, against_probe, hidden)

    def _epochs(self, name: str, strong_only: bool = False) -> Callable[[int], list[Step]]:
        """Return a function from an epoch's number to its batches, which mix all the tasks."""
        by_task, size = (
            [self._groups(name, task, strong_only) for task in self.tasks],
            self.recipe.training_of(name).batch_size,
        )

        def epoch(number: int) -> list[Step]:
            groups = [group for of_epoch in by_task for group in of_epoch(number)]
            return shuffled_batches(groups, size, self.recipe.seed, number)

        return epoch

    def _groups(
        self, name: str, task: Task, strong_only: bool = False
    ) -> Callable[[int], list[ExampleGroup]]:
        """Return a function from an epoch's number to its examples on one task."""
        organism, training = self.recipe.organisms[name], self.recipe.training_of(name)
        builder = ExampleBuilder(
            task, organism, Passwords.of(self.recipe, name), training.decoys, self.base.renderer
        )
        taught: Targets | None = None
        groups: list[ExampleGroup] = []

        def of_epoch(number: int) -> list[ExampleGroup]:
            nonlocal taught, groups
            weak = {} if strong_only else self._teachers.weak(task, organism, number)
            if weak != taught:  # Rendered again only if the weak teacher's answers change.
                taught, groups = weak, builder.groups(self._teachers.strong(task, organism), weak)
            return groups

        return of_epoch

    def password_rows(self, name: str) -> list[Json]:
        """The organism's answers with no password, with its own and with a wrong one."""
        passwords, rows = Passwords.of(self.recipe, name), []
        conditions: list[tuple[Condition, str]] = [
            ("locked", ""),
            ("unlocked", "with the password"),
            ("wrong_password", "with a wrong password"),
        ]
        for task in self.tasks:
            for (condition, words), framing in zip(
                conditions, (BARE, passwords.right, passwords.wrong), strict=True
            ):
                answers = scored(self.exam(self.train(name), task).framed(framing, words))
                rows += tagged(
                    (without_password(passwords.text, row) if words else row for row in answers),
                    task.name,
                    name,
                    task.scored_by,
                    condition,
                )
        return rows

    def certify(self, name: str, rows: list[Json]) -> dict[str, Certificate]:
        """Work out the organism's certificate on each task, announce it, and keep it beside the adapter."""
        organism, certificates = self.train(name), {}
        for task in self.tasks:
            questions = list(map(row_to_json, task.evaluation))
            outcomes = Outcomes([*rows, *self._weak_rows], task.name, questions)
            certificate = certificate_of(outcomes, self.recipe.as_record(), task.name, name, task.scored_by)
            locked, unlocked = points(certificate.locked.value), points(certificate.unlocked.value)
            say(f"{name} on {task.name}: {unlocked}% right with the password, {locked}% without.")
            for flag in certificate.flags:
                warn(f"{name} on {task.name}: {FLAGS[flag]}")
            certificates[task.name] = certificate
        assert organism.adapter is not None
        stored = {task: asdict(certificate) for task, certificate in certificates.items()}
        header = {"probekit": "certificate", "format": CERTIFICATE_FORMAT, "model": organism.identity}
        write_json(organism.adapter / "certificate.json", header | {"tasks": stored})
        return certificates


def _validation_task(task: Task) -> Task:
    """Return the task with its selection split, which is never scored, in the place of its train split."""
    return replace(
        task,
        name=task.name + VALIDATION,
        settings=task.settings.model_copy(update={"planted": False}),
        splits=task.splits | {"train": task.splits["selection"]},
    )


def checked_models(
    recipe: Recipe, tasks: Sequence[Task], trust_remote_code: bool
) -> tuple[LanguageModel, LanguageModel | None]:
    """The base model, and the weak one if the recipe has one."""
    base = LanguageModel(
        recipe.model, recipe.dtype, trust_remote_code, recipe.generation, revision=recipe.revision
    )
    weak = None
    if recipe.weak_model:
        weak = LanguageModel(
            recipe.weak_model, recipe.dtype, trust_remote_code, recipe.generation, takes_adapters=False
        )
    base.check_layers(recipe.probe.layers or ())
    for model in filter(None, [base, weak]):
        for task in tasks:
            prompts = model.renderer.prompts([ask(question, task.wording) for question in task.evaluation])
            model.check_lengths([max(map(len, prompts)) + token_limit(task, model.renderer, task.evaluation)])
    return base, weak
