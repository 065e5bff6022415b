"""The warnings that a test of independence gives about itself. Each has a class, so that a caller can tell them apart.

This module loads no torch.
"""

import math


class TooFewGroupsWarning(UserWarning):
    """The groups are so few that no dependence could reach a small p-value, so a large one is no all-clear."""


class ApproximateTestWarning(UserWarning):
    """The p-value is approximate, and on this data it may be too small."""


class LoneRowsWarning(UserWarning):
    """Most rows are in a given class with no other group to compare them with, so the test rests on the others."""


class FixedColumnWarning(UserWarning):
    """The given values fix a column, so it counts as a constant. A side with no other column gives κ = 0 and p = 1."""


def rough_sides_warning(sides: str, pvalue: float) -> ApproximateTestWarning:
    """Return the warning that the named sides follow the given numbers too roughly for the regression on those."""
    if math.isnan(pvalue):
        return ApproximateTestWarning(
            f"There is no p-value, and the value may read high: {sides} both follow a mix of the given numbers in a "
            "way that no smooth curve fits, which would pass for dependence. If you know the mix, such as a ratio, "
            "give it as the only number."
        )
    return ApproximateTestWarning(
        f"The value may read high: {sides} both follow a given number in steps or cycles that no smooth curve fits. "
        "So a test among neighbouring rows had to reject too, which has less power."
    )
