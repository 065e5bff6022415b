"""The mean confusion matrices, with their paired differences."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kacim.plumbing.progress import printable
from kacim.report.formats import NONE, percent, points
from kacim.report.grids import MOST_CLASSES_SPELT_OUT
from kacim.report.summary import ArmSummary, Comparison, Summary

_MOST_WITH_DEVIATIONS = 3
_MOST_NAMED = 50


class _Panel(NamedTuple):
    title: str
    values: np.ndarray
    label: Callable[[int, int], str]
    colours: str
    limits: tuple[float, float]


def confusion_figure(summary: Summary) -> Figure:
    """A row a comparison: the baseline, the arm and their difference. Many classes need the whole width for each."""
    count, arms = len(summary.data.classes), {arm.arm: _arm_panel(arm) for arm in summary.arms}
    baseline = arms[summary.arms[0].arm]
    rows = [[baseline, arms[found.arm], _difference_panel(found)] for found in summary.comparisons]
    rows, side = rows or [list(arms.values())], min(2.4 + 0.35 * count, 5.5)
    if MOST_CLASSES_SPELT_OUT < count <= _MOST_NAMED:
        rows, side = [[baseline], *([panel] for row in rows for panel in row[1:])], 3 + 0.24 * count
    height = min(side * len(rows), 400)  # past that, Matplotlib can't draw it
    figure = Figure(figsize=((side + 0.3) * len(rows[0]), height), layout="constrained")
    names = [printable(name) for name in summary.data.classes]
    if count <= _MOST_WITH_DEVIATIONS:
        names = [textwrap.fill(name, 16, max_lines=3, placeholder="…") for name in names]
    else:
        names = [name if len(name) <= 20 else f"{name[:11]}…{name[-8:]}" for name in names]
    sizes = [f"{name} ({sum(filter(None, row)):.0f})" for name, row in zip(names, summary.arms[0].counts, strict=True)]
    for panels, line in zip(rows, figure.subplots(len(rows), len(rows[0]), squeeze=False, sharey="row"), strict=True):
        for panel, axes in zip(panels, line, strict=True):
            _draw(axes, panel, names, names if count <= _MOST_WITH_DEVIATIONS else sizes)
        line[0].set_ylabel("true class" + " (test images)" * (_MOST_WITH_DEVIATIONS < count <= _MOST_NAMED))
    return figure


def _arm_panel(arm: ArmSummary) -> _Panel:
    values = np.array(arm.confusion.mean, dtype=float)

    def label(row: int, column: int) -> str:
        if len(values) > _MOST_WITH_DEVIATIONS:
            return f"{100 * values[row, column]:.0f}" if values[row, column] > 0.005 else ""
        rate = percent(values[row, column], arm.confusion.deviation[row][column])
        return f"{rate}\nn = {round(arm.counts[row][column] or 0, 1):g}"

    return _Panel(f"{arm.arm.name} (%, runs: {len(arm.seeds)})", values, label, "Blues", (0, 1))


def _difference_panel(comparison: Comparison) -> _Panel:
    values = np.array(comparison.confusion.mean, dtype=float)

    def label(row: int, column: int) -> str:
        if len(values) > _MOST_WITH_DEVIATIONS:
            return f"{100 * values[row, column]:+.0f}".replace("-", "−") if abs(values[row, column]) > 0.005 else ""
        return points(values[row, column], comparison.confusion.deviation[row][column])

    # At least ±5 points, so that a negligible difference does not get a strong colour.
    reach = max(0.05, float(np.nanmax(np.abs(values))))
    stacked = MOST_CLASSES_SPELT_OUT < len(values) <= _MOST_NAMED
    title = f"{comparison.arm.name} minus the baseline" if stacked else "paired difference"
    return _Panel(f"{title} (points)", values, label, "PuOr", (-reach, reach))


def _draw(axes: Axes, panel: _Panel, columns: list[str], rows: list[str]) -> None:
    count = len(columns)
    image = axes.imshow(panel.values, cmap=panel.colours, vmin=panel.limits[0], vmax=panel.limits[1])
    axes.set_aspect("auto" if count > _MOST_WITH_DEVIATIONS else 1)  # a fixed one pushes long names off the figure
    axes.set(xlabel="predicted class", title=panel.title)
    if count > _MOST_NAMED:
        bar = axes.figure.colorbar(image, ax=axes, shrink=0.7)
        bar.ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.0f}")
        return
    size = 9 if count == 2 else 11 if _MOST_WITH_DEVIATIONS < count <= MOST_CLASSES_SPELT_OUT else 8
    angle = 90 if count > MOST_CLASSES_SPELT_OUT else 45 * (count * max(map(len, columns)) > 18 + 3 * count)
    axes.set_xticks(range(count), columns, rotation=angle, ha="right" if angle == 45 else "center")
    axes.set_yticks(range(count), rows)
    for (row, column), value in np.ndenumerate(panel.values):
        if text := NONE if np.isnan(value) else panel.label(row, column):
            colour = "white" if abs(value) > 0.55 * panel.limits[1] else "black"
            text = text if count == 2 else text.replace(" ±", "\n±")
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size, in_layout=False)
