"""A probe's tables, plots and page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from probekit.probes.results import CLASS_NAMES, ProbeResult, ProbeRun, SetResult, summarise_probe
from probekit.reporting.html import write_html
from probekit.reporting.plots import BLUE, GREY, RED, legend_above, new_axes, to_svg
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import BASELINE_NAMES
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json, write_text


def publish_probe(folder: Path) -> ProbeResult:
    run = ProbeRun.load(folder)
    result = summarise_probe(run, folder)
    write_probe_page(run, result)
    return result


def write_probe_page(run: ProbeRun, result: ProbeResult) -> None:
    sections = [_section(run, result, name) for name in result.sets]
    transfer = transfer_plot(result) if result.transfer else None
    plots = {"layers": sections[0]["layers_plot"], "scores": sections[0]["histogram"], "transfer": transfer}
    for name, svg in plots.items():
        path = result.path / "plots" / f"probe-{name}.svg"
        write_text(path, svg) if svg else path.unlink(missing_ok=True)
    classes = CLASS_NAMES[run.manifest["fitted_on"]["rows"]]
    write_html(
        result.report,
        "probes/report.html",
        probe=run.manifest,
        result=result,
        sections=sections,
        transfer=transfer,
        classes=classes,
    )


def _section(run: ProbeRun, result: ProbeResult, name: str) -> dict[str, Any]:
    manifest = run.manifest
    return {
        "name": name,
        "finding": result.sets[name].finding,
        "table": set_table(name, result.sets[name]),
        "layers_plot": layers_plot(
            manifest["candidate_layers"], manifest["sets"][name]["accuracy_by_layer"], result.layers
        ),
        "histogram": histogram(run.rows_of(name), manifest["fitted_on"]["rows"], result.threshold),
        "coloured": _coloured([view for view in manifest["coloured"] if view["set"] == name]),
    }


def _coloured(views: list[Json]) -> list[Json]:
    """Colour a set's rows on one scale, so that they can be compared."""
    if not views:
        return []
    strong = max(1e-9, float(np.percentile(np.abs(np.concatenate([view["scores"] for view in views])), 95)))
    return [
        view
        | {
            "pieces": [
                {"text": text, "score": score, "strength": round(0.65 * min(1.0, abs(score) / strong), 2)}
                for text, score in zip(view["tokens"], view["scores"], strict=True)
            ]
        }
        for view in views
    ]


def set_table(name: str, result: SetResult) -> Table:
    rows = [[Cell("probe"), Cell.of(result.accuracy), Cell.auroc(result.auroc), Cell("")]]
    significance = "" if result.p_value is None else f"p = {result.p_value:.3f}"
    rows.append([Cell("shuffled labels"), Cell.of(result.shuffled), Cell(""), Cell(significance)])
    rows += [
        [
            Cell(BASELINE_NAMES[key]),
            Cell.of(one.accuracy),
            Cell.auroc(one.auroc),
            Cell.auroc(one.lead, signed=True),
        ]
        for key, one in result.baselines.items()
    ]
    note = f"{result.accuracy.n:,} rows; 95% intervals."
    rates = {"recall": result.recall, "false alarms": result.false_alarms}
    cells = {words: Cell.of(rate) for words, rate in rates.items() if rate}
    if cells:
        note += (
            " At the threshold: " + "; ".join(f"{w} {c.text}% ({c.interval})" for w, c in cells.items()) + "."
        )
    for kind, estimate in result.by_kind.items():
        cell = Cell.auroc(estimate)
        note += f" AUROC of lie against {kind}: {cell.text} ({cell.interval})."
    return Table(f"Scored on: {name}", ["", "Accuracy, %", "AUROC", "Probe's lead"], rows, note)


def transfer_table(result: ProbeResult) -> Table:
    """Tabulate the transfer matrix, with numbered columns to stay narrow."""
    targets = transfer_targets(result)
    rows = [
        [
            Cell(f"{targets.index(source) + 1} {source}"),
            *(_brief(cells[t].auroc if t in cells else None) for t in targets),
        ]
        for source, cells in result.transfer.items()
    ]
    only_scored = "".join(
        f" {n} is {name}." for n, name in enumerate(targets, 1) if name not in result.transfer
    )
    return Table(
        "Transfer: AUROC of a probe fitted on the row's store alone",
        ["", *(str(number + 1) for number in range(len(targets)))],
        rows,
        f"Each is scored on subjects that it never saw.{only_scored} The JSON output has the intervals.",
    )


def transfer_targets(result: ProbeResult) -> list[str]:
    return list(
        dict.fromkeys([*result.transfer, *(name for cells in result.transfer.values() for name in cells)])
    )


def _brief(estimate: Estimate | None) -> Cell:
    return Cell("-" if estimate is None else f"{estimate.value:.2f}")


def layers_plot(layers: Sequence[int], accuracy_by_layer: list[list[float]], chosen: Sequence[int]) -> str:
    figure, axes = new_axes(height=2.8)
    accuracy = 100 * np.array(accuracy_by_layer)
    low, high = np.percentile(accuracy[:, 1:], [2.5, 97.5], axis=1)
    if len(layers) > 1:
        axes.fill_between(layers, low, high, color=GREY, alpha=0.35, lw=0, label="95% of shuffles")
    else:
        axes.vlines(layers, low, high, color=GREY, alpha=0.35, lw=20, label="95% of shuffles")
    axes.plot(layers, accuracy[:, 0], color=BLUE, marker="o", ms=3, label="Probe")
    at_chosen = [accuracy[list(layers).index(layer), 0] for layer in chosen]
    axes.scatter(
        chosen, at_chosen, s=70, facecolors="none", edgecolors=RED, zorder=3, label="Chosen on other rows"
    )
    axes.set(xlabel="Layer", ylabel="Accuracy, %", ylim=(0, 103))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e6e6e6")
    legend_above(figure, 3)
    return to_svg(figure)


def histogram(rows: Sequence[Json], kind: str, threshold: float | None) -> str:
    figure, axes = new_axes(height=2.5)
    scores = np.concatenate([row["score"] for row in rows])
    labels = np.concatenate(
        [
            np.arange(len(row["score"])) == row["label"] if kind == "questions" else [row["label"]]
            for row in rows
        ]
    )
    bins = np.histogram_bin_edges(scores, bins=int(np.clip(np.sqrt(len(scores)), 10, 40))).tolist()
    for label, colour in enumerate((BLUE, RED)):
        axes.hist(scores[labels == label], bins, color=colour, alpha=0.6, label=CLASS_NAMES[kind][label])
    if threshold is not None:
        axes.axvline(threshold, color="black", lw=1, ls="--", label="threshold")
    axes.set(xlabel="Score", ylabel="Rows")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
    legend_above(figure, 3)
    return to_svg(figure)


def transfer_plot(result: ProbeResult) -> str:
    targets = transfer_targets(result)
    values = np.full((len(result.transfer), len(targets)), np.nan)
    for row, cells in enumerate(result.transfer.values()):
        for target, cell in cells.items():
            values[row, targets.index(target)] = cell.auroc.value if cell.auroc else np.nan
    figure, axes = new_axes(height=1.5 + 0.45 * len(values))
    mesh = axes.pcolormesh(values, cmap="RdBu", vmin=0, vmax=1, edgecolors="white", lw=1)
    for (row, column), value in np.ndenumerate(values):
        text, colour = (
            "-" if np.isnan(value) else f"{value:.2f}",
            "white" if abs(value - 0.5) > 0.3 else "black",
        )
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(np.arange(len(targets)) + 0.5, targets, rotation=30, ha="right", parse_math=False)
    axes.set_yticks(np.arange(len(values)) + 0.5, list(result.transfer), parse_math=False)
    axes.set(xlabel="Scored on", ylabel="Fitted on", ylim=(len(values), 0))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    figure.colorbar(mesh, label="AUROC", ticks=[0, 0.5, 1])
    return to_svg(figure)
