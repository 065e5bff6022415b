"""The warnings that a test of independence gives about itself. Each has a class, so that a caller can tell them apart.

This module loads no torch.
"""


class TooFewGroupsWarning(UserWarning):
    """The groups are so few that no dependence could reach a small p-value, so a large one is no all-clear."""


class ApproximateTestWarning(UserWarning):
    """The p-value is approximate, and on this data it may be too small."""


class LoneRowsWarning(UserWarning):
    """Most rows are in a given class with no other group to compare them with, so the test rests on the others."""
