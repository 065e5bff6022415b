"""The scores by label and subgroup."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kacim.report.audit import AuditReport
from kacim.report.figures.style import COLOURS
from kacim.report.formats import shortened

_MOST_ATTRIBUTES, _MOST_VALUES = 8, 12


def audit_figure(report: AuditReport) -> Figure | None:
    """Of the first arm. None where no subgroup is large enough."""
    panels = {}
    for attribute in report.attributes[:_MOST_ATTRIBUTES]:
        rows = [row for row in report.subgroups(attribute, report.arms[0]) if any(row["quantiles"])]
        largest = np.argsort([-sum(row["counts"]) for row in rows], kind="stable")[:_MOST_VALUES]
        if rows:
            panels[attribute] = [rows[place] for place in sorted(largest)]
    if not panels:
        return None
    classes, heights = report.classes, [len(rows) + 0.6 for rows in panels.values()]
    figure = Figure(
        figsize=(8, 1 + 0.3 * len(panels) + (0.14 + 0.08 * len(classes)) * sum(heights)), layout="constrained"
    )
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (attribute, rows) in zip(all_axes, panels.items(), strict=True):
        for place, row in enumerate(rows):
            axes.axhspan(place - 0.5, place + 0.5, color="#f3f3f3" if place % 2 else "white", linewidth=0, zorder=0)
            for label, quantiles in enumerate(row["quantiles"]):
                if quantiles:
                    height = place + 0.8 * ((label + 0.5) / len(classes) - 0.5)
                    axes.hlines([height] * 2, quantiles[:2], quantiles[:2:-1], COLOURS[label], linewidths=[1, 5])
                    axes.plot(quantiles[2], height, "o", color="white", markeredgecolor=COLOURS[label], markersize=5)
        axes.set_yticks(range(len(rows)), [shortened(row["value"]) for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_title(shortened(attribute), loc="left")
    all_axes[-1].set_xlabel(f"score for {shortened(classes[1]) if len(classes) == 2 else 'the true class'}")
    patches = [Patch(color=colour) for colour in COLOURS[: len(classes)]]
    figure.legend(
        patches, list(map(shortened, classes)), loc="outside upper center", ncols=7, frameon=False, title="true class"
    )
    return figure
