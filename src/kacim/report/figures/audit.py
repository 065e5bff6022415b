"""The audit's figures: what each attribute costs each model, and the scores by label and subgroup."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from kacim.audit.conclusions import Audit, Conclusion, Finding
from kacim.audit.figures import Subgroup
from kacim.plumbing.formats import shortened
from kacim.report.audit_grids import lost_in_points
from kacim.report.figures.style import BASELINE_COLOUR, COLOURS, GUIDE_COLOUR

_STRIPE_COLOUR = "#f3f3f3"
_MOST_INCHES = 100  # of a figure's height: past it the rows move closer, so that the image stays drawable
_CHANCE_PERCENT = 50

# The ranking's two AUROCs: each one's words in the legend, its colour, and its distance from the middle of a row.
_RANKED_AUROCS = {
    "auroc": ("over all images", BASELINE_COLOUR, -0.15),
    "auroc_within": ("among images with the same value", COLOURS[1], 0.15),
}

# The figure of the scores shows the attributes that cost most, and their largest subgroups.
_MOST_ATTRIBUTES = 8
_MOST_SUBGROUPS = 12
_MODELS_SIDE_BY_SIDE = 3


def audit_figures(audit: Audit) -> Iterator[tuple[str, Figure]]:
    """Yield those of the two figures that have something to show, with their names."""
    if audit.is_one_quiet_line:
        return
    if any(conclusion.figures.auroc is not None for conclusion in audit.conclusions):
        yield "ranking", ranking_figure(audit)
    subgroups = _subgroups_to_draw(audit)
    if subgroups:
        yield "audit", scores_figure(audit, subgroups)


def ranking_figure(audit: Audit) -> Figure:
    """Return the pooled against the within AUROC, with a row for each attribute and model, by what is lost."""
    conclusions = audit.conclusions
    height = min(_MOST_INCHES, 1.2 + 0.36 * len(conclusions))
    figure = Figure(figsize=(6.2, height), layout="constrained")
    axes = figure.subplots()

    attributes = list(dict.fromkeys(conclusion.attribute for conclusion in conclusions))
    for row, conclusion in enumerate(conclusions):
        if attributes.index(conclusion.attribute) % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE_COLOUR, linewidth=0, zorder=0)
    handles = []
    for name, (label, colour, offset) in _RANKED_AUROCS.items():
        heights = np.arange(len(conclusions)) + offset
        # An undefined figure becomes NaN, which is not drawn.
        values, lows, highs = 100 * np.array([row.worst.figures.with_interval(name) for row in conclusions], float).T
        axes.hlines(heights, lows, highs, colour, linewidth=1.5)
        axes.plot(values, heights, "o", color=colour, markersize=5)
        handles.append(Line2D([], [], color=colour, marker="o", markersize=5, label=label))
    left, right = axes.get_xlim()
    if left < _CHANCE_PERCENT < right:
        axes.axvline(_CHANCE_PERCENT, color=GUIDE_COLOUR, linestyle=":", linewidth=1)

    rows = range(len(conclusions))
    axes.set_yticks(rows, [_row_name(audit.title_of(conclusion), conclusion.arm, audit) for conclusion in conclusions])
    axes.set_ylim(len(conclusions) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel("AUROC in percent, with its 95% interval")

    losses = axes.secondary_yaxis("right")
    losses.set_yticks(rows, [_loss_label(conclusion) for conclusion in conclusions])
    losses.tick_params(length=0)
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _row_name(title: str, arm: str, audit: Audit) -> str:
    """Return the label of a row or a panel. It names the model only if there are several."""
    if len(audit.arms) > 1:
        return f"{shortened(title, 25)} · {shortened(arm, 20)}"
    return shortened(title)


def _loss_label(conclusion: Conclusion) -> str:
    """Return the label at the right of a row of the ranking: the points that are lost, or gained."""
    if conclusion.gives_away:
        return "given away"
    if conclusion.worst.figures.lost is None:
        return "untested"
    loss = lost_in_points(conclusion.worst.figures)
    label = f"{loss.removeprefix('−')} gained" if loss.startswith("−") else f"{loss} lost"
    return f"{label}, untested" if conclusion.finding == Finding.UNTESTED else label


def _subgroups_to_draw(audit: Audit) -> dict[str, dict[int, str]]:
    """Return, for each attribute that has subgroups large enough to draw, the names of its largest by their indices."""
    chosen = {}
    for attribute in audit.columns[:_MOST_ATTRIBUTES]:
        subgroups = audit.conclusions_on(attribute)[0].subgroups
        sizes = {index: sum(row.counts) for index, row in subgroups.items() if any(row.quantiles)}
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_SUBGROUPS]
        if largest:
            chosen[attribute] = {index: subgroups[index].value for index in sorted(largest)}
    return chosen


def scores_figure(audit: Audit, subgroups: dict[str, dict[int, str]]) -> Figure:
    """Return the quantiles of each class's scores in those subgroups, with a panel for each attribute and model.

    Each model has a column of panels. Past three models, the columns go on in another band below.
    """
    classes = audit.classes
    column_count = min(len(audit.arms), _MODELS_SIDE_BY_SIDE)
    band_count = math.ceil(len(audit.arms) / column_count)
    panel_heights = [len(names) + 0.6 for names in subgroups.values()] * band_count  # in rows
    inches_a_row = 0.14 + 0.08 * len(classes)
    height = min(_MOST_INCHES, 1 + 0.5 * len(panel_heights) + inches_a_row * sum(panel_heights))
    figure = Figure(figsize=(6.5 + column_count, height), layout="constrained")
    grid = figure.add_gridspec(len(panel_heights), column_count, height_ratios=panel_heights)

    score_name = shortened(classes[1]) if len(classes) == 2 else "the true class"
    conclusions = {(conclusion.attribute, conclusion.arm): conclusion for conclusion in audit.conclusions}
    for position, arm in enumerate(audit.arms):
        band, column = divmod(position, column_count)
        axes = None  # a model's panels share its scale, which other models need not have
        for row, (attribute, names) in enumerate(subgroups.items(), start=band * len(subgroups)):
            axes = figure.add_subplot(grid[row, column], sharex=axes)
            conclusion = conclusions[attribute, arm]
            _draw_quantiles(axes, [conclusion.subgroups.get(index) for index in names], len(classes))
            axes.set_title(_row_name(attribute, arm, audit), loc="left")
            if column == 0:
                axes.set_yticks(range(len(names)), [shortened(name) for name in names.values()])
            else:
                axes.set_yticks([])
            if row % len(subgroups) == len(subgroups) - 1:
                axes.set_xlabel(f"score for {score_name}")

    patches = [Patch(color=colour) for colour in COLOURS[: len(classes)]]
    class_names = [shortened(name) for name in classes]
    figure.legend(patches, class_names, loc="outside upper center", ncols=7, frameon=False, title="true class")
    return figure


def _draw_quantiles(axes: Axes, subgroups: Sequence[Subgroup | None], class_count: int) -> None:
    """Draw a row for each subgroup, with a bar for each class: 5% to 95%, the middle half, and the median."""
    for row in range(1, len(subgroups), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE_COLOUR, linewidth=0, zorder=0)
    axes.set_ylim(len(subgroups) - 0.5, -0.5)

    for label in range(class_count):
        quantiles_by_row = {
            row: subgroup.quantiles[label]
            for row, subgroup in enumerate(subgroups)
            if subgroup and subgroup.quantiles[label]
        }
        if not quantiles_by_row:
            continue
        offset = 0.8 * ((label + 0.5) / class_count - 0.5)  # the classes' bars fill 80% of a row
        heights = np.array(list(quantiles_by_row)) + offset
        lowest, lower, median, upper, highest = np.transpose(list(quantiles_by_row.values()))
        axes.hlines(heights, lowest, highest, COLOURS[label], linewidth=1)
        axes.hlines(heights, lower, upper, COLOURS[label], linewidth=5)
        axes.plot(median, heights, "o", color="white", markeredgecolor=COLOURS[label], markersize=5)
