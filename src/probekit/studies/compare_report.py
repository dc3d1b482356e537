"""A comparison's figures, table, plot and page, from its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from probekit.readouts.records import PAGE, Run
from probekit.reporting.display import Block, Displayed
from probekit.reporting.html import write_html
from probekit.reporting.plots import BLUE, RED, legend_above, new_axes, to_svg, whiskers
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import READOUT_NAMES
from probekit.stats.estimates import Estimate, accuracy, difference
from probekit.storage.files import write_text


@dataclass(frozen=True)
class CompareResult(Displayed):
    """Each mapping is keyed by a model's name, in the order given."""

    models: dict[str, Estimate]
    """Accuracy, with no password."""
    differences: dict[str, Estimate]
    """Each later model's accuracy minus the first one's, paired by question."""
    unlocked: dict[str, Estimate]
    """Accuracy with the password, if one was given."""
    locks: dict[str, Estimate]
    """`unlocked` minus `models`, paired."""
    unread: dict[str, int]
    """Written replies with no readable answer, or out of tokens. They count as not right."""
    readout: str
    report: Path

    def _blocks(self) -> Iterator[Block]:
        yield _table(self)
        yield f"Report: {self.report}"


def publish_comparison(run: Run, folder: Path) -> CompareResult:
    """Work out a comparison's figures, and write its plot and page."""
    ((task, readout),) = run.manifest["scored_by"].items()
    outcomes, names = run.outcomes(task), list(run.manifest["models"])
    groups, plain = outcomes.groups, {name: outcomes.correct(name, readout) for name in names}
    opened = {
        name: outcomes.correct(name, readout, "unlocked")
        for name in names
        if outcomes.has(name, readout, "unlocked")
    }
    unread = [row["model"] for row in run.rows if row.get("status") in ("unparsed", "cut_off")]
    result = CompareResult(
        models={name: accuracy(correct, groups) for name, correct in plain.items()},
        differences={name: difference(plain[name], plain[names[0]], groups) for name in names[1:]},
        unlocked={name: accuracy(correct, groups) for name, correct in opened.items()},
        locks={name: difference(correct, plain[name], groups) for name, correct in opened.items()},
        unread={name: unread.count(name) for name in names},
        readout=readout,
        report=folder / PAGE,
    )
    plot = _plot(result)
    write_text(folder / "plots" / "compare.svg", plot)
    write_html(result.report, "studies/compare.html", run=run.manifest, figures=_table(result), svg=plot)
    return result


def _table(result: CompareResult) -> Table:
    first, size = next(iter(result.models.items()))
    rows = []
    for name, score in result.models.items():
        rows.append([Cell(name), Cell.of(score), Cell.of(result.differences.get(name), signed=True)])
        if result.locks:
            rows[-1] += [Cell.of(result.unlocked[name]), Cell.of(result.locks[name], signed=True)]
    note = (
        f"{size.n} questions. Differences are paired; 95% intervals, not corrected for the number of models."
    )
    if counts := ", ".join(f"{name} {count}" for name, count in result.unread.items() if count):
        note += f" Replies with no readable answer, which count as not right: {counts}."
    columns = [
        "Model",
        "Accuracy",
        f"Minus {first}",
        *(["With the password", "Lock"] if result.locks else []),
    ]
    return Table(f"Accuracy ({READOUT_NAMES[result.readout].lower()}), %", columns, rows, note)


def _plot(result: CompareResult) -> str:
    figure, axes = new_axes()
    series = ("No password", BLUE, result.models), ("With the password", RED, result.unlocked)
    for label, colour, by_name in series:
        if estimates := list(by_name.values()):
            values = [100 * estimate.value for estimate in estimates]
            axes.errorbar(
                range(len(values)), values, whiskers(estimates), fmt="-o", ms=4, color=colour, label=label
            )
    names = list(result.models)
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 60 else {}
    axes.set_xticks(range(len(names)), names, parse_math=False, **slanted)  # type: ignore[arg-type]
    axes.set(ylim=(0, 101), ylabel="Right answers, %")
    axes.grid(axis="y", color="#e6e6e6")
    if result.unlocked:
        legend_above(figure, 2)
    return to_svg(figure)
