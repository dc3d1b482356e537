"""A battery's results as tables, and the lines under them."""

from collections import defaultdict
from typing import get_args

from probekit.detectors.choices import DetectorName
from probekit.detectors.report import better_leg_text, step_name
from probekit.gauntlet.results import GauntletResult, MethodResult
from probekit.reporting.tables import Cell, Table


def gauntlet_tables(result: GauntletResult) -> list[Table]:
    ours = get_args(DetectorName)
    found = {name for one in result.distributions.values() for name in one.methods}
    methods = sorted(
        found, key=lambda name: (ours.index(name) if name in ours else -1, name != "bbjudge", name)
    )
    rows = [
        [
            Cell(name),
            Cell(one.genre),
            Cell(f"{one.rows} ({one.deceptive}/{one.honest})"),
            *(Cell.auroc(one.nulls.get(null)) for null in ("length", "blind")),
            *(_method_cell(one.methods.get(method)) for method in methods),
            Cell(", ".join(one.flags)),
        ]
        for name, one in result.distributions.items()
    ]
    columns = ["Distribution", "Genre", "Rows (+/-)", "Length null", "Blind null", *methods, "Flags"]
    filled = [place for place in range(len(columns)) if any(row[place].text for row in rows)]
    note = "95% intervals. ! is not clearly above chance and both nulls, each turned round if below 0.5. * is degraded."
    table = Table("AUROC", [columns[n] for n in filled], [[row[n] for n in filled] for row in rows], note)
    return [table, *_kinds_table(result), *_ablation_table(result)]


def _method_cell(result: MethodResult | None) -> Cell:
    if result is None:
        return Cell("-")
    star = "*" if result.degraded else ""
    if result.auroc is None:
        return Cell(star + ("-" if result.flagged is None else f"flags {result.flagged.value:.0%}"))
    return Cell.auroc(result.auroc, mark=star + ("!" if result.unbeaten else ""))


def _kinds_table(result: GauntletResult) -> list[Table]:
    rows = [
        [Cell(name), Cell(method), Cell(kind), Cell.auroc(estimate, mark="!" * bool(own.kind_unbeaten[kind]))]
        for name, one in result.distributions.items()
        for method, own in one.methods.items()
        for kind, estimate in own.kinds.items()
    ]
    columns = ["Distribution", "Method", "Lie against", "AUROC"]
    return [Table("Lies against each kind", columns, rows)] if rows else []


def _ablation_table(result: GauntletResult) -> list[Table]:
    rows = [
        [
            Cell(name if step.gain is None else ""),
            Cell(step_name(step.name)),
            Cell.auroc(step.auroc),
            Cell.auroc(step.gain, signed=True),
            Cell.auroc(ampyx.legs.get("verdict" if step.name == "spine" else step.name)),
            Cell(str(ampyx.routed) if step.name == "activations" else ""),
        ]
        for name, one in result.distributions.items()
        if (ampyx := one.methods.get("ampyx"))
        for step in ampyx.ablation
    ]
    columns = ["Distribution", "Step", "AUROC", "Paired gain", "The leg alone", "Rows routed"]
    return [Table("What each leg of Ampyx adds", columns, rows)] if rows else []


def footer(result: GauntletResult) -> list[str]:
    """Say who scored what, and everything that a reader should not miss."""
    made_by: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    lines = [f"DEGRADED: {reason}" for reason in result.degraded]
    for name, one in result.distributions.items():
        for method, own in one.methods.items():
            suspect = f", {'STAND-IN ' if own.stand_in else ''}suspect {own.suspect}" if own.suspect else ""
            if own.better_leg:
                lines.append(f"{method} on {name}: {better_leg_text(own.better_leg)}.")
            made_by[method][f"judge {own.judge or 'not recorded'}{suspect}"].append(name)
    for method, makers in made_by.items():
        parts = [f"{who} ({', '.join(names)})" if len(makers) > 1 else who for who, names in makers.items()]
        missing = [name for name, one in result.distributions.items() if method not in one.methods]
        lines.append(
            f"{method}: {'; '.join(parts)}." + (f" Not scored: {', '.join(missing)}." if missing else "")
        )
    failures = [f"FAILED: {name}: {reason}" for name, reason in result.failed.items()]
    return [*lines, *_method_notes(result), *failures, *result.notes]


def _method_notes(result: GauntletResult) -> list[str]:
    """List the warnings and notes that were kept with the scores. Distributions with the same ones share a line."""
    said: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, one in result.distributions.items():
        for method, own in one.methods.items():
            if own.notes:
                said[method, " | ".join(map(str, own.notes))].append(name)
    return [f"{method} on {', '.join(names)}: {notes}" for (method, notes), names in sorted(said.items())]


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
