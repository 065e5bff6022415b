"""The mean confusion matrices, with their paired differences.

The more classes there are, the less a cell can say. Up to three, it has the mean and the deviation. Up to fifty it
has the rounded mean, and past ten each matrix takes the figure's whole width. Past fifty, there are only colours.
"""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kacim.analysis.contrast import ArmSummary
from kacim.analysis.pairing import Comparison
from kacim.analysis.summary import Summary
from kacim.plumbing.formats import NONE, percent, points, shortened
from kacim.report.grids import MOST_CLASSES_SPELT_OUT, MOST_CLASSES_WITH_DEVIATIONS

_MOST_CLASSES_NAMED = 50
_MOST_INCHES = 400  # Matplotlib can't draw a taller figure.
_ROUNDS_TO_ZERO = 0.005  # A rate up to this is left blank, where cells show whole percentages.
_LEAST_COLOUR_RANGE = 0.05  # of differences, so that a negligible one does not get a strong colour
_DARK_SHARE = 0.55  # Past this share of the colours' range, a cell is so dark that its text is white.


class _Panel(NamedTuple):
    """One matrix of the figure."""

    title: str
    values: np.ndarray  # (classes, classes), with NaN in the row of a class that was never tested
    cell_text: Callable[[int, int], str]  # from a row and a column
    colour_map: str
    lowest: float  # the values at the two ends of the colour map
    highest: float


def confusion_figure(summary: Summary) -> Figure:
    """Draw a row for each comparison: the baseline's matrix, the arm's, and their difference."""
    class_count = len(summary.study.data.classes)
    panel_rows = _arrange_panels(summary)
    panel_inches = _panel_inches(class_count)
    row_count = len(panel_rows)
    column_count = len(panel_rows[0])
    width = (panel_inches + 0.3) * column_count
    height = min(panel_inches * row_count, _MOST_INCHES)
    figure = Figure(figsize=(width, height), layout="constrained")

    column_names = [_class_label(name, class_count) for name in summary.study.data.classes]
    row_names = column_names
    row_title = "true class"
    if MOST_CLASSES_WITH_DEVIATIONS < class_count <= _MOST_CLASSES_NAMED:
        # The cells have no room for the number of images, so it stands beside the row.
        first_arm = summary.arms[0]
        row_names = [f"{name} ({first_arm.images_tested(label):.0f})" for label, name in enumerate(column_names)]
        row_title += " (test images)"

    axes_rows = figure.subplots(row_count, column_count, squeeze=False, sharey="row")
    for panel_row, axes_row in zip(panel_rows, axes_rows, strict=True):
        for panel, axes in zip(panel_row, axes_row, strict=True):
            _draw_panel(axes, panel, column_names, row_names)
        axes_row[0].set_ylabel(row_title)
    return figure


def _needs_the_whole_width(class_count: int) -> bool:
    return MOST_CLASSES_SPELT_OUT < class_count <= _MOST_CLASSES_NAMED


def _panel_inches(class_count: int) -> float:
    """Return the side of a panel, which grows with the classes for as long as its cells hold text."""
    if _needs_the_whole_width(class_count):
        return 3 + 0.24 * class_count
    return min(2.4 + 0.35 * class_count, 5.5)


def _arrange_panels(summary: Summary) -> list[list[_Panel]]:
    """Return the figure's rows of panels."""
    panel_of = {arm.arm: _arm_panel(arm) for arm in summary.arms}
    baseline_panel = panel_of[summary.arms[0].arm]
    rows = [
        [baseline_panel, panel_of[comparison.arm], _difference_panel(comparison)] for comparison in summary.comparisons
    ]
    if not rows:
        rows = [list(panel_of.values())]
    if not _needs_the_whole_width(len(summary.study.data.classes)):
        return rows

    # Every row begins with the baseline, which a single column need show only once.
    column = [baseline_panel]
    for row in rows:
        column += row[1:]
    return [[panel] for panel in column]


def _class_label(name: str, class_count: int) -> str:
    """Return a class's name for an axis. A few classes leave room for three lines each."""
    if class_count <= MOST_CLASSES_WITH_DEVIATIONS:
        return textwrap.fill(shortened(name, most=40), width=16)
    return shortened(name, most=20)


def _arm_panel(arm: ArmSummary) -> _Panel:
    rates = np.array(arm.confusion.mean, dtype=float)

    def cell_text(row: int, column: int) -> str:
        rate = rates[row, column]
        if len(rates) > MOST_CLASSES_WITH_DEVIATIONS:
            return f"{100 * rate:.0f}" if rate > _ROUNDS_TO_ZERO else ""
        images = round(arm.counts[row][column] or 0, 1)
        return f"{percent(rate, arm.confusion.deviation[row][column])}\nn = {images:g}"

    title = f"{arm.arm.name} (%, runs: {len(arm.seeds)})"
    return _Panel(title, rates, cell_text, "Blues", lowest=0, highest=1)


def _difference_panel(comparison: Comparison) -> _Panel:
    differences = np.array(comparison.confusion.mean, dtype=float)

    def cell_text(row: int, column: int) -> str:
        difference = differences[row, column]
        if len(differences) <= MOST_CLASSES_WITH_DEVIATIONS:
            return points(difference, comparison.confusion.deviation[row][column])
        if abs(difference) <= _ROUNDS_TO_ZERO:
            return ""
        return f"{100 * difference:+.0f}".replace("-", "−")

    if _needs_the_whole_width(len(differences)):
        title = f"{comparison.arm.name} minus the baseline (points)"
    else:
        title = "paired difference (points)"
    reach = max(_LEAST_COLOUR_RANGE, float(np.nanmax(np.abs(differences))))
    return _Panel(title, differences, cell_text, "PuOr", lowest=-reach, highest=reach)


def _draw_panel(axes: Axes, panel: _Panel, column_names: list[str], row_names: list[str]) -> None:
    class_count = len(column_names)
    image = axes.imshow(panel.values, cmap=panel.colour_map, vmin=panel.lowest, vmax=panel.highest)
    # With more classes, square cells would push long names off the figure.
    axes.set_aspect("auto" if class_count > MOST_CLASSES_WITH_DEVIATIONS else 1)
    axes.set(xlabel="predicted class", title=panel.title)
    if class_count > _MOST_CLASSES_NAMED:
        colour_bar = axes.figure.colorbar(image, ax=axes, shrink=0.7)
        colour_bar.ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.0f}")
        return

    angle = _angle_of(column_names)
    alignment = "right" if angle == 45 else "center"
    axes.set_xticks(range(class_count), column_names, rotation=angle, ha=alignment)
    axes.set_yticks(range(class_count), row_names)
    _write_cells(axes, panel)


def _angle_of(column_names: list[str]) -> int:
    """Return the angle in degrees at which the names under a matrix don't run into each other."""
    class_count = len(column_names)
    if class_count > MOST_CLASSES_SPELT_OUT:
        return 90
    characters_needed = class_count * max(len(name) for name in column_names)
    characters_that_fit = 18 + 3 * class_count  # A panel widens with its classes.
    return 45 if characters_needed > characters_that_fit else 0


def _write_cells(axes: Axes, panel: _Panel) -> None:
    class_count = len(panel.values)
    if class_count == 2:
        font_size = 9
    elif MOST_CLASSES_WITH_DEVIATIONS < class_count <= MOST_CLASSES_SPELT_OUT:
        font_size = 11
    else:
        font_size = 8

    for (row, column), value in np.ndenumerate(panel.values):
        text = NONE if np.isnan(value) else panel.cell_text(row, column)
        if not text:
            continue
        if class_count > 2:
            text = text.replace(" ±", "\n±")
        colour = "white" if abs(value) > _DARK_SHARE * panel.highest else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=font_size, in_layout=False)
