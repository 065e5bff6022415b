"""ROC curves, each seed's paired difference, and the training curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kacim.report.formats import percent
from kacim.report.summary import Summary
from kacim.results import BASELINE, Arm, Predictions, ResultsFolder, Run

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)


def _colour(summary: Summary, arm: Arm) -> str:
    others = [shown.arm for shown in summary.arms if shown.arm != BASELINE]
    return "#444444" if arm == BASELINE else _COLOURS[others.index(arm) % len(_COLOURS)]


def _band(axes: Axes, x: np.ndarray, runs: np.ndarray, colour: str, label: str) -> None:
    """The mean of `runs` (runs, points), and one deviation around it."""
    mean = runs.mean(0)
    axes.plot(x, mean, color=colour, label=label, linewidth=1.3, marker="o" if len(x) == 1 else None)
    if len(runs) > 1:
        deviation = runs.std(0, ddof=1)
        axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)


def roc_curve(predictions: Predictions) -> np.ndarray:
    """True positive rates at the fixed false positive rates; for several classes, their mean, one against the rest."""
    curves = []
    for label in [1] if predictions.probabilities.shape[1] == 2 else np.unique(predictions.truth):
        # Tied scores share one threshold.
        _, threshold = np.unique(-predictions.probabilities[:, label], return_inverse=True)
        hit = predictions.truth == label
        true, false = (np.concatenate([[0], np.bincount(threshold, side).cumsum()]) for side in (hit, ~hit))
        curves.append(np.interp(_FALSE_POSITIVE_RATES, false / false[-1], true / true[-1]))
    return np.mean(curves, axis=0)


def roc_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", linewidth=1)
    for arm in summary.arms:
        runs = [results.predictions(Run(arm.arm, seed)) for seed in arm.seeds]
        if curves := [roc_curve(run) for run in runs if len(np.unique(run.truth)) > 1]:
            label = f"{arm.arm.name}, AUROC {percent(arm.metrics['auroc'].mean)}"
            _band(axes, _FALSE_POSITIVE_RATES, np.array(curves), _colour(summary, arm.arm), label)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.legend(loc="lower right", frameon=False)
    return figure


def differences_figure(summary: Summary) -> Figure:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    by_seed, overall = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    comparisons = [comparison for comparison in summary.comparisons if comparison.auroc_by_seed]
    for position, comparison in enumerate(comparisons):
        colour, difference = _colour(summary, comparison.arm), comparison.metrics["auroc"]
        seeds, values = np.array(list(comparison.auroc_by_seed.items())).T
        nudge = 0.5 * ((position + 0.5) / len(comparisons) - 0.5)
        by_seed.plot(seeds + nudge, 100 * values, "o", color=colour, label=comparison.arm.name)
        overall.plot(position, 100 * difference.mean, "D", color=colour)
        if bounds := difference.corrected_interval or difference.plain_interval:
            overall.vlines(position, 100 * bounds[0], 100 * bounds[1], color=colour)
    for axes in (by_seed, overall):
        axes.axhline(0, color="#999999", linewidth=1, zorder=0)
    by_seed.set(xlabel="seed", ylabel="AUROC minus the baseline's (points)")
    by_seed.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    by_seed.ticklabel_format(useOffset=False, style="plain")
    kind = "plain" if summary.settings["test_data"] else "corrected"
    overall.set(xlabel=f"mean, {kind}\n95% interval", xticks=[], xlim=(-1, len(comparisons)))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def training_figure(summary: Summary, results: ResultsFolder) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    titles = {"loss": "loss: (1 − λ) · CE − λ · κ", "cross_entropy": "cross-entropy", "kappa": "κ"}
    panels = dict(zip(titles, figure.subplots(1, 3), strict=True))
    for arm in summary.arms:
        runs = [results.curves(Run(arm.arm, seed)) for seed in arm.seeds]
        steps = min(len(run["loss"]) for run in runs)  # splits differ a little in size
        for name, axes in panels.items():
            curves = np.array([run[name][:steps] for run in runs])
            _band(axes, np.arange(1, steps + 1), curves, _colour(summary, arm.arm), arm.arm.name)
    for name, axes in panels.items():
        axes.set(xlabel="step", title=titles[name])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panels["loss"].legend(frameon=False)
    return figure
