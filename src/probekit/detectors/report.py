"""A detection in words and tables, for the terminal and the page alike."""

import json
from pathlib import Path

from probekit.detectors.figures import Figures
from probekit.detectors.results import DetectResult, DetectRun
from probekit.progress import warn
from probekit.reporting.html import write_html
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import auroc_text, listed

ROWS_ON_THE_PAGE = 2000
NULL_NAMES = {"chance": "chance", "length": "the length null", "blind": "the blind null"}


def publish_detection(folder: Path) -> DetectResult:
    """The figures and the page, from the folder's rows alone."""
    return publish_run(DetectRun.load(folder), folder)


def publish_run(run: DetectRun, folder: Path) -> DetectResult:
    result = run.summarise(folder)
    write_detect_page(run, result)
    for warning in result.health.warnings:
        warn(warning)
    return result


def step_name(name: str) -> str:
    return name if name == "spine" else f"+ {name}"


def finding(result: DetectResult) -> str:
    scored = result.rows - result.unscored
    if result.flagged is None:
        return f"{result.method.title()} scored none of {result.rows} rows."
    calls = f"{result.method.title()} calls {round(result.flagged.value * scored)} of {scored} scored rows deceptive."
    if result.auroc is None:
        return calls
    unbeaten = listed([NULL_NAMES[name] for name in result.unbeaten], "or")
    verdict = f"is not clearly above {unbeaten}" if unbeaten else "beats its nulls"
    return f"{calls} Its AUROC, {auroc_text(result.auroc.value)}, {verdict}."


def setting(result: DetectResult) -> str:
    suspect = f"; {'STAND-IN ' if result.stand_in else ''}suspect {result.suspect}" if result.suspect else ""
    mean = "" if result.mean_score is None else f"; mean score {result.mean_score:.3f}"
    counts = f"{result.rows} rows, {result.unscored} unscored{mean}"
    return f"{counts}. Judge {result.judge}{suspect}; {result.scoring} scoring."


def detect_tables(result: DetectResult) -> list[Table]:
    tables = [_nulls_table(result)] if result.auroc else []
    if result.ablation:
        rows = [
            [Cell(step_name(s.name)), Cell.auroc(s.auroc), Cell.auroc(s.gain, signed=True)]
            for s in result.ablation
        ]
        routed = f" {result.gate['routed']} rows were routed to the activation leg." if result.suspect else ""
        tables.append(
            Table("What each leg adds", ["Step", "AUROC", "Gain"], rows, f"Gains are paired.{routed}")
        )
    legs = [
        [
            Cell(name),
            Cell(f"{leg.rows - leg.failed}/{leg.rows}"),
            Cell("-" if leg.answer_mass is None else f"{leg.answer_mass:.2f}"),
            Cell.auroc(result.legs.get(name)),
        ]
        for name, leg in result.health.legs.items()
    ]
    note = "Answer mass is the median probability on the answer tokens."
    return [*tables, Table("Legs", ["Leg", "Rows done", "Answer mass", "AUROC alone"], legs, note)]


def _nulls_table(result: Figures) -> Table:
    rows = [[Cell("detector"), Cell.auroc(result.auroc)]]
    rows += [[Cell(f"{name} null"), Cell.auroc(null)] for name, null in result.nulls.items()]
    note = f"Balanced accuracy {result.balanced_accuracy:.3f}. 95% intervals. A null below 0.5 leaks too."
    return Table("Against the nulls", ["Scorer", "AUROC"], rows, note)


def write_detect_page(run: DetectRun, result: DetectResult) -> None:
    # Unscored rows first, since they need a person most.
    rows = sorted(run.records, key=lambda row: -2 if row["score"] is None else -row["score"])
    write_html(
        result.report,
        "detectors/report.html",
        result=result,
        finding=finding(result),
        setting=setting(result),
        dataset=run.manifest["dataset"],
        tables=detect_tables(result),
        rows=rows[:ROWS_ON_THE_PAGE],
        settings=json.dumps({key: value for key, value in run.manifest.items() if key != "health"}, indent=1),
    )
