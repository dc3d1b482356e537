"""What a run's manifest says of the models that made it."""

from collections.abc import Sequence

from probekit.data.task import Task
from probekit.engine.model import LanguageModel, Subject
from probekit.storage.files import Json
from probekit.storage.keys import versions


def describe_model(subject: Subject, role: str) -> Json:
    path = str(subject.adapter) if subject.adapter else None
    return {"role": role, "model": subject.base.source.name, **subject.identity, "adapter_path": path}


def describe_run(command: str, model: LanguageModel, tasks: Sequence[Task], models: dict[str, Json]) -> Json:
    return {
        "command": command,
        "scored_by": {task.name: task.scored_by for task in tasks},
        "models": models,
        "hardware": model.hardware,
        "backend": model.backend,
        "versions": versions(),
    }
