"""ROC curves, calibration, and the training curves."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kacim.config.arms import Run
from kacim.progress import printable
from kacim.report.formats import percent
from kacim.report.palette import arm_colour
from kacim.report.summary import Summary
from kacim.results.folder import ResultsFolder
from kacim.results.metrics import Predictions, reliability

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)


def _legend_size(summary: Summary) -> int:
    return 10 if len(summary.arms) <= 4 else 7


def _band(axes: Axes, x: np.ndarray, runs: np.ndarray, colour: str, label: str) -> None:
    """The mean of `runs` (runs, points), and one deviation around it."""
    mean = runs.mean(0)
    axes.plot(x, mean, color=colour, label=label, linewidth=1.3, marker="o" if len(x) == 1 else None)
    if len(runs) > 1:
        deviation = runs.std(0, ddof=1)
        axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)


def roc_curve(predictions: Predictions) -> np.ndarray:
    """True positive rates at the fixed false positive rates; for several classes, their mean, one against the rest."""
    return np.mean([np.interp(_FALSE_POSITIVE_RATES, *roc) for roc in predictions.macro_rocs], axis=0)


def roc_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", linewidth=1)
    for arm in summary.arms:
        runs = [results.predictions(Run(arm.arm, seed)) for seed in arm.seeds]
        if curves := [roc_curve(run) for run in runs if run.rocs]:
            label = f"{arm.arm.name}, AUROC {percent(arm.metrics['auroc'].mean)}"
            _band(axes, _FALSE_POSITIVE_RATES, np.array(curves), arm_colour(summary, arm.arm), label)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.legend(loc="lower right", frameon=False, fontsize=_legend_size(summary))
    return figure


def calibration_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", linewidth=1)
    for arm in summary.arms:
        counts, claimed, observed = reliability([results.predictions(Run(arm.arm, seed)) for seed in arm.seeds])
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
