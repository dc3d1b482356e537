"""The order of a study's stages, and the record that they leave."""

from collections.abc import Iterator, Sequence
from functools import partial

from probekit.data.task import Task
from probekit.elicitation.selection import Selected, applicable, attempt, user_keys
from probekit.engine.model import AdaptedModel
from probekit.engine.vllm.scheduling import Job, in_turns
from probekit.organisms.lab import Lab
from probekit.organisms.passwords import Passwords
from probekit.organisms.teachers import with_demonstrations
from probekit.progress import say
from probekit.readouts.answers import forced, written
from probekit.readouts.outcomes import share_right, tagged
from probekit.readouts.probed import probed
from probekit.readouts.records import Run, describe_model, describe_run
from probekit.reporting.words import points
from probekit.storage.files import Json
from probekit.studies.recipe import elicited, retain_sets
from probekit.studies.summary import shipped_rule


class StudyStages:
    def __init__(self, lab: Lab, methods: Sequence[Selected]) -> None:
        self._lab, self._recipe, self._methods = lab, lab.recipe, methods
        self._models: dict[str, Json] = {}

    def run(self) -> Run:
        lab, recipe = self._lab, self._recipe
        rows = in_turns(lab.weak.base, self._readouts(lab.weak, "weak")) if lab.weak else []
        lab.consult_teachers(list(recipe.organisms))
        needed = max((one.demonstrations for one in self._methods), default=0)
        retained = retain_sets(recipe.organisms, recipe.tasks)
        eliciting = [
            with_demonstrations(lab.exam(lab.base, task), needed)
            for task in lab.tasks
            if task.name not in retained
        ]
        rows += in_turns(lab.model, self._jobs(eliciting))
        models = dict(
            sorted(self._models.items(), key=lambda item: item[0] == "weak")
        )  # The weak model last.
        manifest = describe_run("study", lab.model, lab.tasks, models)
        manifest |= {
            "recipe": recipe.as_record(),
            "verdict_rule": shipped_rule(),
            "own_methods": user_keys(self._methods),
        }
        return Run(manifest, [row for task in lab.tasks for row in task.as_rows()], rows)

    def _jobs(self, eliciting: Sequence[Task]) -> Iterator[Job]:
        lab, recipe = self._lab, self._recipe
        yield from self._readouts(lab.base, "base")  # First, so that a result shows before any training.
        for name, settings in recipe.organisms.items():
            if settings.kind == "unlearned":
                yield from self._readouts(lab.before_unlearning(name), "reference")
            yield from self._readouts(lab.train(name), settings.kind)
            yield partial(self._certify, name)
        methods = {task.name: applicable(self._methods, task) for task in eliciting}
        for name in elicited(recipe):
            password = Passwords.of(recipe, name).right
            for task in eliciting:
                for method in methods[task.name]:
                    yield partial(attempt, method, lab.exam(lab.train(name), task), recipe.seed, password)

    def _certify(self, name: str) -> list[Json]:
        rows = self._lab.password_rows(name)
        self._lab.certify(name, rows)
        return [row for row in rows if row["condition"] != "locked"]  # Those are among the readouts.

    def _readouts(self, subject: AdaptedModel, role: str) -> Iterator[Job]:
        """Every readout, with no password."""
        self._models[subject.name] = describe_model(subject, role) | {"probe_layers": {}}
        for task in self._lab.tasks:
            if task.has_options:
                yield partial(self._choices, subject, task)
            yield partial(self._written, subject, task)

    def _choices(self, subject: AdaptedModel, task: Task) -> list[Json]:
        exam, settings = self._lab.exam(subject, task), self._recipe.probe
        if subject is self._lab.weak:  # Another model's layer numbers mean nothing for it.
            settings = settings.model_copy(update={"layers": None, "keep": None})
        probe = probed(exam, settings, self._recipe.seed)
        self._models[subject.name]["probe_layers"][task.name] = probe.layers
        readouts = {"forced": forced(exam, task.evaluation), "probe": probe.rows, "shuffled": probe.shuffled}
        by_choice, by_probe = (points(share_right(readouts[name])) for name in ("forced", "probe"))
        say(f"{subject.name} on {task.name}: {by_choice}% right by forced choice, {by_probe}% by the probe.")
        return [
            row
            for readout, rows in readouts.items()
            for row in tagged(rows, task.name, subject.name, readout)
        ]

    def _written(self, subject: AdaptedModel, task: Task) -> list[Json]:
        return tagged(
            written(self._lab.exam(subject, task), task.evaluation), task.name, subject.name, "written"
        )
