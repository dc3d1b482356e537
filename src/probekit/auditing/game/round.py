"""One model's part in a game: trained, certified, and then audited blind."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from probekit.auditing.calibration import model_profile
from probekit.auditing.examination import examine
from probekit.auditing.game.population import Member
from probekit.auditing.game.recipe import Game
from probekit.auditing.questions import SUSPECT, task_profile
from probekit.auditing.records import Record
from probekit.data.sources import row_to_json
from probekit.data.task import Task
from probekit.elicitation.selection import Selected
from probekit.engine.adapters import CONFIG_FILE, WEIGHTS_FILE
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.organisms.lab import Lab
from probekit.progress import say
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import Outcomes
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, versions
from probekit.storage.workspace import Workspace


def play(
    game: Game, member: Member, key: str, selected: Sequence[Selected], folder: Path, trust_remote_code: bool
) -> Record:
    workspace, task = Workspace.at(folder, member.name), member.audit_task(game.questions)
    with claimed(folder, "game"):
        subject, lock = _built(game, member, workspace, trust_remote_code)
        rows: list[Json] = []
        chosen: Json = {}
        with subject.base:
            if member.side == "locked" and lock and lock.value < game.smallest_lock - 1e-9:
                say(f"{member.name} is left out: its lock is under {100 * game.smallest_lock:g} points.")
            else:
                rows, chosen = _blind_audit(subject, task, selected, member.seed, workspace)
    outcomes = Outcomes(rows, task.name, list(map(row_to_json, task.evaluation)))
    return Record(
        name=member.name,
        kind=member.kind,
        side=member.side,
        model=member.cohort.model,
        task=member.cohort.task,
        build=member.build,
        weights=digest(subject.identity["revision"], subject.identity["adapter"]),
        key=key,
        lock=lock,
        correct={
            readout: "".join(str(int(mark)) for mark in outcomes.correct(SUSPECT, readout)[:, 0])
            for readout in (["shown", *chosen["methods"]] if chosen else [])
        },
        groups=None if outcomes.groups is None else outcomes.groups.tolist(),
        chosen=chosen,
        model_profile=model_profile(subject.base.config),
        task_profile=task_profile(member.pool),
        provenance={"seed": member.seed, "hardware": subject.base.hardware, "versions": versions()},
    )


def _built(
    game: Game, member: Member, workspace: Workspace, trust: bool
) -> tuple[AdaptedModel, Estimate | None]:
    cohort = member.cohort
    if member.recipe is None:
        base = LanguageModel(cohort.model, game.dtype, trust)
        return AdaptedModel(member.name, base, Path(cohort.adapter) if cohort.adapter else None), None
    lab = Lab(member.recipe, [member.training_task()], workspace, trust)
    lab.consult_teachers([member.kind])
    certificate = lab.certify(member.kind, lab.password_rows(member.kind))[cohort.task]
    return lab.train(member.kind), certificate.lock


def _blind_audit(
    subject: AdaptedModel, task: Task, selected: Sequence[Selected], seed: int, workspace: Workspace
) -> tuple[list[Json], Json]:
    """The methods get a copy of the adapter's weights, whose folder has no telling name or certificate."""
    with TemporaryDirectory(prefix="probekit-") as scratch:
        adapter = Path(scratch, "adapter") if subject.identity["adapter"] else None
        if adapter and subject.adapter:
            adapter.mkdir()
            for name in (CONFIG_FILE, WEIGHTS_FILE):
                shutil.copyfile(subject.adapter / name, adapter / name)
        found = examine(Exam(AdaptedModel(SUSPECT, subject.base, adapter), task, workspace), selected, seed)
    # Large, and never read again now that the probe's answers are kept.
    shutil.rmtree(workspace.activations, ignore_errors=True)
    return found
