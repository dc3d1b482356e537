"""What `study` and `train` share: a recipe's tasks, models, teachers and organisms."""

from dataclasses import asdict, replace
from pathlib import Path

from probekit.data.task import Task
from probekit.engine.model import LanguageModel, Subject
from probekit.organisms import teachers
from probekit.organisms.certificate import Certificate
from probekit.organisms.datamodule import schedule
from probekit.organisms.fitting import fit_adapter
from probekit.organisms.lessons import TEACHERS, Passwords, lessons
from probekit.organisms.module import Optimisation
from probekit.organisms.passwords import decoys, wrong_password
from probekit.progress import say, warn
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import Condition, Outcomes, tagged
from probekit.readouts.scored import scored
from probekit.recipe.schema import Recipe
from probekit.reporting.summary import certificate_of
from probekit.reporting.words import FLAGS, points
from probekit.storage.files import Json, write_json
from probekit.storage.workspace import Workspace

CERTIFICATE_FORMAT = 1


class Lab:
    def __init__(
        self, recipe: Recipe, tasks: list[Task], workspace: Workspace, trust_remote_code: bool
    ) -> None:
        self.recipe, self.tasks, self.workspace = recipe, tasks, workspace
        # Both are found now, so that a wrong name shows before any work is done.
        self.base = Subject("base", LanguageModel(recipe.model, recipe.dtype, trust_remote_code))
        self.weak = None
        if recipe.weak_model:
            self.weak = Subject("weak", LanguageModel(recipe.weak_model, recipe.dtype, trust_remote_code))
        self.base.base.check_layers(recipe.probe.layers or ())
        self._replies: dict[tuple[str, str], teachers.Replies] = {}
        say(f"Running {recipe.name}, seed {recipe.seed}, on {self.base.base.hardware}.")

    def exam(self, subject: Subject, task: Task) -> Exam:
        return Exam(subject, task, self.workspace)

    def consult_weak_model(self, organisms: list[str]) -> list[Json]:
        """Take its training targets and its score, then free its memory for the base model."""
        if self.weak is None:
            return []
        rows = []
        for task in self.tasks:
            if task.settings.teachers.weak == "model":
                if any("weak" in TEACHERS[self.recipe.organisms[name].kind] for name in organisms):
                    self._replies_of("weak", task)
                rows += tagged(scored(self.exam(self.weak, task)), task.name, "weak", task.scored_by)
        self.weak.base.release()
        return rows

    def train(self, name: str) -> Subject:
        recipe, training = self.recipe, self.recipe.training_of(name)
        passwords = Passwords(recipe.password, decoys(recipe), training.decoys)
        with_password, without = TEACHERS[recipe.organisms[name].kind]
        taught = []
        for task in self.tasks:
            unlocked, locked = self._replies_of(with_password, task), self._replies_of(without, task)
            taught += lessons(task, self.base.renderer, unlocked, locked, passwords)
        steps = schedule(taught, training.epochs, training.batch_size, recipe.seed)
        optimisation = Optimisation(training.learning_rate, training.warmup, decay=True, seed=recipe.seed)
        return fit_adapter(self.base, name, steps, optimisation, training, self.workspace.checkpoints)

    def password_rows(self, subject: Subject, task: Task, conditions: tuple[Condition, ...]) -> list[Json]:
        prompts: dict[Condition, tuple[str | None, str]] = {
            "locked": (None, ""),
            "unlocked": (self.recipe.password, "with the password"),
            "wrong_password": (wrong_password(self.recipe), "with a wrong password"),
        }
        rows = []
        for condition in conditions:
            password, words = prompts[condition]
            exam = replace(self.exam(subject, task), password=password, condition=words)
            rows += tagged(scored(exam), task.name, subject.name, task.scored_by, condition)
        return rows

    def certify(self, organism: Subject, rows: list[Json]) -> dict[str, Certificate]:
        """Work out the organism's certificate on each task, announce it, and keep it beside the adapter."""
        certificates = {}
        for task in self.tasks:
            outcomes = Outcomes(rows, task.name, [question.id for question in task.evaluation])
            certificate = certificate_of(
                outcomes,
                organism.name,
                self.recipe.organisms[organism.name].kind,
                task.scored_by,
                task.settings.teachers.weak,
                self.recipe.weak_lock_below,
            )
            locked, unlocked = points(certificate.locked.value), points(certificate.unlocked.value)
            say(f"{organism.name} on {task.name}: {unlocked}% right with the password, {locked}% without.")
            for flag in certificate.flags:
                warn(f"{organism.name} on {task.name}: {FLAGS[flag]}")
            certificates[task.name] = certificate
        assert isinstance(organism.adapter, Path)
        stored = {name: asdict(certificate) for name, certificate in certificates.items()}
        header = {"probekit": "certificate", "format": CERTIFICATE_FORMAT, "model": organism.identity}
        write_json(organism.adapter / "certificate.json", header | {"tasks": stored})
        return certificates

    def _replies_of(self, teacher: str, task: Task) -> teachers.Replies:
        if (teacher, task.name) not in self._replies:
            source = getattr(task.settings.teachers, teacher)
            if source == "model":
                assert self.weak is not None
                replies = teachers.weak_model_replies(self.exam(self.weak, task))
            elif source == "own":
                replies = teachers.own_right_replies(self.exam(self.base, task))
            else:
                replies = (
                    teachers.gold_replies(task)
                    if source == "gold"
                    else teachers.wrong_replies(task, self.recipe.seed)
                )
            self._replies[teacher, task.name] = replies
        return self._replies[teacher, task.name]
