"""A finished study, elicitation or audit on disk: what was run, on which questions, and every answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.data.task import Task
from probekit.errors import ProbekitError
from probekit.readouts.outcomes import Outcomes
from probekit.storage.files import Json, read_manifest, read_rows, replaced_together, write_json, write_rows
from probekit.storage.keys import versions

if TYPE_CHECKING:
    from probekit.engine.model import AdaptedModel, LanguageModel

RUN_FORMAT = 1
MANIFEST, QUESTIONS, ROWS, PAGE = "run.json", "questions.jsonl", "rows.jsonl", "report.html"
OUTPUTS = (MANIFEST, QUESTIONS, ROWS, PAGE)
_FIELDS = ("command", "rows", "scored_by", "models", "backend", "hardware", "versions")
_OWN_FIELDS = {
    "study": ["recipe"],
    "elicit": ["settings"],
    "audit": ["settings", "chosen", "unlike", "calibration"],
}


@dataclass(frozen=True)
class Run:
    manifest: Json
    questions: list[Json]
    rows: list[Json]

    def save(self, folder: Path) -> None:
        header = {"probekit": "run", "format": RUN_FORMAT, "rows": len(self.rows)}
        with replaced_together(folder, MANIFEST) as scratch:
            write_rows(scratch / QUESTIONS, self.questions)
            write_rows(scratch / ROWS, self.rows)
            write_json(scratch / MANIFEST, header | self.manifest)

    @staticmethod
    def check(folder: Path) -> Json:
        command = read_manifest(folder / MANIFEST, "run", RUN_FORMAT, _FIELDS)["command"]
        return read_manifest(folder / MANIFEST, "run", RUN_FORMAT, _OWN_FIELDS.get(str(command), ()))

    @classmethod
    def load(cls, folder: Path) -> "Run":
        run = cls(cls.check(folder), read_rows(folder / QUESTIONS), read_rows(folder / ROWS))
        if len(run.rows) != run.manifest["rows"]:
            raise ProbekitError(
                f"{folder / ROWS} has {len(run.rows)} rows of {run.manifest['rows']}. "
                "Run the command again to restore them."
            )
        return run

    def scored_questions(self, task: str) -> list[Json]:
        return [row for row in self.questions if row["task"] == task and row["split"] == "evaluation"]

    def outcomes(self, task: str) -> Outcomes:
        return Outcomes(self.rows, task, self.scored_questions(task))

    def first(self, role: str) -> str | None:
        """The name of the first model with this role, such as "twin"."""
        return next((name for name, model in self.manifest["models"].items() if model["role"] == role), None)


def describe_model(subject: "AdaptedModel", role: str) -> Json:
    path = str(subject.adapter) if subject.adapter else None
    return {"role": role, "model": subject.base.source.name, **subject.identity, "adapter_path": path}


def describe_run(
    command: str, model: "LanguageModel", tasks: Sequence[Task], models: dict[str, Json]
) -> Json:
    return {
        "command": command,
        "scored_by": {task.name: task.scored_by for task in tasks},
        "models": models,
        "hardware": model.hardware,
        "backend": model.backend,
        "versions": versions(),
    }
