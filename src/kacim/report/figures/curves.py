"""ROC curves, calibration, and the training and validation curves."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kacim.analysis.summary import Summary
from kacim.config.arms import Run
from kacim.plumbing.formats import percent, shortened
from kacim.report.figures.style import GUIDE_COLOUR, arm_colour
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord
from kacim.scoring.evaluation import FALSE_POSITIVE_RATES
from kacim.scoring.predictions import POSITIVE

_SQUARE_INCHES = (4.6, 4.4)
_WIDE_INCHES = (11, 3.4)
_ONE_CURVE_INCHES = (6, 3)
_MOST_ARMS_IN_A_LARGE_LEGEND = 4
_ROC_PANELS_IN_A_ROW = 4
_MOST_ROC_PANELS = 24


def roc_figure(summary: Summary, results: ResultsFolder) -> Figure:
    """Draw each arm's mean ROC curve. With several classes each has a panel, the lowest AUROC first."""
    first_aurocs = {label: scores.get("auroc") for label, scores in enumerate(summary.arms[0].by_class.values())}
    by_auroc = sorted((auroc.mean, label) for label, auroc in first_aurocs.items() if auroc)
    labels = [POSITIVE] if len(results.classes) == 2 else [label for _, label in by_auroc[:_MOST_ROC_PANELS]]
    columns = min(len(labels), _ROC_PANELS_IN_A_ROW)
    rows = math.ceil(len(labels) / columns)
    figure = Figure(figsize=_SQUARE_INCHES if len(labels) == 1 else (3 * columns, 3.1 * rows), layout="constrained")
    for place, label in enumerate(labels, start=1):
        axes = _with_diagonal(figure.add_subplot(rows, columns, place))
        name = results.classes[label]
        for arm in summary.arms:
            by_run = (results.evaluation(Run(arm.arm, seed)).rocs for seed in arm.seeds)
            if rocs := [rocs[label] for rocs in by_run if label in rocs]:
                legend = f"{arm.arm.name}, AUROC {percent(arm.by_class[name]['auroc'].mean)}"
                _draw_band(axes, FALSE_POSITIVE_RATES, np.array(rocs), arm_colour(summary, arm.arm), legend)
        axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1), aspect="equal")
        axes.set_title(shortened(name) if len(labels) > 1 else "")
        axes.legend(loc="lower right", frameon=False, fontsize=_legend_font_size(summary) if len(labels) == 1 else 7)
    return figure


def calibration_figure(summary: Summary, results: ResultsFolder) -> Figure:
    """Draw how often each arm's probabilities came true, over the test images of all its runs."""
    figure = Figure(figsize=_SQUARE_INCHES, layout="constrained")
    axes = _with_diagonal(figure.subplots())
    for arm in summary.arms:
        by_run = [results.evaluation(Run(arm.arm, seed)).reliability for seed in arm.seeds]
        counts, claimed_sums, true_counts = np.sum(by_run, axis=0)  # each (bins,)
        has_images = counts > 0
        counts = counts[has_images]
        claimed = claimed_sums[has_images] / counts
        observed = true_counts[has_images] / counts

        colour = arm_colour(summary, arm.arm)
        dot_areas = 3 + 120 * counts / counts.sum()  # in square points; even a bin of one image shows
        axes.plot(claimed, observed, color=colour, label=arm.arm.name, linewidth=1.3)
        axes.scatter(claimed, observed, s=dot_areas, c=colour)
    claimed_class = "the predicted class" if len(results.classes) > 2 else shortened(results.classes[1])
    axes.set(xlabel=f"probability given to {claimed_class}", ylabel="share that came true", aspect="equal")
    axes.legend(loc="upper left", frameon=False, fontsize=_legend_font_size(summary))
    return figure


def training_figure(summary: Summary, results: ResultsFolder) -> Figure:
    """Draw each arm's losses and κ, step by step. The baseline alone has only its cross-entropy drawn."""
    if summary.baseline_only:
        titles = {"cross_entropy": "loss (cross-entropy)"}
        figure = Figure(figsize=_ONE_CURVE_INCHES, layout="constrained")
    else:
        titles = {"loss": "loss, with the regulariser", "cross_entropy": "main loss (cross-entropy)", "kappa": "κ"}
        figure = Figure(figsize=_WIDE_INCHES, layout="constrained")
    panels = {name: figure.add_subplot(1, len(titles), place) for place, name in enumerate(titles, start=1)}
    for arm in summary.arms:
        curves_by_run = [results.curves(Run(arm.arm, seed)) for seed in arm.seeds]
        # The splits differ a little in size, and so the runs differ in length.
        step_count = min(len(curves["loss"]) for curves in curves_by_run)
        steps = np.arange(1, step_count + 1)
        for name, axes in panels.items():
            values = np.array([curves[name][:step_count] for curves in curves_by_run])
            _draw_band(axes, steps, values, arm_colour(summary, arm.arm), arm.arm.name)
    for name, axes in panels.items():
        axes.set(xlabel="step", title=titles[name])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    _add_legend_at_the_right(figure)
    return figure


def validation_figure(summary: Summary, records: Sequence[RunRecord]) -> Figure:
    """Draw the validation scores by epoch. Each run has its own line, since early stopping ends them unevenly."""
    figure = Figure(figsize=_WIDE_INCHES, layout="constrained")
    loss_axes, auroc_axes = figure.subplots(1, 2)
    for arm in summary.arms:
        colour = arm_colour(summary, arm.arm)
        arm_records = [record for record in records if record.run.arm == arm.arm and record.run.seed in arm.seeds]
        for record in arm_records:
            label = arm.arm.name if record is arm_records[0] else None  # The legend names an arm once.
            losses = np.array([epoch["loss"] for epoch in record.by_epoch], dtype=float)
            aurocs = np.array([epoch["auroc"] for epoch in record.by_epoch], dtype=float)
            _draw_epochs(loss_axes, losses, record.best_epoch, colour, label)
            _draw_epochs(auroc_axes, 100 * aurocs, record.best_epoch, colour, label)
    for axes, title in ((loss_axes, "validation loss"), (auroc_axes, "validation AUROC (%)")):
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    _add_legend_at_the_right(figure)
    return figure


def _with_diagonal(axes: Axes) -> Axes:
    axes.plot([0, 1], [0, 1], color=GUIDE_COLOUR, linestyle=":", linewidth=1)
    return axes


def _draw_band(axes: Axes, x: np.ndarray, runs: np.ndarray, colour: str, label: str) -> None:
    """Draw the mean of `runs` (runs, points) over `x` (points,), and shade one deviation around it."""
    mean = runs.mean(axis=0)
    marker = "o" if len(x) == 1 else None  # A line through one point would not show.
    axes.plot(x, mean, color=colour, label=label, linewidth=1.3, marker=marker)
    if len(runs) > 1:
        deviation = runs.std(axis=0, ddof=1)
        axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)


def _draw_epochs(axes: Axes, values: np.ndarray, best_epoch: int | None, colour: str, label: str | None) -> None:
    """Draw one run's `values` (epochs,), with a ring around the epoch that was tested."""
    epochs = np.arange(1, len(values) + 1)
    axes.plot(epochs, values, ".-", color=colour, alpha=0.6, linewidth=1, label=label)
    if best_epoch:
        axes.plot(best_epoch, values[best_epoch - 1], "o", color=colour, fillstyle="none", markersize=9)


def _legend_font_size(summary: Summary) -> int:
    return 10 if len(summary.arms) <= _MOST_ARMS_IN_A_LARGE_LEGEND else 7


def _add_legend_at_the_right(figure: Figure) -> None:
    """Add one legend for panels that all show the same arms."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
