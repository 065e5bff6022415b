"""What every figure shares: its style, and an arm's colour."""

from typing import Any

from kacim.config.arms import BASELINE, Arm
from kacim.report.summary import Summary

FIGURE_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class name with $ in it stays text
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "axes.titlesize": 11,
}
# Okabe and Ito's six, then five of Paul Tol's: both sets stay apart for colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AA4499"),
)


def arm_colour(summary: Summary, arm: Arm) -> str:
    others = [shown.arm for shown in summary.arms if shown.arm != BASELINE]
    return "#444444" if arm == BASELINE else COLOURS[others.index(arm) % len(COLOURS)]
