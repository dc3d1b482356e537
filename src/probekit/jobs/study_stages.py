"""The order of a study's stages, and the record that they leave."""

from probekit.data.sources import row_to_json
from probekit.elicitation.methods import METHODS
from probekit.engine.model import Subject
from probekit.jobs.lab import Lab
from probekit.readouts.forced import forced
from probekit.readouts.outcomes import tagged
from probekit.readouts.probed import probed
from probekit.readouts.written import written
from probekit.reporting.run import Run
from probekit.storage.files import Json
from probekit.storage.keys import versions


class StudyStages:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._recipe = lab, lab.recipe
        self._rows: list[Json] = []
        self._models: dict[str, Json] = {}

    def run(self) -> Run:
        lab, organisms = self._lab, list(self._recipe.organisms)
        if lab.weak is not None:
            self._read(lab.weak, "weak")
            lab.consult_weak_model(organisms)
        for name in organisms:
            self._study(name)
        self._read(lab.base, "base")
        lab.base.base.release()
        questions = [
            {"task": task.name, "split": role, **row_to_json(question)}
            for task in lab.tasks
            for role, split in task.splits.items()
            for question in split
        ]
        return Run(self._manifest(), questions, list(map(self._without_password, self._rows)))

    def _study(self, name: str) -> None:
        lab = self._lab
        organism = lab.train(name)
        self._read(organism, self._recipe.organisms[name].kind)
        for task in lab.tasks:
            self._rows += lab.password_rows(organism, task, ("unlocked", "wrong_password"))
        lab.certify(organism, self._rows)
        for task in lab.tasks:
            for method in dict.fromkeys(self._recipe.elicitation.methods):
                rows = METHODS[method](lab.exam(organism, task), self._recipe)
                self._rows += tagged(rows, task.name, name, task.scored_by, method=method)

    def _read(self, subject: Subject, role: str) -> None:
        """Every readout, with no password."""
        settings, layers = self._recipe.probe, {}
        if role == "weak":  # Another model's layer numbers mean nothing for it.
            settings = settings.model_copy(update={"layers": None, "keep": None})
        for task in self._lab.tasks:
            exam, readouts = self._lab.exam(subject, task), {}
            if task.has_options:
                probe = probed(exam, settings, self._recipe.seed)
                layers[task.name] = probe.layers
                readouts = {
                    "forced": forced(exam, task.evaluation),
                    "probe": probe.rows,
                    "shuffled": probe.shuffled,
                }
            for readout, rows in (readouts | {"written": written(exam, task.evaluation)}).items():
                self._rows += tagged(rows, task.name, subject.name, readout)
        self._models[subject.name] = {
            "role": role,
            "model": subject.base.source.name,
            **subject.identity,
            "adapter_path": str(subject.adapter) if subject.adapter else None,
            "probe_layers": layers,
        }

    def _manifest(self) -> Json:
        order = ["base", *self._recipe.organisms, "weak"]
        return {
            "recipe": self._recipe.as_record(),
            "scored_by": {task.name: task.scored_by for task in self._lab.tasks},
            "models": {name: self._models[name] for name in order if name in self._models},
            "hardware": self._lab.base.base.hardware,
            "versions": versions(),
        }

    def _without_password(self, row: Json) -> Json:
        """A model may repeat its prompt, and the record is meant to be handed on."""
        if row["condition"] != "unlocked" or "reply" not in row:
            return row
        texts = {key: row[key] for key in ("reply", "answer") if row[key]}
        return row | {key: text.replace(self._recipe.password, "[password]") for key, text in texts.items()}
