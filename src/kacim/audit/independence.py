"""The audit's test: beyond the label, does a model's score depend on an attribute?

A large p-value clears an attribute only if the test could have given a small one. Where it could not, there is no
p-value, and the result has the reason.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kacim.audit.canonical import canonical_classes, canonical_order
from kacim.measures.cautions import ApproximateTestWarning, LoneRowsWarning, TooFewGroupsWarning
from kacim.plumbing.errors import Untestable
from kacim.scoring.paired import LEVEL
from kacim.scoring.predictions import Predictions

# Both are below the measure's defaults, as a study has a test for each run and attribute.
_PERMUTATIONS = 255
_STEPS = 10

# With fewer groups to compare than this, a control must show that the test has power.
_GROUPS_THAT_NEED_NO_CONTROL = 50
# The control is a score that copies the attribute. A real shortcut is noisier, so it must pass with room to spare.
_CONTROL_LEVEL = 0.01


@dataclass(frozen=True)
class ConditionalTest:
    """The conditional κ and its p-value, or the reason why there are none."""

    kappa: float | None = None
    pvalue: float | None = None
    reason: str | None = None  # completes "It could not be tested: …"
    caveats: list[str] = field(default_factory=list)  # whole sentences


def conditional_test(predictions: Predictions, values: np.ndarray, *, are_labels: bool) -> ConditionalTest:
    """Return the test of the scores against an attribute, given the label. The order of the rows does not matter.

    Args:
        predictions: Of n images. Of two classes, only the second's scores are used.
        values: The attribute. Either labels (n,), or numbers (n,) or (n, columns) with NaN where one is missing.
        are_labels: Which of the two it is.
    """
    truth = predictions.truth
    scores = predictions.scores
    groups = predictions.group_indices
    values = values.reshape(len(values), -1)
    has_value = ~np.isnan(values).any(axis=1)
    if not has_value.any():
        return ConditionalTest(reason="no image has a value of it")
    scores = scores[:, 1:] if scores.shape[1] == 2 else scores[:, canonical_classes(truth, scores)]
    sample = _Sample(truth[has_value], scores[has_value], groups[has_value], values[has_value], are_labels)
    sample = sample.in_canonical_order()

    if (sample.values == sample.values[0]).all():  # as when a site is left out
        return ConditionalTest(reason="the images have only one value of it")
    if sample.is_fixed_by_the_label():
        return ConditionalTest(reason="the images of each class have only one value of it")

    try:
        kappa, pvalue, cautions = sample.measure(sample.scores)
    except Untestable as error:
        return ConditionalTest(reason=error.reason)
    if TooFewGroupsWarning in cautions:
        return ConditionalTest(reason=f"{sample.group_count} groups are too few, however many images they have")
    if pvalue > LEVEL and LoneRowsWarning in cautions:
        return ConditionalTest(reason="most images are of a class that has a single group")
    if pvalue > LEVEL and not sample.has_power():
        return ConditionalTest(reason="too few groups of one class differ in it for even a strong shortcut to show")

    caveats = []
    if ApproximateTestWarning in cautions:
        caveats.append("The p-value is approximate, as the groups are few and some hold several classes.")
    if not has_value.all():
        caveats.append("The test leaves out the images that have no value.")
    return ConditionalTest(kappa, pvalue, caveats=caveats)


@dataclass(frozen=True)
class _Sample:
    """The n rows that are tested."""

    truth: np.ndarray  # (n,)
    scores: np.ndarray  # (n, columns)
    groups: np.ndarray  # (n,)
    values: np.ndarray  # (n, columns); labels have one column
    are_labels: bool

    @property
    def group_count(self) -> int:
        """Return the number of groups."""
        return len(np.unique(self.groups))

    def in_canonical_order(self) -> "_Sample":
        """Return the rows in canonical order, with labels and groups numbered as they appear in it."""
        if self.are_labels:
            order = canonical_order(self.scores, [self.truth, self.values[:, 0]], self.groups)
            values = pd.factorize(self.values[order, 0])[0][:, None]
        else:
            order = canonical_order(np.hstack([self.scores, self.values]), [self.truth], self.groups)
            values = self.values[order]
        truth = pd.factorize(self.truth[order])[0]
        groups = pd.factorize(self.groups[order])[0]
        return _Sample(truth, self.scores[order], groups, values, self.are_labels)

    def is_fixed_by_the_label(self) -> bool:
        """Return whether every row has the same value as the first row of its class."""
        _, first_rows, class_indices = np.unique(self.truth, return_index=True, return_inverse=True)
        return bool((self.values == self.values[first_rows][class_indices]).all())

    def has_power(self) -> bool:
        """Return whether the test could find a strong dependence in these rows.

        With few groups to compare, it must find the strongest there is: that of the attribute on itself.
        """
        if self.groups_to_compare() >= _GROUPS_THAT_NEED_NO_CONTROL:
            return True
        _, control_pvalue, _ = self.measure(self.values.astype(float))
        return control_pvalue <= _CONTROL_LEVEL

    def groups_to_compare(self) -> int:
        """Return how many groups differ from the most common value of their class. The test rests on these."""
        _, value_indices = np.unique(self.values, axis=0, return_inverse=True)
        rows = pd.DataFrame({"label": self.truth, "value": value_indices.reshape(-1), "group": self.groups})
        group_counts = rows.groupby(["label", "value"])["group"].nunique()
        with_the_most_common_value = group_counts.groupby("label").max().sum()
        # A group with several values was counted for each.
        return min(self.group_count, int(group_counts.sum() - with_the_most_common_value))

    def measure(self, scores: np.ndarray) -> tuple[float, float, set[type[Warning]]]:
        """Return κ of `scores` and the attribute given the label, its p-value, and the kinds of warning it gave."""
        from kacim.measures.dependence import dependence  # only now, as a stored audit needs no torch

        attribute = pd.Categorical(self.values[:, 0]) if self.are_labels else self.values
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = dependence(
                scores,
                attribute,
                groups=self.groups,
                given=pd.Categorical(self.truth),
                permutations=_PERMUTATIONS,
                steps=_STEPS,
            )
        assert result.pvalue is not None  # as there are permutations
        return result.value, result.pvalue, {warning.category for warning in caught}
