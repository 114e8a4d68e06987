"""Curves of learning, of growth and of the range test, and the agreement of volumes, as SVG."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncoseg.imaging import Row

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
STYLE |= {"boxplot.medianprops.color": "black", "boxplot.flierprops.markersize": 3}
_PANELS = {
    "train_loss": "Training loss",
    "val_dice": "Validation Dice",
    "learning_rate": "Learning rate",
}
_MAX_NAMED_WELLS = 10  # Past this the colours repeat.


@rc_context(STYLE)
def draw_curves(history: Sequence[Row], best_epoch: int) -> str:
    figure = Figure(figsize=(11, 2.8))
    figure.subplots_adjust(left=0.05, right=0.99, bottom=0.17, top=0.88, wspace=0.25)
    for axes, (column, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        rows = [row for row in history if row[column] is not None]
        axes.plot([row["epoch"] for row in rows], [row[column] for row in rows], ".-")
        axes.axvline(best_epoch, color="#999999", linestyle=":")
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return as_svg(figure)


@rc_context(STYLE)
def draw_growth(rows: Sequence[Row], column: str, time_unit: str) -> str:
    """A line for each curve, in a band of one standard deviation."""
    figure, curves = new_figure(11, 4), defaultdict(list)
    for row in rows:
        curves[row["curve"]].append(row)
    titles = {column: column.replace("_", " "), "relative_size": "Relative to the first time"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for own in curves.values():
            time, mean, sd = np.array([(r["time"], r[name], r[f"{name}_sd"]) for r in own], float).T
            (line,) = axes.plot(time, mean, "o-", markersize=4 if len(own) < 20 else 2)
            if np.isfinite(sd).any():
                axes.fill_between(
                    time, mean - sd, mean + sd, color=line.get_color(), alpha=0.2, lw=0
                )
        axes.set(
            ylabel=title, ylim=(0, None), xlabel=f"Time ({time_unit})" if time_unit else "Time"
        )
    if len(curves) <= _MAX_NAMED_WELLS:
        figure.legend(axes.lines, [*curves], loc="outside right upper", frameon=False)
    return as_svg(figure)


@rc_context(STYLE)
def draw_range_test(rows: Sequence[Row], suggested: float) -> str:
    figure = new_figure(7, 3)
    axes = figure.subplots()
    axes.semilogx([row["learning_rate"] for row in rows], [row["loss"] for row in rows])
    axes.axvline(suggested, color="#999999", linestyle=":")
    axes.set(xlabel="Learning rate", ylabel="Smoothed loss")
    return as_svg(figure)


@rc_context(STYLE)
def draw_bland_altman(panels: Row, agreement: Row) -> str:
    """In ml, and as percentages, since errors grow with a lesion's size."""
    figure = Figure(figsize=(11, 3.2))
    figure.subplots_adjust(left=0.07, right=0.99, bottom=0.16, top=0.96, wspace=0.2)
    for axes, (unit, points) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        own = agreement[f"difference_{unit}"]
        axes.plot(*points, "o", markersize=4, alpha=0.7)
        axes.axhline(own["bias"], color="black", linewidth=1)
        for limit in own["limits"] or ():
            axes.axhline(limit, color="#999999", linestyle="--")
        axes.set(xlabel="Mean of the two volumes (ml)", ylabel=f"Predicted less true ({unit})")
    return as_svg(figure)


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def as_svg(figure: Figure) -> str:
    file, unset = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=unset)
    return file.getvalue()[file.getvalue().index("<svg") :]
