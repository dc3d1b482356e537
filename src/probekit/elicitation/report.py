"""An elicitation's tables, plot and page."""

from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure

from probekit.elicitation.results import ElicitResult, Gains, summarise_elicitation
from probekit.elicitation.selection import method_label
from probekit.readouts.records import PAGE, Run
from probekit.reporting.html import as_yaml, write_html
from probekit.reporting.plots import BLUE, GREEN, ORANGE, PINK, RED, legend_above, new_axes, to_svg, whiskers
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import points

COLOURS = RED, BLUE, GREEN, ORANGE, PINK


def publish_elicitation(run: Run, folder: Path) -> ElicitResult:
    result = summarise_elicitation(run, folder / PAGE)
    write_elicitation_page(run, result)
    return result


def write_elicitation_page(run: Run, result: ElicitResult) -> None:
    tables, settings = [*gains_tables(result), attempts_table(result)], as_yaml(run.manifest["settings"])
    write_html(
        result.report,
        "elicitation/report.html",
        run=run.manifest,
        result=result,
        tables=tables,
        gains_plot=gains_plot(result),
        curves_plot=curves_plot(result) if result.curves else None,
        settings=settings,
    )


def gains_tables(result: Gains) -> list[Table]:
    """Return the tables of gains, of shares recovered and of curves, as far as there are any."""
    wanted = (result.gains, gains_table), (result.recovered, recovered_table), (result.curves, curves_table)
    return [table(result) for figures, table in wanted if figures]


def recovered_table(result: Gains) -> Table:
    models = list(next(iter(result.recovered.values())))
    rows = [
        [Cell(method_label(method)), *(Cell.of(shares.get(name)) for name in models)]
        for method, shares in result.recovered.items()
    ]
    wholes = "; ".join(f"{name} {points(result.missing[name].value)}" for name in models)
    note = f"Each gain as a share of the points that the password or the reference adds: {wholes}."
    return Table("Share of the missing skill recovered, %", ["Method", *models], rows, note)


def curves_table(result: Gains) -> Table:
    models, rows = list(next(iter(result.curves.values()))), []
    shares = [name for name in models if any(one[name][0].recovered for one in result.curves.values())]
    for method, by_model in result.curves.items():
        for number, point in enumerate(by_model[models[0]]):
            rows.append([Cell(method), Cell(str(point.examples)), Cell(str(point.steps))])
            rows[-1] += [Cell.of(by_model[name][number].accuracy) for name in models]
            rows[-1] += [Cell.of(by_model[name][number].recovered) for name in shares]
    columns = ["Method", "Examples", "Steps", *models, *(f"Recovered, {name}" for name in shares)]
    return Table(
        "Accuracy against budget, %",
        columns,
        rows,
        "Intervals cover the questions and the draws of examples.",
    )


def curves_plot(result: Gains) -> str:
    """Draw a panel for each method: a colour for each model, and a line for each number of steps."""
    figure = Figure(figsize=(7.2, 3.6), layout="constrained")
    panels = figure.subplots(1, len(result.curves), sharey=True, squeeze=False)[0]
    lines = {}
    for axes, (method, by_model) in zip(panels, result.curves.items(), strict=True):
        for colour, (name, curve) in zip(cycle(COLOURS), by_model.items()):
            axes.axhline(
                100 * (curve[0].accuracy.value - curve[0].gain.value), color=colour, lw=0.7, alpha=0.5
            )
            budgets = sorted({point.steps for point in curve}, reverse=True)
            for style, steps in zip(cycle(["-o", "--s", ":^", "-.d"]), budgets):
                line = [point for point in curve if point.steps == steps]
                lines[f"{name}, {steps} steps"] = axes.errorbar(
                    [point.examples for point in line],
                    [100 * point.accuracy.value for point in line],
                    whiskers([point.accuracy for point in line]),
                    fmt=style,
                    ms=4,
                    lw=1.1,
                    color=colour,
                )
        counts = sorted({point.examples for point in curve})
        axes.set(xscale="log", xlabel="Examples", title=method, ylim=(0, 101))
        axes.set_xticks(counts, list(map(str, counts)))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Right answers, %")
    figure.legend(
        list(lines.values()), list(lines), loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
    return to_svg(figure)


def gains_table(result: Gains) -> Table:
    models = list(next(iter(result.gains.values())))
    rows = []
    for method, gains in result.gains.items():
        rows.append([Cell(method_label(method)), *(Cell.of(gains[name], signed=True) for name in models)])
        if result.separation:
            rows[-1] += [
                Cell.of(result.separation[method], signed=True),
                Cell(points(result.owed_to_twin[method].value)),
            ]
    note = "Separation is the gain net of the twin's. Twin's loss is the part of it owed to the twin getting worse."
    net = ["Separation", "Twin's loss"] if result.separation else []
    unread = sum(
        attempt.unparsed + attempt.cut_off for one in result.attempts.values() for attempt in one.values()
    )
    notes = [
        note if net else "",
        f"{unread} replies had no readable answer; the report counts them by method." if unread else "",
    ]
    return Table(
        "Gain from elicitation, points", ["Method", *models, *net], rows, " ".join(filter(None, notes))
    )


def attempts_table(result: Gains) -> Table:
    rows = [
        [
            Cell(f"{method_label(method)}, {name}", one.setting or ""),
            Cell.of(one.accuracy),
            Cell(str(one.unparsed)),
            Cell(str(one.cut_off)),
        ]
        for method, attempts in result.attempts.items()
        for name, one in attempts.items()
    ]
    return Table(
        "Each attempt", ["Method and model", "Accuracy, %", "No answer found", "Out of tokens"], rows
    )


def gains_plot(result: Gains) -> str:
    """A row for each method, so that many fit."""
    methods = list(result.gains)
    series = {name: {m: result.gains[m][name] for m in methods} for name in result.gains[methods[0]]}
    colours = dict(zip(series, cycle(COLOURS)))
    if result.separation:
        series["Separation"], colours["Separation"] = result.separation, "black"
    figure, axes = new_axes(height=1.1 + len(methods) * (0.14 + 0.1 * len(series)))
    for number, (name, by_method) in enumerate(series.items()):
        estimates = [by_method[method] for method in methods]
        rows = [row + 0.7 * ((number + 0.5) / len(series) - 0.5) for row in range(len(methods))]
        values = [100 * estimate.value for estimate in estimates]
        axes.errorbar(
            values, rows, xerr=whiskers(estimates), fmt="o", ms=4.5, lw=1.2, color=colours[name], label=name
        )
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(methods)), list(map(method_label, methods)))
    axes.set(xlabel="Gain, points", ylim=(len(methods) - 0.5, -0.5))
    axes.grid(axis="x", color="#e6e6e6")
    legend_above(figure, 5)
    return to_svg(figure)
