"""The paired gain in AUROC: seed by seed, and against λ."""

from collections import defaultdict
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kacim.report.figures.style import arm_colour
from kacim.report.summary import Comparison, Summary
from kacim.results.metrics import in_a_sentence


def _gain(summary: Summary) -> str:
    return f"{in_a_sentence(summary.primary)} minus the baseline's (points)"


def differences_figure(summary: Summary) -> Figure:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    comparisons = [comparison for comparison in summary.comparisons if comparison.auroc_by_seed]
    by_seed, overall = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1 + len(comparisons) // 6])
    for position, comparison in enumerate(comparisons):
        colour, difference = arm_colour(summary, comparison.arm), comparison.metrics[summary.primary]
        seeds, values = np.array(list(comparison.auroc_by_seed.items())).T
        nudge = 0.5 * ((position + 0.5) / len(comparisons) - 0.5)
        size = 6 if len(comparisons) < 4 else 4
        by_seed.plot(seeds + nudge, 100 * values, "o", color=colour, label=comparison.arm.name, markersize=size)
        overall.plot(position, 100 * difference.mean, "D", color=colour, markersize=size)
        if bounds := difference.corrected_interval or difference.plain_interval:
            overall.vlines(position, 100 * bounds[0], 100 * bounds[1], color=colour)
    for axes in (by_seed, overall):
        axes.axhline(0, color="#999999", linewidth=1, zorder=0)
    by_seed.set(xlabel="seed", ylabel=_gain(summary))
    by_seed.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    by_seed.ticklabel_format(useOffset=False, style="plain")
    kind = {"fixed": "plain", "sites": "over sites"}.get(summary.design, "corrected")
    overall.set(xlabel=f"mean, {kind}\n95% interval", xticks=[], xlim=(-1, len(comparisons)))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def with_lambda(summary: Summary) -> list[Comparison]:
    return [found for found in summary.comparisons if found.auroc_by_seed and found.arm.regularizer != "none"]


def lambda_figure(summary: Summary) -> Figure:
    """A line joins arms that differ in λ alone. A tuned arm stands at the mean of the λ that its runs chose."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    weights = {shown.arm: float(np.mean(shown.lambdas)) for shown in summary.arms}
    families = defaultdict(list)
    for comparison in with_lambda(summary):
        arm = comparison.arm
        families[repr((arm.regularizer, arm.overrides, arm.options, arm.grid))].append(comparison)
    for position, (family, marker) in enumerate(zip(families.values(), cycle("osD^vP"))):
        first = family[0].arm
        colour = arm_colour(summary, first)
        x = np.array([weights[found.arm] for found in family]) + 0.008 * (position - (len(families) - 1) / 2)
        gains = [found.metrics[summary.primary] for found in family]
        label = first.name.removesuffix(f"-{first.weight}")
        axes.plot(x, [100 * gain.mean for gain in gains], marker=marker, color=colour, label=label, linewidth=1.3)
        for place, gain in zip(x, gains, strict=True):
            if gain.plain_interval:
                axes.vlines(place, 100 * gain.plain_interval[0], 100 * gain.plain_interval[1], color=colour, alpha=0.5)
    axes.axhline(0, color="#999999", linewidth=1, zorder=0)
    axes.set(xlabel="λ", ylabel=_gain(summary), xlim=(-0.03, 1.03))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
