"""An arm's colour, the same in every figure."""

from kacim.report.summary import Summary
from kacim.results import BASELINE, Arm

# Okabe and Ito's six, then five of Paul Tol's: both sets stay apart for colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AA4499"),
)


def arm_colour(summary: Summary, arm: Arm) -> str:
    others = [shown.arm for shown in summary.arms if shown.arm != BASELINE]
    return "#444444" if arm == BASELINE else COLOURS[others.index(arm) % len(COLOURS)]
