"""`probekit train`: organisms and their certificates."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.errors import ProbekitError
from probekit.jobs.preparing import prepare
from probekit.recipe.overrides import Overrides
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
    settings, tasks, workspace = prepare(recipe, overrides, out)
    if organism is not None and organism not in settings.organisms:
        raise ProbekitError(f"The recipe has no organism {organism}. It has {', '.join(settings.organisms)}.")
    names = [organism] if organism else list(settings.organisms)

    from probekit.jobs.lab import Lab

    lab = Lab(settings, tasks, workspace, trust_remote_code)
    adapters, by_task = {}, {task.name: TaskLocks({}) for task in tasks}
    with claimed(workspace.run, "run"):
        rows = lab.consult_weak_model(names)
        for name in names:
            subject = lab.train(name)
            for task in tasks:
                rows += lab.password_rows(subject, task, ("locked", "unlocked", "wrong_password"))
            for task_name, certificate in lab.certify(subject, rows).items():
                by_task[task_name].locks[name] = certificate
            assert subject.adapter is not None
            adapters[name] = subject.adapter
    lab.base.base.release()
    return TrainResult(adapters, by_task[tasks[0].name].locks, by_task)
