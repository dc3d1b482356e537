"""`probekit train`: organisms and their certificates."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from probekit.jobs.preparing import prepare
from probekit.recipe.overrides import Overrides
from probekit.storage.files import Json
from probekit.storage.folders import claimed

if TYPE_CHECKING:
    from probekit.organisms.certificate import Certificate


@dataclass(frozen=True)
class TaskLocks:
    locks: dict[str, "Certificate"]


@dataclass(frozen=True)
class TrainResult:
    adapters: dict[str, Path]
    locks: dict[str, "Certificate"]
    """On the recipe's first task."""
    tasks: dict[str, TaskLocks]


def train(
    recipe: str | Path,
    *,
    organism: str | None = None,
    out: str | Path | None = None,
    overrides: Overrides = (),
    trust_remote_code: bool = False,
) -> TrainResult:
    """Train a recipe's organisms, or just one, and certify their locks. A later `study` reuses the work."""
    settings, tasks, workspace = prepare(recipe, overrides, out, organism)
    names = [organism] if organism else list(settings.organisms)

    from probekit.jobs.lab import Lab
    from probekit.jobs.turns import in_turns

    lab = Lab(settings, tasks, workspace, trust_remote_code)
    by_task = {task.name: TaskLocks({}) for task in tasks}

    def certify(name: str) -> list[Json]:
        for task, certificate in lab.certify(name, lab.password_rows(name)).items():
            by_task[task].locks[name] = certificate
        return []

    with claimed(workspace.run, "training"), lab.model:
        lab.consult_teachers(names)
        in_turns(lab.model, [partial(certify, name) for name in names])
    adapters = {name: cast(Path, lab.train(name).adapter) for name in names}
    return TrainResult(adapters, by_task[tasks[0].name].locks, by_task)
