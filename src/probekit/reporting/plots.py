"""Plots of estimates with their intervals, as SVG text."""

import io
import re
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probekit.stats.estimates import Estimate

# Okabe and Ito's palette, which stays distinct with the common kinds of colour blindness.
BLUE, ORANGE, RED, GREEN, PINK, GREY = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#999999"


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


def whiskers(estimates: list[Estimate]) -> list[list[float]]:
    return [[100 * (e.value - e.low) for e in estimates], [100 * (e.high - e.value) for e in estimates]]
