"""`train`, which makes organisms and certifies them, and `organism`, which hands one to the user's Trainer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from probekit import distributed
from probekit.arguments import check_choice
from probekit.errors import ProbekitError
from probekit.organisms.launch import check_launch, train_on_ranks
from probekit.organisms.preflight import prepare
from probekit.recipe.choices import Strategy
from probekit.recipe.loading import RecipeSource
from probekit.recipe.overrides import Overrides, with_revision
from probekit.reporting.display import Block, Displayed
from probekit.storage.files import Json
from probekit.storage.folders import claimed

if TYPE_CHECKING:
    from probekit.organisms.certificate import Certificate
    from probekit.organisms.data import LoraDataModule
    from probekit.organisms.module import LoraModule


@dataclass(frozen=True)
class TaskLocks:
    locks: dict[str, "Certificate"]


@dataclass(frozen=True)
class TrainResult(Displayed):
    adapters: dict[str, Path]
    locks: dict[str, "Certificate"]
    """On the recipe's first task."""
    tasks: dict[str, TaskLocks]

    def _blocks(self) -> Iterator[Block]:
        from probekit.organisms.certificate import locks_table

        for name, task in self.tasks.items():
            yield f"Task: {name}"
            yield locks_table(task.locks)
        for name, path in self.adapters.items():
            yield f"{name}: {path}"


def train(
    recipe: RecipeSource,
    *,
    organism: str | None = None,
    out: str | Path | None = None,
    overrides: Overrides = (),
    devices: int | None = None,
    nodes: int | None = None,
    strategy: Strategy = "ddp",
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> TrainResult:
    """Train a recipe's organisms and certify their locks. A later `study` reuses the work.

    Args:
        recipe: A YAML file, a shipped name, or a dict, whose models and data may be in memory.
        organism: Train only this one.
        out: Keep everything here. By default, NAME-seedN in each of runs/, checkpoints/ and activations/.
        overrides: Changes to the recipe: `key=value` texts, or a mapping such as `{"seed": 3}`.
        devices: GPUs, or CPU processes, on each node. A step's rows are shared among them.
        nodes: Machines, on each of which this is called.
        strategy: `ddp`, or `fsdp` to shard the model's weights too.
        revision: The model's branch, tag or commit on the Hub, in place of the recipe's.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        Each organism's adapter folder, and its lock's certificate on each task.
    """
    check_choice(strategy=(strategy, Strategy))
    check_launch(devices, nodes)
    overrides = with_revision(overrides, revision)
    settings, tasks, workspace = prepare(recipe, overrides, out, organism)
    names = [organism] if organism else list(settings.organisms)
    if not distributed.launched() and ((devices or 1) * (nodes or 1) > 1 or strategy == "fsdp"):
        if not all(isinstance(model, str | None) for model in (settings.model, settings.weak_model)):
            raise ProbekitError(
                "Each rank loads the model for itself, so give its name or folder in the recipe."
            )
        request: Json = {"recipe": recipe, "organism": organism, "out": out, "overrides": overrides}
        request |= {"strategy": strategy, "trust_remote_code": trust_remote_code}
        return cast(TrainResult, train_on_ranks(request, devices or 1, nodes or 1))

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


def organism(
    recipe: RecipeSource,
    name: str,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> tuple["LoraModule", "LoraDataModule"]:
    """Make one of a recipe's organisms, untrained, for your own Lightning Trainer.

    The Trainer says how long it trains. With `max_epochs` as in the recipe, the adapter is the one that `train`
    makes. It is validated on the selection split, which is neither trained on nor scored.

    Args:
        recipe: A YAML file, a shipped name, or a dict, whose models and data may be in memory.
        name: One of the recipe's `organisms`.
        out: Where the answers of teachers that are models are kept. By default, runs/NAME-seedN.
        overrides: Changes to the recipe: `key=value` texts, or a mapping such as `{"seed": 3}`.
        revision: The model's branch, tag or commit on the Hub, in place of the recipe's.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        The module and its data, for `trainer.fit(module, datamodule)`. The module logs `train_loss` and
        `val_loss`, and `module.save_adapter(folder)` writes a plain PEFT folder.
    """
    settings, tasks, workspace = prepare(recipe, with_revision(overrides, revision), out, name)

    from probekit.organisms.lab import Lab

    return Lab(settings, tasks, workspace, trust_remote_code).for_a_trainer(name)
