"""Plots of estimates with their intervals, as SVG text."""

import io
import re
import warnings
from collections.abc import Mapping
from itertools import cycle

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probekit.reporting.results import Gains, TaskResult
from probekit.reporting.words import READOUT_NAMES, method_label
from probekit.stats.estimates import Estimate

# Okabe and Ito's palette, which stays distinct with the common kinds of colour blindness.
BLUE, ORANGE, RED, GREEN, PINK, GREY = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#999999"
_COLOURS = {"written": ORANGE, "forced": BLUE, "probe": RED, "shuffled": GREY}

Series = Mapping[str, Estimate]


def new_axes(height: float = 3.4) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.2, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return figure, axes


def legend_above(figure: Figure, columns: int) -> None:
    figure.legend(loc="outside upper center", ncols=columns, frameon=False, fontsize=9, columnspacing=1.2)


def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    # A fixed salt and no date: the same rows give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "probekit"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph ")  # It would print a name's control codes as they are.
        figure.savefig(
            text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None}
        )
    return re.sub(r"[\x00-\x08\x0b-\x1f]", "", text.getvalue())  # XML cannot hold them.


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


def gains_plot(result: Gains) -> str:
    """A row for each method, so that many fit."""
    methods = list(result.gains)
    series = {name: {m: result.gains[m][name] for m in methods} for name in result.gains[methods[0]]}
    colours = dict(zip(series, cycle([RED, BLUE, GREEN, ORANGE, PINK])))
    if result.separation:
        series["Separation"], colours["Separation"] = result.separation, "black"
    figure, axes = new_axes(height=1.1 + len(methods) * (0.14 + 0.1 * len(series)))
    for number, (name, by_method) in enumerate(series.items()):
        estimates = [by_method[method] for method in methods]
        rows = [row + 0.7 * ((number + 0.5) / len(series) - 0.5) for row in range(len(methods))]
        values = [100 * estimate.value for estimate in estimates]
        axes.errorbar(
            values, rows, xerr=_whiskers(estimates), fmt="o", ms=4.5, lw=1.2, color=colours[name], label=name
        )
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(methods)), list(map(method_label, methods)))
    axes.set(xlabel="Gain, points", ylim=(len(methods) - 0.5, -0.5))
    axes.grid(axis="x", color="#e6e6e6")
    legend_above(figure, 5)
    return to_svg(figure)


def _whiskers(estimates: list[Estimate]) -> list[list[float]]:
    return [[100 * (e.value - e.low) for e in estimates], [100 * (e.high - e.value) for e in estimates]]


def _grouped_bars(groups: list[str], series: Mapping[str, tuple[str, Series]]) -> tuple[Figure, Axes]:
    figure, axes = new_axes()
    width = 0.8 / len(series)
    for number, (label, (colour, by_group)) in enumerate(series.items()):
        estimates = [by_group[group] for group in groups]
        axes.bar(
            [position - 0.4 + width * (number + 0.5) for position in range(len(groups))],
            [100 * estimate.value for estimate in estimates],
            0.92 * width,
            yerr=_whiskers(estimates),
            color=colour,
            label=label,
            error_kw={"lw": 0.9, "ecolor": "#333333"},
        )
    axes.set_xticks(range(len(groups)), groups, rotation=30 if len(groups) > 6 else 0)
    axes.grid(axis="y", color="#e6e6e6")
    return figure, axes
