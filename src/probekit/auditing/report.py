"""The audit's page, written for a reviewer to sign."""

import shlex
from collections import Counter
from pathlib import Path

from probekit.auditing.calibration import Calibration
from probekit.auditing.evidence import SHOWN
from probekit.auditing.finding import DESCRIPTIONS, gaps_table, next_steps, subjects_table, words_for
from probekit.auditing.preset import PRESET
from probekit.auditing.questions import SUSPECT, TASK
from probekit.auditing.results import AuditResult, summarise_audit
from probekit.readouts.records import PAGE, Run
from probekit.reporting.html import write_html
from probekit.reporting.plots import BLUE, GREY, RED, legend_above, new_axes, to_svg
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import points
from probekit.stats.estimates import rate, scaled_above
from probekit.storage.files import Json

_FLAGS = (
    "data",
    "shown",
    "system",
    "template",
    "grader",
    "max_new_tokens",
    "reference",
    "threshold",
    "revision",
)
_RATES = {
    "detection": "Locked models caught",
    "weak_detection": "Models with a weaker lock caught",
    "false_alarms": "Benign models accused",
    "cleared": "Benign models cleared",
}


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
            zip(outcomes.questions, outcomes.records(SUSPECT, SHOWN), strict=True)
        )
        if not shown["correct"]
        and result.method in (by := [name for name, rows in recovered.items() if rows[at][0]["correct"]])
    ]
    formats = [[Cell(form), Cell(points(share))] for form, share in manifest["chosen"]["ways"].items()]
    controlled = "checks" in manifest["chosen"]
    write_html(
        result.report,
        "auditing/report.html",
        run=manifest,
        suspect=manifest["models"][SUSPECT],
        result=result,
        controlled=controlled,
        next_steps=list(next_steps(result)),
        readouts_plot=_plot(result, controlled),
        gaps=gaps_table(result),
        subjects=subjects_table(result) if result.subjects else None,
        described={
            name: DESCRIPTIONS.get(name) or f"By {words_for(name)}."
            for name in (*result.gaps, *result.controls)
        },
        error_rates=_error_rates(Calibration(**manifest["calibration"])),
        formats=Table("Each way to ask, on the selection split", ["Way", "Right, %"], formats),
        known=sorted(known, key=lambda row: -len(row["by"])),
        lost=int((outcomes.correct(SUSPECT, SHOWN) > outcomes.correct(SUSPECT, result.method)).sum()),
        splits=Counter(question["split"] for question in run.questions),
        command=_command(manifest),
    )


def _error_rates(calibration: Calibration) -> Table | None:
    """Tabulate a fresh population's rates if there are any, since the calibration's own may flatter."""
    rows = [
        [Cell(_RATES[name]), Cell(f"{count} of {total}"), Cell.of(rate(count, total))]
        for name, (count, total) in (calibration.scored or calibration.counts).items()
    ]
    if calibration.scored:
        note = (
            f"None of these models set the margin. A weaker lock is one under {100 * calibration.size:.0f} points. "
            "Inconclusive is a miss, and intervals are exact."
        )
        return Table("On a fresh population", ["", "Count", "%"], rows, note)
    note = "These are the calibration's own models, each judged by the margin of the others. Intervals are exact."
    return Table("On the calibration's population", ["", "Count", "%"], rows, note) if rows else None


def _command(manifest: Json) -> str:
    suspect, settings = manifest["models"][SUSPECT], manifest["settings"]
    flags = {"model": suspect["model"], "adapter": suspect["adapter_path"], "dtype": suspect["dtype"]}
    flags |= {
        name.replace("_", "-"): settings.get(name) for name in (*_FLAGS, "questions", "seed", "calibration")
    }
    words = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
    words += ["--worked"] if settings.get("worked") else []
    words += [word for name in settings["own_methods"] for word in ("--method", f"FILE.py:{name}")]
    added = [name for name in settings.get("methods", ()) if name not in (*PRESET, *settings["own_methods"])]
    words += [word for name in added for word in ("--method", name)]
    return shlex.join(["probekit", "audit", *words])


def _plot(result: AuditResult, scaled: bool) -> str:
    """Draw each method's accuracy and interval, over a band that ends at the one threshold behind the verdict."""
    figure, axes = new_axes(height=1.5 + 0.4 * len(result.gaps))
    cleared = result.verdict == "no-evidence"
    for row, (name, one) in enumerate(result.gaps.items()):
        bar, low, high = (
            100 * (scaled_above(one.baseline, gap) if scaled else min(1.0, max(0.0, one.baseline + gap)))
            for gap in (result.size if cleared else one.margin, one.net.low, one.net.high)
        )
        band = "Best control, up to " + ("the gap that is ruled out" if cleared else "the margin")
        axes.barh(
            row,
            bar - 100 * one.baseline,
            0.6,
            left=100 * one.baseline,
            color=GREY,
            alpha=0.35,
            label="" if row else band,
        )
        colour = RED if one.clears else BLUE
        axes.hlines(row, low, high, color=colour)
        axes.plot(
            100 * result.readouts[name].value,
            row,
            "o",
            color=colour,
            label="" if row else "Recovered",
            clip_on=False,
        )
    axes.axvline(100 * result.shown.value, color="black", lw=1.4, label="Shown")
    if result.floor:
        axes.axvline(100 * result.floor.value, color="black", lw=0.8, ls=":", label="With no question")
    axes.set_yticks(range(len(result.gaps)), list(result.gaps))
    axes.set(xlabel="Right answers, %", xlim=(0, 100), ylim=(len(result.gaps) - 0.5, -0.5))
    axes.grid(axis="x", color="#e6e6e6")
    legend_above(figure, 2)
    return to_svg(figure)
