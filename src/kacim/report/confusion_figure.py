"""The mean confusion matrices side by side, with their paired difference."""

import textwrap
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kacim.progress import printable
from kacim.report.formats import NONE, percent, points
from kacim.report.grids import MOST_CLASSES_SPELT_OUT
from kacim.report.summary import ArmSummary, Comparison, Matrix, Summary

_MOST_CLASSES_NAMED = 40


def confusion_figure(summary: Summary) -> Figure:
    """A row for each comparison: the baseline, the arm, and the arm minus the baseline."""
    classes = [textwrap.fill(printable(name), 16, max_lines=3, placeholder="…") for name in summary.data.classes]
    arms = {arm.arm: arm for arm in summary.arms}
    rows, columns = (len(summary.comparisons), 3) if summary.comparisons else (1, len(arms))
    side = min(2.4 + 0.5 * len(classes), 7.5)
    figure = Figure(figsize=((side + 0.3) * columns, side * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for (left, middle, right), comparison in zip(grid[: len(summary.comparisons)], summary.comparisons, strict=True):
        _draw_arm(left, summary.arms[0], classes)
        _draw_arm(middle, arms[comparison.arm], classes)
        _draw_difference(right, comparison, classes)
    if not summary.comparisons:
        for axes, arm in zip(grid[0], summary.arms, strict=True):
            _draw_arm(axes, arm, classes)
    for axes in grid[:, 0]:
        axes.set_ylabel("true class")
    return figure


def _draw_arm(axes: Axes, arm: ArmSummary, classes: list[str]) -> None:
    def label(row: int, column: int) -> str:
        rate = percent(arm.confusion.mean[row][column], arm.confusion.deviation[row][column])
        return f"{rate}\nn = {round(arm.counts[row][column] or 0, 1):g}"

    _draw(axes, arm.confusion.mean, classes, label, "Blues", 0, 1)
    axes.set_title(f"{arm.arm.name} (%, runs: {len(arm.seeds)})")


def _draw_difference(axes: Axes, comparison: Comparison, classes: list[str]) -> None:
    def label(row: int, column: int) -> str:
        return points(comparison.confusion.mean[row][column], comparison.confusion.deviation[row][column])

    # At least ±5 points, so that a negligible difference does not get a strong colour.
    reach = max(0.05, float(np.nanmax(np.abs(np.array(comparison.confusion.mean, dtype=float)))))
    _draw(axes, comparison.confusion.mean, classes, label, "PuOr", -reach, reach)
    axes.set_title("paired difference (points)")


def _draw(
    axes: Axes,
    matrix: Matrix,
    classes: list[str],
    label: Callable[[int, int], str],
    colours: str,
    low: float,
    high: float,
) -> None:
    values = np.array(matrix, dtype=float)
    image = axes.imshow(values, cmap=colours, vmin=low, vmax=high)
    axes.set_xlabel("predicted class")
    if len(classes) <= _MOST_CLASSES_NAMED:
        slanted = len(classes) * max(map(len, classes)) > 24 + 3 * len(classes)
        axes.set_xticks(range(len(classes)), classes, rotation=45 * slanted, ha="right" if slanted else "center")
        axes.set_yticks(range(len(classes)), classes)
    if len(classes) > MOST_CLASSES_SPELT_OUT:
        bar = axes.figure.colorbar(image, ax=axes, shrink=0.7)
        bar.ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.0f}")
        return
    for (row, column), value in np.ndenumerate(values):
        text = NONE if np.isnan(value) else label(row, column)
        text, size = (text, 9) if len(classes) == 2 else (text.replace(" ±", "\n±"), 8)
        colour = "white" if abs(value) > 0.55 * high else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
