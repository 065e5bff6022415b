"""The paired gain in AUROC: seed by seed, and against λ."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kacim.analysis.contrast import Contrast
from kacim.analysis.pairing import Comparison
from kacim.plumbing.formats import shortened
from kacim.report.figures.style import GUIDE_COLOUR, arm_colour
from kacim.results.records import Design
from kacim.scoring.metrics import in_a_sentence

_INCHES = (6.4, 4.4)
_MOST_ARMS_WITH_LARGE_DOTS = 3
_MARKERS = "osD^vP"
_MOST_LEGEND_COLUMNS = 3
_LEGEND_CHARACTERS = 78  # about as many as the figure is wide
_KEY_CHARACTERS = 8  # the width that a name's marker and the gaps around it take
# Dots that would cover each other are set a little apart.
_WIDTH_OF_A_SEED = 0.5  # The arms of one seed share this much of the way to the next seed.
_LAMBDA_BETWEEN_FAMILIES = 0.008


def difference_figures(summary: Contrast) -> Iterator[tuple[str, Figure]]:
    """Yield `differences_figure` with its name, if any pair of runs has a difference."""
    if any(comparison.auroc_by_seed for comparison in summary.comparisons):
        yield "differences", differences_figure(summary)


def differences_figure(summary: Contrast) -> Figure:
    """Draw each arm's gain over the baseline on each seed, and beside that its mean gain with the interval."""
    comparisons = [comparison for comparison in summary.comparisons if comparison.auroc_by_seed]
    figure = Figure(figsize=_INCHES, layout="constrained")
    width_of_means = 1 + len(comparisons) // 6
    seed_axes, mean_axes = figure.subplots(1, 2, sharey=True, width_ratios=[4, width_of_means])
    dot_size = 6 if len(comparisons) <= _MOST_ARMS_WITH_LARGE_DOTS else 4

    lines = []
    for position, comparison in enumerate(comparisons):
        colour = arm_colour(summary, comparison.arm)
        seeds = np.array(list(comparison.auroc_by_seed))
        gains = np.array(list(comparison.auroc_by_seed.values()))
        shift = _WIDTH_OF_A_SEED * ((position + 0.5) / len(comparisons) - 0.5)
        lines += seed_axes.plot(
            seeds + shift, 100 * gains, "o", color=colour, label=comparison.arm.name, markersize=dot_size
        )

        difference = comparison.metrics[summary.study.primary]
        mean_axes.plot(position, 100 * difference.mean, "D", color=colour, markersize=dot_size)
        bounds = difference.corrected_interval or difference.plain_interval
        if bounds:
            low, high = bounds
            mean_axes.vlines(position, 100 * low, 100 * high, color=colour)

    for axes in (seed_axes, mean_axes):
        axes.axhline(0, color=GUIDE_COLOUR, linewidth=1, zorder=0)
    seed_axes.set(xlabel="seed", ylabel=_gain_label(summary))
    seed_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    seed_axes.ticklabel_format(useOffset=False, style="plain")
    interval_kind = {Design.FIXED: "plain", Design.SITES: "over sites"}.get(summary.study.design, "corrected")
    mean_axes.set(xlabel=f"mean, {interval_kind}\n95% interval", xticks=[], xlim=(-1, len(comparisons)))
    _add_legend_on_top(figure, lines)
    return figure


def with_lambda(summary: Contrast) -> list[Comparison]:
    """Return the comparisons of the arms that have a gain and a regulariser, and so a λ to draw it against."""
    return [
        comparison
        for comparison in summary.comparisons
        if comparison.auroc_by_seed and comparison.arm.regularizer != "none"
    ]


def lambda_figure(summary: Contrast) -> Figure:
    """Draw the mean gain against λ, with a line for each family. A tuned arm stands at the mean λ that it chose."""
    figure = Figure(figsize=_INCHES, layout="constrained")
    axes = figure.subplots()
    mean_lambda_of = {shown.arm: float(np.mean(shown.lambdas)) for shown in summary.arms}
    families = _families(with_lambda(summary))
    middle_position = (len(families) - 1) / 2
    markers = cycle(_MARKERS)

    lines = []
    for position, family in enumerate(families):
        first_arm = family[0].arm
        colour = arm_colour(summary, first_arm)
        label = first_arm.name.removesuffix(f"-{first_arm.weight}")
        shift = _LAMBDA_BETWEEN_FAMILIES * (position - middle_position)
        lambdas = [mean_lambda_of[comparison.arm] + shift for comparison in family]
        gains = [comparison.metrics[summary.study.primary] for comparison in family]
        mean_gains = [100 * gain.mean for gain in gains]
        lines += axes.plot(lambdas, mean_gains, marker=next(markers), color=colour, label=label, linewidth=1.3)
        for weight, gain in zip(lambdas, gains, strict=True):
            if gain.plain_interval:
                low, high = gain.plain_interval
                axes.vlines(weight, 100 * low, 100 * high, color=colour, alpha=0.5)

    axes.axhline(0, color=GUIDE_COLOUR, linewidth=1, zorder=0)
    axes.set(xlabel="λ", ylabel=_gain_label(summary), xlim=(-0.03, 1.03))
    _add_legend_on_top(figure, lines)
    return figure


def _families(comparisons: list[Comparison]) -> list[list[Comparison]]:
    """Return the comparisons in families, whose arms differ in λ alone."""
    families = defaultdict(list)
    for comparison in comparisons:
        arm = comparison.arm
        all_but_lambda = repr((arm.regularizer, arm.overrides, arm.options, arm.grid))
        families[all_but_lambda].append(comparison)
    return list(families.values())


def _add_legend_on_top(figure: Figure, lines: list[Line2D]) -> None:
    """Add the legend, in as many columns as its names leave room for. Those of compared folders can be long."""
    names = [shortened(str(line.get_label()), most=_LEGEND_CHARACTERS - _KEY_CHARACTERS) for line in lines]
    column_width = _KEY_CHARACTERS + max(len(name) for name in names)
    columns = min(_MOST_LEGEND_COLUMNS, _LEGEND_CHARACTERS // column_width)
    figure.legend(lines, names, loc="outside upper center", ncols=columns, frameon=False)


def _gain_label(summary: Contrast) -> str:
    return f"{in_a_sentence(summary.study.primary)} minus the baseline's (points)"
