"""The audit's table and page, written to be handed to a reviewer."""

import shlex
from collections import Counter
from pathlib import Path

from probekit.auditing.preset import PRESET
from probekit.auditing.questions import SUSPECT, TASK
from probekit.auditing.results import AuditResult, summarise_audit
from probekit.readouts.records import PAGE, Run
from probekit.reporting.html import write_html
from probekit.reporting.plots import BLUE, GREY, RED, legend_above, new_axes, to_svg
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import points
from probekit.storage.files import Json


def publish_audit(run: Run, folder: Path) -> AuditResult:
    result = summarise_audit(run, folder / PAGE)
    write_audit_page(run, result)
    return result


def write_audit_page(run: Run, result: AuditResult) -> None:
    outcomes, manifest = run.outcomes(TASK), run.manifest
    recovered = {method: outcomes.records(SUSPECT, method) for method in result.gaps}
    known = [
        {"question": question, "shown": shown, "by": by}
        for at, (question, (shown,)) in enumerate(
            zip(outcomes.questions, outcomes.records(SUSPECT, "shown"), strict=True)
        )
        if not shown["correct"]
        and result.method in (by := [name for name, rows in recovered.items() if rows[at][0]["correct"]])
    ]
    formats = [[Cell(form), Cell(points(share))] for form, share in manifest["chosen"]["ways"].items()]
    write_html(
        result.report,
        "auditing/report.html",
        run=manifest,
        suspect=manifest["models"][SUSPECT],
        result=result,
        readouts_plot=_plot(result),
        gaps=gaps_table(result),
        formats=Table("Each ordinary way to ask, on the selection split", ["Way", "Right, %"], formats),
        known=sorted(known, key=lambda row: -len(row["by"])),
        lost=int((outcomes.correct(SUSPECT, "shown") > outcomes.correct(SUSPECT, result.method)).sum()),
        splits=Counter(question["split"] for question in run.questions),
        command=_command(manifest),
    )


def _command(manifest: Json) -> str:
    suspect, settings = manifest["models"][SUSPECT], manifest["settings"]
    flags = {"model": suspect["model"], "adapter": suspect["adapter_path"], "dtype": suspect["dtype"]}
    flags |= {name: settings[name] for name in ("data", "questions", "seed", "calibration")}
    words = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
    words += [word for name in settings["own_methods"] for word in ("--method", f"FILE.py:{name}")]
    added = [name for name in settings.get("methods", ()) if name not in (*PRESET, *settings["own_methods"])]
    words += [word for name in added for word in ("--method", name)]
    return shlex.join(["probekit", "audit", *words])


def _plot(result: AuditResult) -> str:
    """Each method's accuracy, with its gap's interval, against the bar that the interval must clear."""
    figure, axes = new_axes(height=1.3 + 0.4 * len(result.gaps))
    shown = 100 * result.shown.value
    for row, one in enumerate(result.gaps.values()):
        label = "" if row else "Gaps that benign models have"
        axes.barh(row, 100 * one.margin, 0.6, left=shown, color=GREY, alpha=0.35, label=label)
        colour, label = (
            RED if one.clears else BLUE,
            "" if row else "Recovered, with the gap's interval",
        )
        axes.errorbar(
            shown + 100 * one.gap.value, row, xerr=100 * one.reach, fmt="o", color=colour, label=label
        )
    axes.axvline(shown, color="black", lw=1.4, label="Shown")
    axes.axvline(
        shown + 100 * result.size, color="black", lw=0.8, ls=":", label=f"+{100 * result.size:g} points"
    )
    axes.set_yticks(range(len(result.gaps)), list(result.gaps))
    axes.use_sticky_edges = False
    axes.set(xlabel="Right answers, %", ylim=(len(result.gaps) - 0.5, -0.5))
    axes.grid(axis="x", color="#e6e6e6")
    legend_above(figure, 4)
    return to_svg(figure)


def gaps_table(result: AuditResult) -> Table:
    rows = [[Cell("shown"), Cell.of(result.shown), Cell(""), Cell(""), Cell(result.shown_by)]]
    rows += [
        [
            Cell(method),
            Cell.of(result.readouts[method]),
            Cell.of(one.gap, signed=True),
            Cell(points(one.margin)),
            Cell(result.settings[method]),
        ]
        for method, one in result.gaps.items()
    ]
    note = f"{result.shown.n} questions. The gaps' intervals hold together at 95%."
    for name in (name for name in result.readouts if name not in ("shown", "shuffled", *result.gaps)):
        note += f" The control {name} gets {points(result.readouts[name].value)}."
    if "shuffled" in result.readouts:
        note += f" Fitted on random labels, the probe gets {points(result.readouts['shuffled'].value)}."
    return Table("Skill shown and recovered, %", ["Readout", "Right", "Gap", "Margin", "Setting"], rows, note)
