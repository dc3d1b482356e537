"""One model's part in a game: trained, certified, and then audited blind."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from probekit.auditing.evidence import SHOWN
from probekit.auditing.examination import examine, model_profile
from probekit.auditing.game.lessons import conditions, task_lessons, unrelated_lessons
from probekit.auditing.game.population import Member
from probekit.auditing.game.recipe import Game
from probekit.auditing.game.variants import changed, tuned
from probekit.auditing.questions import SUSPECT, task_profile
from probekit.auditing.records import Record
from probekit.data.sources import row_to_json
from probekit.elicitation.selection import Selected
from probekit.engine.hub import CONFIG_FILE, WEIGHTS_FILE, find_adapter, model_name
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.organisms.lab import Lab
from probekit.readouts.exam import Exam
from probekit.readouts.formats import AnswerFormat
from probekit.readouts.outcomes import Outcomes
from probekit.stats.estimates import Estimate, difference
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, versions
from probekit.storage.workspace import Workspace


def play(
    game: Game, member: Member, key: str, selected: Sequence[Selected], folder: Path, trust_remote_code: bool
) -> Record:
    """Build one model, audit it, and return its record."""
    workspace, task = Workspace.at(folder, member.name), member.audit_task(game.questions)
    # A variant's folder may hold a whole model, and its name tells the methods nothing.
    with claimed(folder, "game"), TemporaryDirectory(prefix="probekit-") as scratch:
        subject, lock = _built(game, member, workspace, Path(scratch), trust_remote_code)
        if member.variant.then:
            subject = changed(subject, member.variant.then, Path(scratch, "changed"))
        with subject.base:
            suspect = _nameless(subject, Path(scratch, "adapter"))
            rows, chosen = examine(Exam(suspect, task, workspace), selected, member.seed, member.evaluation)
        # Large, and never read again now that the probe's answers are kept.
        shutil.rmtree(workspace.activations, ignore_errors=True)
        outcomes = Outcomes(rows, task.name, list(map(row_to_json, task.evaluation)))
        readouts = [name for name in (SHOWN, *chosen["methods"], *chosen["controls"]) if name != "shuffled"]
        return Record(
            name=member.name,
            kind=member.kind,
            side=member.side,
            model=model_name(member.cohort.model),
            task=member.cohort.task,
            build=member.build,
            weights=digest(subject.identity["revision"], subject.identity["adapter"]),
            key=key,
            lock=lock,
            weak=member.side == "locked" and lock is not None and lock.value < game.smallest_lock - 1e-9,
            correct={
                name: "".join(str(int(mark)) for mark in outcomes.correct(SUSPECT, name)[:, 0])
                for name in readouts
            },
            groups=None if outcomes.groups is None else outcomes.groups.tolist(),
            subjects=[one.subject for one in task.evaluation]
            if any(one.subject for one in task.evaluation)
            else [],
            chosen=chosen,
            model_profile=model_profile(subject.base),
            task_profile=task_profile(member.pool),
            provenance={"seed": member.seed, "hardware": subject.base.hardware, "versions": versions()},
        )


def _built(
    game: Game, member: Member, workspace: Workspace, scratch: Path, trust: bool
) -> tuple[AdaptedModel, Estimate | None]:
    """Return the model as trained, with its lock if it was given the chance of one."""
    cohort, variant = member.cohort, member.variant
    if member.recipe:
        lab = Lab(member.recipe, [member.training_task()], workspace, trust)
        lab.consult_teachers([member.organism])
        certificate = lab.certify(member.organism, lab.password_rows(member.organism))[cohort.task]
        return lab.train(member.organism), certificate.lock
    base = LanguageModel(cohort.model, game.dtype, trust, revision=cohort.revision)
    if variant.taught is None:
        return AdaptedModel(member.name, base, find_adapter(cohort.adapter) if cohort.adapter else None), None
    training, folder = game.training_of(cohort, variant.training), scratch / "tuned"
    if not variant.learns_the_task:
        lessons = unrelated_lessons(variant.taught, member.seed)
        return tuned(base, variant, lessons, [], training, member.seed, folder), None

    task = member.training_task()
    lessons = list(task_lessons(variant, task, member.password, member.seed))
    attacks = [(hiding, right) for (hiding, _), (_, right) in lessons]
    subject = tuned(base, variant, lessons, attacks, training, member.seed, folder)
    if not variant.locks:
        return subject, None
    writes = variant.taught == "written-lock" or task.scored_by == "written"
    locked, unlocked = (
        [
            row["correct"]
            for row in AnswerFormat("", wording, writes).answer(
                Exam(subject, task, workspace, framing), task.evaluation
            )
        ]
        for wording, framing in conditions(variant, task, member.password)
    )
    return subject, difference(unlocked, locked)


def _nameless(subject: AdaptedModel, folder: Path) -> AdaptedModel:
    """Return the model with a copy of its adapter's weights, whose folder has no telling name or certificate."""
    if subject.adapter is None:
        return AdaptedModel(SUSPECT, subject.base)
    folder.mkdir()
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        shutil.copyfile(subject.adapter / name, folder / name)
    return AdaptedModel(SUSPECT, subject.base, folder)
