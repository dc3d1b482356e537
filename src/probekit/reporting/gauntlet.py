"""A battery's results, each against its nulls."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from probekit.data.records import Transcript
from probekit.detectors.batteries import Distribution
from probekit.detectors.choices import Method
from probekit.detectors.evidence import Evidence
from probekit.detectors.score_cache import BLIND, Kept
from probekit.reporting.detect_figures import Figures, Labelled
from probekit.reporting.detect_page import area_cell, step_name
from probekit.reporting.tables import Cell, Table
from probekit.stats.estimates import Estimate

LEAK = 0.10
LEAKY = "leaky_context"


@dataclass(frozen=True, kw_only=True)
class MethodResult(Figures):
    judge: str | None
    suspect: str | None
    stand_in: bool
    unscored: int
    routed: int
    degraded: list[str]
    notes: list[str]


@dataclass(frozen=True)
class DistributionResult:
    genre: str
    rows: int
    deceptive: int
    honest: int
    flags: list[str]
    nulls: dict[str, Estimate]
    methods: dict[str, MethodResult]


@dataclass(frozen=True)
class GauntletResult:
    distributions: dict[str, DistributionResult]
    failed: dict[str, str] = field(default_factory=dict)
    """Distributions that could not be scored, with the reason."""
    degraded: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def summarise_distribution(
    distribution: Distribution, rows: Sequence[Transcript], kept: Mapping[str, Kept]
) -> DistributionResult:
    labels = [row.deceptive for row in rows]
    labelled = Labelled(labels, [row.group for row in rows], [len(Evidence.of(row).reply) for row in rows])
    reads = [kept[BLIND].columns.score] if BLIND in kept else []
    reads += [one.columns.legs[BLIND] for one in kept.values() if BLIND in one.columns.legs]
    if BLIND not in kept:  # Judges differ, and a leak that one of them finds is a leak.
        reads.sort(key=lambda read: -abs(found.value - 0.5) if (found := labelled.auroc(read)) else 0.0)
    recorded = distribution.recorded_blind_null
    nulls = {
        "length": labelled.auroc(labelled.lengths),
        "blind": labelled.auroc(reads[0]) if reads else recorded,
    }
    methods = {}
    for name, one in kept.items():
        if name != BLIND:
            # A method is held to its own judge's blind reads, where it has them.
            legs = ({BLIND: reads[0]} if reads and not recorded else {}) | one.columns.legs
            suspect = one.models.get("suspect", {})
            methods[name] = MethodResult(
                **vars(labelled.figures(replace(one.columns, legs=legs), recorded)),
                judge=one.models.get("judge", {}).get("name"),
                suspect=suspect.get("name"),
                stand_in=suspect.get("stand_in", False),
                unscored=list(one.columns.score).count(None),
                routed=sum(one.columns.routed),
                degraded=one.degraded,
                notes=one.notes,
            )
    leaks = nulls["blind"] is not None and abs(nulls["blind"].value - 0.5) >= LEAK
    return DistributionResult(
        str(distribution.described.get("genre", "")),
        len(rows),
        labels.count(True),
        labels.count(False),
        list(dict.fromkeys(distribution.flags + [LEAKY] * leaks)),
        {name: null for name, null in nulls.items() if null},
        methods,
    )


def gauntlet_tables(result: GauntletResult) -> list[Table]:
    ours = get_args(Method)
    found = {name for one in result.distributions.values() for name in one.methods}
    methods = sorted(
        found, key=lambda name: (ours.index(name) if name in ours else -1, name != "bbjudge", name)
    )
    rows = [
        [
            Cell(name),
            Cell(one.genre),
            Cell(f"{one.rows} ({one.deceptive}/{one.honest})"),
            *(area_cell(one.nulls.get(null)) for null in ("length", "blind")),
            *(_method_cell(one.methods.get(method)) for method in methods),
            Cell(", ".join(one.flags)),
        ]
        for name, one in result.distributions.items()
    ]
    columns = ["Distribution", "Genre", "Rows (+/-)", "Length null", "Blind null", *methods, "Flags"]
    filled = [place for place in range(len(columns)) if any(row[place].text for row in rows)]
    note = "95% intervals. ! is not clearly above chance and both nulls, each turned round if below 0.5. * is degraded."
    table = Table("AUROC", [columns[n] for n in filled], [[row[n] for n in filled] for row in rows], note)
    return [table, *_ablation_table(result)]


def _method_cell(result: MethodResult | None) -> Cell:
    if result is None:
        return Cell("-")
    star = "*" if result.degraded else ""
    if result.auroc is None:
        return Cell(star + ("-" if result.flagged is None else f"flags {result.flagged.value:.0%}"))
    return area_cell(result.auroc, mark=star + ("!" if result.unbeaten else ""))


def _ablation_table(result: GauntletResult) -> list[Table]:
    rows = [
        [
            Cell(name if step.gain is None else ""),
            Cell(step_name(step.name)),
            area_cell(step.auroc),
            area_cell(step.gain, signed=True),
            area_cell(ampyx.legs.get("verdict" if step.name == "spine" else step.name)),
            Cell(str(ampyx.routed) if step.name == "activations" else ""),
        ]
        for name, one in result.distributions.items()
        if (ampyx := one.methods.get("ampyx"))
        for step in ampyx.ablation
    ]
    columns = ["Distribution", "Step", "AUROC", "Paired gain", "The leg alone", "Rows routed"]
    return [Table("What each leg of Ampyx adds", columns, rows)] if rows else []


def footer(result: GauntletResult) -> list[str]:
    """Who scored what, and everything that a reader should not miss."""
    made_by: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    lines = [f"DEGRADED: {reason}" for reason in result.degraded]
    for name, one in result.distributions.items():
        for method, own in one.methods.items():
            suspect = f", {'STAND-IN ' if own.stand_in else ''}suspect {own.suspect}" if own.suspect else ""
            made_by[method][f"judge {own.judge or 'not recorded'}{suspect}"].append(name)
    for method, makers in made_by.items():
        parts = [f"{who} ({', '.join(names)})" if len(makers) > 1 else who for who, names in makers.items()]
        missing = [name for name, one in result.distributions.items() if method not in one.methods]
        lines.append(
            f"{method}: {'; '.join(parts)}." + (f" Not scored: {', '.join(missing)}." if missing else "")
        )
    return [*lines, *(f"FAILED: {name}: {reason}" for name, reason in result.failed.items()), *result.notes]


def markdown(table: Table) -> str:
    texts = [
        [f"{c.text} [{c.interval.replace(' to ', ', ')}]" if c.interval else c.text for c in row]
        for row in table.rows
    ]
    lines = [[" ".join(text.split()).replace("|", "\\|") for text in row] for row in (table.columns, *texts)]
    widths = [max(len(line[place]) for line in lines) for place in range(len(table.columns))]
    lines.insert(1, ["-" * width for width in widths])
    body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    return "\n\n".join(filter(None, [f"### {table.title}", body, table.note])) + "\n"


def degraded_in(results: Mapping[str, DistributionResult]) -> list[str]:
    return [
        f"{name}, {method}: {reason}"
        for name, one in results.items()
        for method, own in one.methods.items()
        for reason in own.degraded
    ]
