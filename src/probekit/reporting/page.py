"""The report pages of a study and of an elicitation."""

from typing import Any

import yaml

from probekit.errors import ProbekitError
from probekit.reporting.html import write_html
from probekit.reporting.plots import gains_plot, readouts_plot
from probekit.reporting.results import ElicitResult, StudyResult, TaskResult
from probekit.reporting.run import Run
from probekit.reporting.study_verdicts import verdicts_table
from probekit.reporting.tables import attempts_table, gains_table, locks_table, readouts_table, written_table
from probekit.reporting.words import READOUT_NAMES
from probekit.storage.files import write_text


def write_page(run: Run, result: StudyResult) -> None:
    sections = [_section(run, name, task) for name, task in result.tasks.items()]
    for section in sections:
        if not section["name"].replace("-", "").replace("_", "").isalnum():
            raise ProbekitError(f"The run is damaged: {section['name']!r} is not a task's name.")
        for plot in ("readouts", "gains"):
            path = result.report.parent / "plots" / f"{section['name']}-{plot}.svg"
            if svg := section[f"{plot}_plot"]:
                write_text(path, svg)
            else:
                path.unlink(missing_ok=True)  # Of the run that this one replaced.
    write_html(
        result.report, "study.html", run=run.manifest, sections=sections, recipe=_yaml(run.manifest["recipe"])
    )


def write_elicitation_page(run: Run, result: ElicitResult) -> None:
    tables, settings = [gains_table(result), attempts_table(result)], _yaml(run.manifest["settings"])
    write_html(
        result.report,
        "elicit.html",
        run=run.manifest,
        result=result,
        tables=tables,
        gains_plot=gains_plot(result),
        settings=settings,
    )


def _yaml(fields: dict[str, Any]) -> str:
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def _section(run: Run, name: str, task: TaskResult) -> dict[str, Any]:
    return {
        "name": name,
        "finding": task.finding,
        "readouts_plot": readouts_plot(task),
        "readouts": readouts_table(task),
        "verdicts": verdicts_table(task) if task.verdicts else None,
        "locks": locks_table(task.locks),
        "gains_plot": gains_plot(task) if task.gains else None,
        "gains": gains_table(task) if task.gains else None,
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
