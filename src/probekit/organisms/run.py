"""`probekit train`: organisms and their certificates."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from probekit import distributed
from probekit.arguments import check_choice
from probekit.organisms.launch import check_launch, train_on_ranks
from probekit.organisms.preflight import prepare
from probekit.recipe.choices import Strategy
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
    devices: int | None = None,
    nodes: int | None = None,
    strategy: Strategy = "ddp",
    trust_remote_code: bool = False,
) -> TrainResult:
    """Train a recipe's organisms, or just one, and certify their locks. A later `study` reuses the work.

    With several `devices` on each of `nodes`, a step's rows are shared among them; `fsdp` also shards the model.
    """
    check_choice(strategy=(strategy, Strategy))
    check_launch(devices, nodes)
    settings, tasks, workspace = prepare(recipe, overrides, out, organism)
    names = [organism] if organism else list(settings.organisms)
    if not distributed.launched() and ((devices or 1) * (nodes or 1) > 1 or strategy == "fsdp"):
        request = {
            "recipe": recipe,
            "organism": organism,
            "out": out,
            "overrides": overrides,
            "strategy": strategy,
        }
        return _restored(
            train_on_ranks(request | {"trust_remote_code": trust_remote_code}, devices or 1, nodes or 1)
        )

    from probekit.engine.vllm.scheduling import in_turns
    from probekit.organisms.lab import Lab

    lab = Lab(settings, tasks, workspace, trust_remote_code, sharded=strategy == "fsdp")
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


def _restored(result: Json) -> TrainResult:
    from pydantic import TypeAdapter

    from probekit.organisms.certificate import Certificate

    locks = TypeAdapter(dict[str, Certificate]).validate_python
    tasks = {name: TaskLocks(locks(task["locks"])) for name, task in result["tasks"].items()}
    return TrainResult(
        {name: Path(path) for name, path in result["adapters"].items()}, locks(result["locks"]), tasks
    )
