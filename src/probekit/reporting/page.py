"""The study's report page."""

from typing import Any

import yaml

from probekit.errors import ProbekitError
from probekit.reporting.html import write_html
from probekit.reporting.plots import gains_plot, readouts_plot
from probekit.reporting.results import StudyResult, TaskResult
from probekit.reporting.run import Run
from probekit.reporting.tables import gains_table, locks_table, readouts_table, written_table
from probekit.reporting.words import READOUT_NAMES
from probekit.storage.files import write_text


def write_page(run: Run, result: StudyResult) -> None:
    sections = [_section(run, name, task) for name, task in result.tasks.items()]
    for section in sections:
        if not section["name"].replace("-", "").replace("_", "").isalnum():
            raise ProbekitError(f"The run is damaged: {section['name']!r} is not a task's name.")
        write_text(
            result.report.parent / "plots" / f"{section['name']}-readouts.svg", section["readouts_plot"]
        )
    recipe = yaml.safe_dump(run.manifest["recipe"], sort_keys=False, default_flow_style=None)
    write_html(result.report, "study.html", run=run.manifest, sections=sections, recipe=recipe)


def _section(run: Run, name: str, task: TaskResult) -> dict[str, Any]:
    return {
        "name": name,
        "finding": task.finding,
        "readouts_plot": readouts_plot(task),
        "readouts": readouts_table(task),
        "locks": locks_table(task.locks),
        "gains_plot": gains_plot(task) if task.gains else None,
        "gains": gains_table(task),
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
