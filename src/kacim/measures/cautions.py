"""The warnings that a test of independence gives about itself. Each has a class, so that a caller can tell them apart.

This module loads no torch.
"""


class TooFewGroupsWarning(UserWarning):
    """The groups are so few that no dependence could reach a small p-value, so a large one is no all-clear."""


class ApproximateTestWarning(UserWarning):
    """The p-value is approximate, and on this data it may be too small."""


class LoneRowsWarning(UserWarning):
    """Most rows are in a given class with no other group to compare them with, so the test rests on the others."""


class FixedColumnWarning(UserWarning):
    """The given values fix a column, so it counts as a constant. A side with no other column gives κ = 0 and p = 1."""


def rough_sides_warning(sides: str) -> ApproximateTestWarning:
    """Return the warning that the named sides follow a given number too roughly for the regression on it."""
    return ApproximateTestWarning(
        f"p is approximate here, and the value may read high: {sides} both follow a given number in steps or cycles "
        "that no smooth curve fits. So a test among neighbouring rows had to reject too, which has less power."
    )
