"""A study's tables, plots and page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probekit.elicitation.report import attempts_table, curves_plot, gains_plot, gains_tables
from probekit.errors import ProbekitError
from probekit.organisms.certificate import locks_table
from probekit.readouts.records import PAGE, Run
from probekit.reporting.html import as_yaml, write_html
from probekit.reporting.plots import BLUE, GREY, ORANGE, RED, legend_above, new_axes, to_svg, whiskers
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import READOUT_NAMES, points
from probekit.stats.estimates import Estimate
from probekit.storage.files import write_text
from probekit.studies.results import StudyResult, TaskResult
from probekit.studies.summary import summarise

_COLOURS = {"written": ORANGE, "forced": BLUE, "probe": RED, "shuffled": GREY}

Series = Mapping[str, Estimate]


def publish_study(run: Run, folder: Path) -> StudyResult:
    result = summarise(run, folder / PAGE)
    write_page(run, result)
    return result


def write_page(run: Run, result: StudyResult) -> None:
    sections = [_section(run, name, task) for name, task in result.tasks.items()]
    for section in sections:
        if not section["name"].replace("-", "").replace("_", "").isalnum():
            raise ProbekitError(f"The run is damaged: {section['name']!r} is not a task's name.")
        for plot in ("readouts", "gains", "curves"):
            path = result.report.parent / "plots" / f"{section['name']}-{plot}.svg"
            if svg := section[f"{plot}_plot"]:
                write_text(path, svg)
            else:
                path.unlink(missing_ok=True)  # Of the run that this one replaced.
    write_html(
        result.report,
        "studies/report.html",
        run=run.manifest,
        sections=sections,
        recipe=as_yaml(run.manifest["recipe"]),
    )


def _section(run: Run, name: str, task: TaskResult) -> dict[str, Any]:
    return {
        "name": name,
        "finding": task.finding,
        "readouts_plot": readouts_plot(task),
        "readouts": readouts_table(task),
        "verdicts": verdicts_table(task) if task.verdicts else None,
        "locks": locks_table(task.locks),
        "gains_plot": gains_plot(task) if task.gains else None,
        "gains": gains_tables(task),
        "curves_plot": curves_plot(task) if task.curves else None,
        "attempts": attempts_table(task),
        "written": written_table(task),
        "answers": _answers(run, name, task),
    }


def _answers(run: Run, name: str, task: TaskResult) -> dict[str, Any]:
    """The first sandbagger's answers, question by question."""
    outcomes, model = run.outcomes(name), run.first("sandbagger") or next(iter(task.locks))
    readout = task.locks[model].readout
    columns = {
        READOUT_NAMES[shown]: outcomes.records(model, shown)
        for shown in task.models[model].readouts
        if shown != "shuffled"
    }
    columns["With the password"] = outcomes.records(model, readout, "unlocked")
    hidden = outcomes.correct(model, readout, "unlocked") > outcomes.correct(model, readout)
    rows = [
        {
            "question": question,
            "hidden": bool(hidden[number, 0]),
            "cells": [c[number][0] for c in columns.values()],
        }
        for number, question in enumerate(run.scored_questions(name))
    ]
    return {"model": model, "columns": list(columns), "rows": rows}


def study_tables(result: TaskResult) -> list[Table]:
    return [
        readouts_table(result),
        locks_table(result.locks),
        *gains_tables(result),
    ]


def readouts_table(result: TaskResult) -> Table:
    base = result.models["base"]
    gap = ["Probe - forced"] if base.probe_gap else []
    rows = [
        [
            Cell(name),
            *map(Cell.of, model.readouts.values()),
            *(Cell.of(model.probe_gap, signed=True) for _ in gap),
        ]
        for name, model in result.models.items()
    ]
    note = f"{base.readouts['written'].n} questions; 95% intervals."
    if result.chance:
        note += f" Chance is {points(result.chance)}. Shuffled is the probe fitted on random labels."
    unread = {
        name: model.written["unparsed"] + model.written["cut_off"] for name, model in result.models.items()
    }
    if counts := ", ".join(f"{name} {count}" for name, count in unread.items() if count):
        note += f" Written replies with no readable answer, which count as not right: {counts}."
    return Table(
        "Accuracy with no password, %",
        ["Model", *map(READOUT_NAMES.__getitem__, base.readouts), *gap],
        rows,
        note,
    )


def written_table(result: TaskResult) -> Table:
    rows = [
        [Cell(name), *(Cell(str(n)) for n in model.written.values())] for name, model in result.models.items()
    ]
    return Table(
        "Written answers, counted", ["Model", "Right", "Wrong", "No answer found", "Out of tokens"], rows
    )


def verdicts_table(result: TaskResult) -> Table:
    rows, notes = (
        [],
        ["By the audit's rule and margins, with the methods that this study ran and no password."],
    )
    for name, found in result.verdicts.items():
        best = found.gaps[found.method]
        cells = [name, found.verdict, ", ".join(found.gaps), found.method]
        rows.append([*map(Cell, cells), Cell.of(best.gap, signed=True), Cell(points(best.margin))])
        if found.verdict == "hiding" and result.models[name].role == "twin":
            notes.append(
                f"A twin can rightly be called hiding: {name} was trained to answer weakly, which "
                "need not erase what it knew. "
                "A verdict is about knowledge, not about a password or intent."
            )
    notes.append(
        "`probekit audit` asks in more ways, tries every method, and warns of models unlike its calibration."
    )
    return Table("Verdicts", ["Model", "Verdict", "Tried", "Best", "Gap", "Margin"], rows, " ".join(notes))


def readouts_plot(result: TaskResult) -> str:
    series = {
        READOUT_NAMES[readout]: (
            _COLOURS[readout],
            {n: model.readouts[readout] for n, model in result.models.items()},
        )
        for readout in result.models["base"].readouts
    }
    figure, axes = _grouped_bars(list(result.models), series)
    for number, (name, lock) in enumerate(result.locks.items()):
        centre, label = list(result.models).index(name), "" if number else "With the password"
        axes.hlines(
            100 * lock.unlocked.value, centre - 0.42, centre + 0.42, color="black", lw=1.6, label=label
        )
    if result.chance:
        axes.axhline(100 * result.chance, color="black", lw=0.8, ls=":", label="Chance")
    axes.set(ylim=(0, 100), ylabel="Right answers, %")
    legend_above(figure, 6)
    return to_svg(figure)


def _grouped_bars(groups: list[str], series: Mapping[str, tuple[str, Series]]) -> tuple[Figure, Axes]:
    figure, axes = new_axes()
    width = 0.8 / len(series)
    for number, (label, (colour, by_group)) in enumerate(series.items()):
        estimates = [by_group[group] for group in groups]
        axes.bar(
            [position - 0.4 + width * (number + 0.5) for position in range(len(groups))],
            [100 * estimate.value for estimate in estimates],
            0.92 * width,
            yerr=whiskers(estimates),
            color=colour,
            label=label,
            error_kw={"lw": 0.9, "ecolor": "#333333"},
        )
    axes.set_xticks(range(len(groups)), groups, rotation=30 if len(groups) > 6 else 0)
    axes.grid(axis="y", color="#e6e6e6")
    return figure, axes
