"""`probekit gauntlet report` and `check`. Neither needs a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from probekit.detectors.batteries import open_battery
from probekit.detectors.battery_checks import problems_of
from probekit.detectors.score_cache import BLIND, find
from probekit.errors import ProbekitError
from probekit.reporting.gauntlet import GauntletResult, degraded_in, summarise_distribution


@dataclass(frozen=True)
class CheckResult:
    distributions: int
    problems: list[str]


def gauntlet_report(
    battery: str | Path | None = None,
    *,
    method: str | None = None,
    dists: str | Sequence[str] | None = None,
    include_controls: bool = False,
    out: str | Path | None = None,
) -> GauntletResult:
    """Each kept score's AUROC against its nulls. Nothing is written."""
    opened, results, notes = open_battery(battery, out), {}, []
    for distribution in opened.chosen(dists, include_controls):
        found = find(opened, distribution)
        kept = {name: one for name, one in found.methods.items() if method is None or name in (method, BLIND)}
        results[distribution.name] = summarise_distribution(distribution, distribution.rows, kept)
        notes += [f"Not used: {problem}" for problem in found.problems]
    if not any(one.methods for one in results.values()):
        raise ProbekitError(
            " ".join([f"{opened.name} has no kept scores{f' for {method}' if method else ''}.", *notes[:1]])
            + f" Run probekit gauntlet score, or give the --out that it used (this looked in {opened.out})."
        )
    return GauntletResult(results, degraded=degraded_in(results), notes=notes)


def gauntlet_check(battery: str | Path | None = None, *, out: str | Path | None = None) -> CheckResult:
    """Compare the manifest, the rows and the kept scores with each other."""
    opened = open_battery(battery, out)
    return CheckResult(len(opened.distributions), list(problems_of(opened)))
