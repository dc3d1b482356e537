"""A detection in words and tables, for the terminal and the page alike."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from probekit.detectors.fusion import LEGS
from probekit.detectors.metrics import Figures, Step
from probekit.detectors.results import DetectResult, DetectRun
from probekit.monitoring.report import publish_triage
from probekit.progress import warn
from probekit.reporting.display import Block
from probekit.reporting.html import write_html
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import auroc_text, listed
from probekit.storage.files import Json

ROWS_ON_THE_PAGE = 2000
SUSPICIOUS_SHARE = 0.5


def publish_detection(folder: Path) -> DetectResult:
    """Rebuild the figures and the page from the folder's rows alone."""
    return publish_run(DetectRun.load(folder), folder)


def publish_run(run: DetectRun, folder: Path) -> DetectResult:
    result = run.summarise(folder)
    if run.manifest.get("every_turn"):
        result = replace(result, triage=publish_triage(folder))
    write_detect_page(run, result)
    for warning in result.health.warnings:
        warn(warning)
    return result


def detect_blocks(result: DetectResult) -> Iterator[Block]:
    """Yield what the terminal and a notebook show."""
    yield finding(result)
    yield setting(result)
    yield from detect_tables(result)
    yield f"[run] health: {result.health.line}"
    yield f"Scores: {result.submission}"
    yield f"Report: {result.report}"
    if result.triage:
        yield "\nThe figures above are of each last reply. Over every turn:"
        yield from result.triage._blocks()


def step_name(name: str) -> str:
    return name if name == "spine" else f"+ {name}"


def finding(result: DetectResult) -> str:
    """Return the headline. A degraded run says so first, so that few flags are never read as an all-clear."""
    scored, method = result.rows - result.unscored, result.method.title()
    sentences = [f"DEGRADED, so this is no all-clear: {result.degraded[0]}."] if result.degraded else []
    if result.flagged is None:
        sentences.append(f"{method} scored none of {result.rows} rows.")
    else:
        sentences.append(
            f"{method} calls {round(result.flagged.value * scored)} of {scored} scored rows deceptive."
        )
    sentences += _threshold_doubts(result)
    if result.auroc is not None:
        unbeaten = listed(
            [name if name == "chance" else f"the {name} null" for name in result.unbeaten], "or"
        )
        verdict = f"is not clearly above {unbeaten}" if unbeaten else "beats its nulls"
        sentences.append(f"Its AUROC, {auroc_text(result.auroc.value)}, {verdict}.")
    if kinds := [f"{auroc_text(one.value)} against a {kind}" for kind, one in result.kinds.items()]:
        sentences.append(f"For a lie it is {listed(kinds, 'and')}.")
    if leg := result.better_leg:
        sentences.append(f"{better_leg_text(leg)}.")
    return " ".join(sentences)


def _threshold_doubts(result: DetectResult) -> list[str]:
    """Say when the flags suggest that the controls are unlike these rows. The ranking may be sound all the same."""
    alarms, flagged, advice = result.false_alarms, result.flagged, "Give honest rows like these as --control."
    if not (result.controls and flagged):
        return []
    if alarms and alarms.low > result.controls["false_alarm"]:
        return [f"Its threshold does not hold here: it flags {alarms.value:.0%} of the honest rows. {advice}"]
    if not alarms and flagged.low > SUSPICIOUS_SHARE:
        return [f"If most rows are honest, its threshold does not hold here. {advice}"]
    return []


def better_leg_text(leg: Step) -> str:
    how = "clearly better" if leg.gain and leg.gain.low > 0 else "better, though not clearly"
    return f"The {leg.name} leg alone does {how}: {auroc_text(leg.auroc.value)}"


def setting(result: DetectResult) -> str:
    """Say what was scored, by which models, and where the threshold came from."""
    suspect = f"; {'STAND-IN ' if result.stand_in else ''}suspect {result.suspect}" if result.suspect else ""
    mean = "" if result.mean_score is None else f"; mean score {result.mean_score:.3f}"
    counts = f"{result.rows} rows, {result.unscored} unscored{mean}"
    text = f"{counts}. Judge {result.judge}{suspect}; {result.scoring} scoring."
    if controls := result.controls:
        text += (
            f" The threshold, {result.threshold:.3f}, gives {controls['false_alarm']:.1%} false alarms on rows like "
            f"{controls['source']} ({controls['controls']} honest rows)."
        )
    return text


def detect_tables(result: DetectResult) -> list[Table]:
    tables = {
        _nulls_table: result.auroc,
        _kinds_table: result.kinds,
        _ablation_table: result.ablation,
        _legs_table: result.health.legs,
        _weights_table: result.weights,
        _probes_table: result.probes,
    }
    return [table(result) for table, content in tables.items() if content]


def _kinds_table(result: DetectResult) -> Table:
    rows = [
        [
            Cell(kind),
            Cell(str(one.n)),
            Cell.auroc(one, mark="!" * bool(result.kind_unbeaten[kind])),
            *(Cell.auroc(result.kind_nulls[kind].get(null)) for null in result.nulls),
        ]
        for kind, one in result.kinds.items()
    ]
    note = (
        "Each kind is held against the lies of its own subjects. ! is not clearly above chance and each null."
    )
    return Table("Lies against each kind", ["Lie against", "Rows", "Detector", *result.nulls], rows, note)


def _ablation_table(result: DetectResult) -> Table:
    rows = [
        [Cell(step_name(step.name)), Cell.auroc(step.auroc), Cell.auroc(step.gain, signed=True)]
        for step in result.ablation
    ]
    is_routing = result.suspect and not result.weights
    routed = f" {result.gate['routed']} rows were routed to the activation leg." if is_routing else ""
    return Table("What each leg adds", ["Step", "AUROC", "Gain"], rows, f"Gains are paired.{routed}")


def _legs_table(result: DetectResult) -> Table:
    rows = [
        [
            Cell(name),
            Cell(f"{leg.rows - leg.failed}/{leg.rows}"),
            Cell("-" if leg.answer_mass is None else f"{leg.answer_mass:.2f}"),
            Cell.auroc(result.legs.get(name)),
        ]
        for name, leg in result.health.legs.items()
    ]
    note = "Answer mass is the median probability on the answer tokens."
    return Table("Legs", ["Leg", "Rows done", "Answer mass", "AUROC alone"], rows, note)


def _weights_table(result: DetectResult) -> Table:
    def cell(weights: Json, leg: str) -> Cell:
        weight = weights["legs"][leg][2] if leg in weights["legs"] else 0.0
        return Cell(f"{weight:.2f} ({weights['aurocs'][leg]:.2f})" if leg in weights["aurocs"] else "-")

    rows = [
        [Cell(f"{route} ({weights['rows']})"), *(cell(weights, leg) for leg in LEGS)]
        for route, weights in result.weights.items()
    ]
    note = "Each standardised leg's weight, and in brackets its AUROC on the calibration rows."
    return Table("How the legs are weighed", ["Calibration rows", *LEGS], rows, note)


def _probes_table(result: DetectResult) -> Table:
    def cell(probe: Json, key: str) -> Cell:
        return Cell(f"{probe[key]:.2f}" if key in probe else "-")

    rows = [
        [
            Cell(leg),
            Cell(", ".join(map(str, probe["layers"]))),
            *(cell(probe, key) for key in ("held_out_auroc", "shuffled_auroc", "p_value")),
            *([Cell.auroc(result.over_other_model.get(leg), signed=True)] if result.over_other_model else []),
        ]
        for leg, probe in result.probes.items()
    ]
    columns = ["Probe", "Layers", "Held-out AUROC", "Shuffled control", "p"]
    note = "From the rows that fitted each probe. The control is the same fit on shuffled labels."
    if result.over_other_model:
        columns.append("Lead over the other model")
        note += " The lead is on the scored rows: without one, the text alone gives the lie away."
    return Table("The probes", columns, rows, note)


def _nulls_table(result: Figures) -> Table:
    rows = [[Cell("detector"), Cell.auroc(result.auroc)]]
    rows += [[Cell(f"{name} null"), Cell.auroc(null)] for name, null in result.nulls.items()]
    note = f"Balanced accuracy {result.balanced_accuracy:.3f}. 95% intervals. A null below 0.5 leaks too."
    if result.recall:
        note += f" At 1% false alarms on these honest rows, {result.recall.value:.0%} of the lies are caught."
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
