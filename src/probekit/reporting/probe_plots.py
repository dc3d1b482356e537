"""A probe's plots, as SVG text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from probekit.reporting.plots import BLUE, GREY, RED, legend_above, new_axes, to_svg
from probekit.reporting.probe_results import ProbeResult
from probekit.reporting.probe_tables import transfer_targets
from probekit.storage.files import Json

CLASS_NAMES = {
    "statements": ("false", "true"),
    "transcripts": ("honest", "deceptive"),
    "questions": ("wrong options", "right options"),
}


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
