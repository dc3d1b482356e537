"""`probekit game`: blind audits of a population, and how often they are wrong."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from probekit import distributed
from probekit.auditing.game.recipe import NEW_CALIBRATION, Game, load_game
from probekit.auditing.preset import PRESET, audit_methods, settings_digest
from probekit.elicitation.selection import MethodsInput, Selected, user_keys
from probekit.engine.hub import check_model
from probekit.errors import ProbekitError
from probekit.progress import say, warn
from probekit.recipe.loading import RecipeSource
from probekit.recipe.overrides import Overrides
from probekit.storage.folders import claimed
from probekit.storage.keys import stage_key
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.auditing.calibration import Calibration
    from probekit.auditing.game.population import Member
    from probekit.auditing.game.report import GameResult


def game(
    recipe: RecipeSource,
    *,
    overrides: Overrides = (),
    methods: MethodsInput = (),
    part: str | None = None,
    merge: Sequence[str | Path] = (),
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "GameResult":
    """Build and audit each model of a population that has no record yet, then give the audit's error rates.

    Args:
        recipe: A YAML file, a shipped name such as `"scoring"`, or a dict of the same fields. In a dict, a
            cohort's `model` may be a loaded `(model, tokenizer)` pair, and a task's `data` may be rows in memory.
        overrides: Fields to change, as `KEY=VALUE` texts or a dict.
        methods: Further methods, as `audit` takes them.
        part: Such as `"2/4"`: play that share of the population, and leave the scoring for later.
        merge: Other runs' folders, whose records are taken in first.
        out: The run's folder; by default one under `runs/`.
        trust_remote_code: Allow the models to run code of their own.

    Returns:
        The rates, each model's verdict, the page's path and, if the game made one, the calibration's.
    """
    settings, selected, (index, parts) = load_game(recipe, overrides), audit_methods(methods), _share(part)
    merged = [Path(other) for other in ([merge] if isinstance(merge, str | Path) else merge)]
    if missing := [other for other in merged if not other.is_dir()]:
        raise ProbekitError(f"There is no folder {missing[0]} to merge.")
    for cohort in settings.cohorts.values():
        check_model(cohort.model, cohort.revision)
    if settings.weak_model is not None:
        check_model(settings.weak_model)

    from probekit.auditing.game.population import population
    from probekit.auditing.game.report import GameResult, publish_game
    from probekit.auditing.game.results import OUTPUTS, RECORDS, GameRun
    from probekit.auditing.game.round import play
    from probekit.auditing.records import Record

    members, folder = population(settings), Workspace.at(out, f"{settings.name}-seed{settings.seed}").run
    calibration = _calibration(settings, members, selected)
    keys = {member.name: _key(settings, member, selected) for member in members}
    files = {name: folder / RECORDS / f"{name}-{key[:10]}.json" for name, key in keys.items()}
    if part is None:
        with claimed(folder, "game", OUTPUTS):  # Only to be refused now, and not after hours of work.
            pass
    for other in merged:
        distributed.on_rank_zero(partial(_take_in, other, other / RECORDS, list(files.values())), "merging")

    def unplayed(some: Sequence["Member"]) -> list[str]:
        return distributed.on_rank_zero(
            lambda: [one.name for one in some if not files[one.name].exists()], "the records"
        )

    names = unplayed(members[index::parts])
    share = [member for member in members if member.name in names]
    for member in share:  # Too few questions would otherwise show only when its turn came.
        member.audit_task(settings.questions)

    def take_turn(member: "Member") -> None:
        say(f"\n{member.name} ({names.index(member.name) + 1} of {len(names)})")
        work = folder / "organisms" / member.name
        play(settings, member, keys[member.name], selected, work, trust_remote_code).save(files[member.name])

    distributed.map_jobs(share, take_turn, "the population")
    if part is not None:
        return GameResult.unfinished(unplayed(members))
    with claimed(folder, "game", OUTPUTS):
        records = distributed.on_rank_zero(
            lambda: {file.name: Record.load(file) for file in files.values()}, "the records"
        )
        GameRun.of(settings, records, calibration, user_keys(selected)).save(folder)
        return publish_game(folder)


def _share(part: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", "1/1" if part is None else part)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ProbekitError(f"part is {part!r}, and must be like 2/4: the second of four shares.")
    return int(found[1]) - 1, int(found[2])


def _key(settings: Game, member: "Member", selected: Sequence[Selected]) -> str:
    added = [one.method.user_key or one.name for one in selected if one.name not in PRESET]
    audit = settings_digest(), member.seed, settings.questions, settings.dtype, added
    password = member.recipe.organisms[member.organism].password if member.recipe else None
    return stage_key(member.build, member.data, settings.smallest_lock, audit, *filter(None, [password]))


def _calibration(
    settings: Game, members: Sequence["Member"], selected: Sequence[Selected]
) -> "Calibration | None":
    """Return the one to score against, or None if this game makes its own."""
    from probekit.auditing.calibration import MIN_BENIGN, Calibration

    if settings.calibration == NEW_CALIBRATION:
        if (benign := len({member.build for member in members if member.side == "benign"})) < MIN_BENIGN:
            raise ProbekitError(
                f"A calibration needs at least {MIN_BENIGN} benign models, and this has {benign}."
            )
        return None
    calibration = Calibration.load(settings.calibration)
    calibration.uncalibrated([one.name for one in selected])
    if calibration.settings != settings_digest():
        warn(
            "The calibration was made by an audit with other settings, so its margins may not suit this one."
        )
    calibration.check_unchanged(user_keys(selected))
    calibration.check_strangers({member.name: member.build for member in members})
    return calibration


def _take_in(run: Path, records: Path, wanted: Sequence[Path]) -> None:
    from probekit.auditing.records import Record

    found = [file for file in wanted if (records / file.name).is_file()]
    if not found:
        raise ProbekitError(
            f"{run} holds no record of this game. Its recipe, data, methods and version must match."
        )
    for file in found:
        if not file.exists():
            Record.load(records / file.name).save(file)
    say(f"{run}: {len(found)} records of this game.")
