"""ROC curves, calibration, and the training and validation curves."""

import textwrap
from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kacim.config.arms import Run
from kacim.plumbing.progress import printable
from kacim.report.figures.style import arm_colour
from kacim.report.formats import percent
from kacim.report.summary import Summary
from kacim.results.evaluation import FALSE_POSITIVE_RATES
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord


def _legend_size(summary: Summary) -> int:
    return 10 if len(summary.arms) <= 4 else 7


def _band(axes: Axes, x: np.ndarray, runs: np.ndarray, colour: str, label: str) -> None:
    """The mean of `runs` (runs, points), and one deviation around it."""
    mean = runs.mean(0)
    axes.plot(x, mean, color=colour, label=label, linewidth=1.3, marker="o" if len(x) == 1 else None)
    if len(runs) > 1:
        deviation = runs.std(0, ddof=1)
        axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)


def roc_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", linewidth=1)
    for arm in summary.arms:
        runs = [results.evaluation(Run(arm.arm, seed)) for seed in arm.seeds]
        if curves := [run.roc for run in runs if run.roc is not None]:
            label = f"{arm.arm.name}, AUROC {percent(arm.metrics['auroc'].mean)}"
            _band(axes, FALSE_POSITIVE_RATES, np.array(curves), arm_colour(summary, arm.arm), label)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.legend(loc="lower right", frameon=False, fontsize=_legend_size(summary))
    return figure


def calibration_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", linewidth=1)
    for arm in summary.arms:
        sums = np.sum([results.evaluation(Run(arm.arm, seed)).reliability for seed in arm.seeds], axis=0)
        counts = sums[0, sums[0] > 0]
        claimed, observed = sums[1:, sums[0] > 0] / counts
        colour = arm_colour(summary, arm.arm)
        axes.plot(claimed, observed, color=colour, label=arm.arm.name, linewidth=1.3)
        axes.scatter(claimed, observed, 3 + 120 * counts / counts.sum(), colour)
    which = "the predicted class" if len(results.classes) > 2 else textwrap.shorten(printable(results.classes[1]), 30)
    axes.set(xlabel=f"probability given to {which}", ylabel="share that came true", aspect="equal")
    axes.legend(loc="upper left", frameon=False, fontsize=_legend_size(summary))
    return figure


def training_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    titles = {"loss": "loss, with the regulariser", "cross_entropy": "main loss (cross-entropy)", "kappa": "κ"}
    panels = dict(zip(titles, figure.subplots(1, 3), strict=True))
    for arm in summary.arms:
        runs = [results.curves(Run(arm.arm, seed)) for seed in arm.seeds]
        steps = min(len(run["loss"]) for run in runs)  # splits differ a little in size
        for name, axes in panels.items():
            curves = np.array([run[name][:steps] for run in runs])
            _band(axes, np.arange(1, steps + 1), curves, arm_colour(summary, arm.arm), arm.arm.name)
    for name, axes in panels.items():
        axes.set(xlabel="step", title=titles[name])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.legend(*panels["loss"].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def validation_figure(summary: Summary, records: Sequence[RunRecord]) -> Figure:
    """A line a run, since early stopping ends them at different epochs."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = dict(zip(("loss", "auroc"), figure.subplots(1, 2), strict=True))
    for arm in summary.arms:
        colour = arm_colour(summary, arm.arm)
        runs = [record for record in records if record.run.arm == arm.arm and record.run.seed in arm.seeds]
        for (name, axes), record in product(panels.items(), runs):
            values = np.array([epoch[name] for epoch in record.by_epoch], float) * (100 if name == "auroc" else 1)
            label = arm.arm.name if record is runs[0] else None
            axes.plot(np.arange(len(values)) + 1, values, ".-", color=colour, alpha=0.6, linewidth=1, label=label)
            if record.best_epoch:
                axes.plot(record.best_epoch, values[record.best_epoch - 1], "o", color=colour, fillstyle="none", ms=9)
    for axes, title in zip(panels.values(), ("validation loss", "validation AUROC (%)"), strict=True):
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    figure.legend(*panels["loss"].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
