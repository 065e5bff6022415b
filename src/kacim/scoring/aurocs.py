"""The AUROC, over all pairs of a positive and a negative image or over chosen ones, with the terms of its interval.

`subgroups` holds each image's subgroup, such as its site, as an index: (n,), or (n, classes) where each of more than
two classes has subgroups of its own. With more than two classes, every figure is the mean over one class against the
rest. A class that has images and lacks a figure leaves its mean undefined, as it may be the very one with a shortcut.
"""

from collections.abc import Collection
from dataclasses import dataclass, fields

import numpy as np

from kacim.scoring.intervals import NORMAL_QUANTILE, Estimate, mean_estimate, mean_of_known, mean_over_classes
from kacim.scoring.predictions import Predictions

CHANCE = 0.5
_LEAST_IN_A_PAIR = 20  # positives, or negatives, of a subgroup that counts for the worst pair
# The effective images of a class are few if they are under the first number, or if they are under the second
# because the weights cost the class more than half of its images.
_ALWAYS_FEW_IMAGES = 30
_FEW_IMAGES = 100


@dataclass(frozen=True)
class SubgroupAurocs:
    """The AUROCs that take the subgroups into account. One that has no pair of images to compare is None."""

    within: Estimate | None  # over the pairs that share a subgroup
    balanced: Estimate | None  # with weights that make label and subgroup independent
    worst_pair: float | None  # the least, of one subgroup's positives against one subgroup's negatives


def wins(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Return, for each positive's score, the number of negatives that score below it. A tie counts as half."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left")
    below_or_tied = np.searchsorted(ordered, positives, "right")
    return (below + below_or_tied) / 2


def weighted_wins(positives: np.ndarray, negatives: np.ndarray, negative_weights: np.ndarray) -> np.ndarray:
    """Return, for each positive's score, the total weight of the negatives below it. A tie counts as half."""
    order = np.argsort(negatives)
    ordered = negatives[order]
    weight_of_lowest = np.append(0, np.cumsum(negative_weights[order]))
    below = weight_of_lowest[np.searchsorted(ordered, positives, "left")]
    below_or_tied = weight_of_lowest[np.searchsorted(ordered, positives, "right")]
    return np.asarray((below + below_or_tied) / 2)


def class_auroc(is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the AUROC of one class's scores (n,), or None unless there are positive and negative images."""
    if is_positive.all() or not is_positive.any():
        return None
    negatives = scores[~is_positive]
    return float(wins(scores[is_positive], negatives).mean() / len(negatives))


def standard_error_of_chance(positives: int, negatives: int) -> float:
    """Return the standard error of the AUROC of scores that tell nothing, which is Mann and Whitney's."""
    return float(np.sqrt((positives + negatives + 1) / (12 * positives * negatives)))


def low_end_by_chance(value: float, is_positive: np.ndarray, groups: np.ndarray) -> float:
    """Return the lower end of a 95% interval of an AUROC, from that standard error for so many groups (n,)."""
    positives, negatives = (len(np.unique(groups[side])) for side in (is_positive, ~is_positive))
    return value - NORMAL_QUANTILE * standard_error_of_chance(positives, negatives)


def auroc(predictions: Predictions) -> float | None:
    """Return the ordinary AUROC, over all pairs. It is None where the images have a single class."""
    return mean_of_known(class_auroc(is_positive, scores) for _, is_positive, scores in predictions.against_the_rest())


def class_estimate(is_positive: np.ndarray, scores: np.ndarray) -> Estimate | None:
    """Return `class_auroc`, with DeLong's two components as its terms."""
    value = class_auroc(is_positive, scores)
    if value is None:
        return None
    positives = scores[is_positive]
    negatives = scores[~is_positive]
    of_positives = mean_estimate(is_positive, wins(positives, negatives) / len(negatives))
    of_negatives = mean_estimate(~is_positive, 1 - wins(negatives, positives) / len(positives))
    return Estimate(value, of_positives.errors + of_negatives.errors, [is_positive, ~is_positive])


def pooled_estimate(predictions: Predictions) -> Estimate | None:
    """Return `auroc` with its terms."""
    classes = predictions.against_the_rest()
    return mean_over_classes(class_estimate(is_positive, scores) for _, is_positive, scores in classes)


def subgroup_estimates(predictions: Predictions, subgroups: np.ndarray) -> SubgroupAurocs:
    """Return the within, balanced and worst-pair AUROCs."""
    return mean_of_classes(estimates_by_class(predictions, subgroups).values())


def estimates_by_class(predictions: Predictions, subgroups: np.ndarray) -> dict[int, SubgroupAurocs]:
    """Return those AUROCs of each class that has images, against the rest. Of two classes, only of the second."""
    by_class = {}
    for label, is_positive, scores in predictions.against_the_rest():
        if is_positive.any():
            pairs = _Pairs(is_positive, scores, _subgroups_of_class(subgroups, label))
            by_class[label] = SubgroupAurocs(pairs.within(), pairs.balanced(), pairs.worst())
    return by_class


def mean_of_classes(by_class: Collection[SubgroupAurocs]) -> SubgroupAurocs:
    """Return the mean of each figure that every one of the classes has."""
    within, balanced, worst = ([getattr(aurocs, field.name) for aurocs in by_class] for field in fields(SubgroupAurocs))
    return SubgroupAurocs(
        None if None in within else mean_over_classes(within),
        None if None in balanced else mean_over_classes(balanced),
        None if None in worst else mean_of_known(worst),
    )


def effective_images(predictions: Predictions, subgroups: np.ndarray) -> list[float | None]:
    """Return each class's effective number of images, (Σw)² / Σw², under the weights of the balanced AUROC.

    It is None for a class that shares no subgroup with another class.
    """
    effective_counts: list[float | None] = []
    for label in range(predictions.class_count):
        positive_counts, negative_counts = _counts(predictions.truth == label, _subgroups_of_class(subgroups, label))
        sizes = _sizes_with_both_classes(positive_counts, negative_counts)
        if not sizes.any():
            effective_counts.append(None)
            continue
        weights = sizes / np.maximum(positive_counts, 1)  # of one positive in each subgroup
        effective_counts.append(float((positive_counts @ weights) ** 2 / (positive_counts @ weights**2)))
    return effective_counts


def rests_on_few_images(effective_count: float | None, image_count: float) -> bool:
    """Return whether a class of `image_count` images has too few effective ones to trust the balanced AUROC."""
    if effective_count is None:
        return False
    return effective_count < _ALWAYS_FEW_IMAGES or effective_count < min(_FEW_IMAGES, image_count / 2)


def _subgroups_of_class(subgroups: np.ndarray, label: int) -> np.ndarray:
    """Return the subgroups (n,) that the class's AUROCs use."""
    return subgroups if subgroups.ndim == 1 else subgroups[:, label]


def _counts(is_positive: np.ndarray, subgroups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each subgroup's number of positives, and its number of negatives."""
    subgroup_count = subgroups.max() + 1
    positive_counts = np.bincount(subgroups[is_positive], minlength=subgroup_count)
    negative_counts = np.bincount(subgroups[~is_positive], minlength=subgroup_count)
    return positive_counts, negative_counts


def _sizes_with_both_classes(positive_counts: np.ndarray, negative_counts: np.ndarray) -> np.ndarray:
    """Return each subgroup's number of images, or 0 where it lacks a class, as no weights can balance it then."""
    has_both = (positive_counts > 0) & (negative_counts > 0)
    return np.where(has_both, positive_counts + negative_counts, 0)


class _Pairs:
    """The pairs of a positive and a negative image, for one class against the rest. All arguments are (n,)."""

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray, subgroups: np.ndarray) -> None:
        self.is_positive = is_positive
        self.scores = scores
        self.subgroups = subgroups
        self.positive_counts, self.negative_counts = _counts(is_positive, subgroups)
        self.sizes = _sizes_with_both_classes(self.positive_counts, self.negative_counts)

        # In these tables, row s and column t are of subgroup s's positives against subgroup t's negatives.
        self.pair_counts = np.outer(self.positive_counts, self.negative_counts)
        self.pairs_won = self._count_pairs_won()
        self.aurocs = self.pairs_won / np.maximum(self.pair_counts, 1)

    def _count_pairs_won(self) -> np.ndarray:
        """Return the table (subgroups, subgroups) of the pairs in which the positive has the higher score."""
        order = np.argsort(self.scores)  # searches in order are quicker
        positives = order[self.is_positive[order]]
        negatives = order[~self.is_positive[order]]
        positive_scores = self.scores[positives]
        positive_subgroups = self.subgroups[positives]
        negative_subgroups = self.subgroups[negatives]
        subgroup_count = len(self.sizes)
        columns = []
        for subgroup in range(subgroup_count):
            negative_scores = self.scores[negatives[negative_subgroups == subgroup]]
            columns.append(np.bincount(positive_subgroups, wins(positive_scores, negative_scores), subgroup_count))
        return np.column_stack(columns)

    def worst(self) -> float | None:
        """Return the least AUROC of one subgroup's positives against one subgroup's negatives, if large enough."""
        has_enough_positives = self.positive_counts >= _LEAST_IN_A_PAIR
        has_enough_negatives = self.negative_counts >= _LEAST_IN_A_PAIR
        aurocs = self.aurocs[has_enough_positives][:, has_enough_negatives]
        return float(aurocs.min()) if aurocs.size else None

    def within(self) -> Estimate | None:
        """Return the AUROC over the pairs that share a subgroup."""
        pair_count = self.pair_counts.trace()
        if not pair_count:
            return None
        value = float(self.pairs_won.trace() / pair_count)

        # An image's term is how many more of its own pairs are ranked rightly than the value predicts.
        errors = np.zeros(len(self.scores))
        for subgroup in np.flatnonzero(self.sizes):
            rows = np.flatnonzero(self.subgroups == subgroup)
            positives = rows[self.is_positive[rows]]
            negatives = rows[~self.is_positive[rows]]
            right_of_positives = wins(self.scores[positives], self.scores[negatives])
            right_of_negatives = len(positives) - wins(self.scores[negatives], self.scores[positives])
            errors[positives] = (right_of_positives - value * len(negatives)) / pair_count
            errors[negatives] = (right_of_negatives - value * len(positives)) / pair_count
        return Estimate(value, errors, self._samples())

    def balanced(self) -> Estimate | None:
        """Return the AUROC under the weights p(y) p(s) / p(y, s), which give a subgroup one share of both classes."""
        total = self.sizes.sum()
        if not total:
            return None
        value = float(self.sizes @ self.aurocs @ self.sizes / total**2)

        shares = self.sizes / total
        positive_subgroups = self.subgroups[self.is_positive]
        negative_subgroups = self.subgroups[~self.is_positive]
        positive_weights = shares[positive_subgroups] / self.positive_counts[positive_subgroups]
        negative_weights = shares[negative_subgroups] / self.negative_counts[negative_subgroups]

        # An image's placement is the weighted share of its pairs that are ranked rightly.
        positive_scores = self.scores[self.is_positive]
        negative_scores = self.scores[~self.is_positive]
        positive_placements = weighted_wins(positive_scores, negative_scores, negative_weights)
        negative_placements = 1 - weighted_wins(negative_scores, positive_scores, positive_weights)
        mean_of_positives = self.aurocs @ shares  # (subgroups,)
        mean_of_negatives = shares @ self.aurocs

        # An image moves the mean placement of its own class in its own subgroup ...
        errors = np.zeros(len(self.scores))
        errors[self.is_positive] = positive_weights * (positive_placements - mean_of_positives[positive_subgroups])
        errors[~self.is_positive] = negative_weights * (negative_placements - mean_of_negatives[negative_subgroups])
        # ... and it adds to that subgroup's share, among the positives and among the negatives.
        share_errors = np.where(self.sizes > 0, (mean_of_positives + mean_of_negatives - 2 * value) / total, 0)
        errors += share_errors[self.subgroups]
        return Estimate(value, errors, self._samples())

    def _samples(self) -> list[np.ndarray]:
        """Return the masks of the positives and of the negatives in the subgroups that have both."""
        is_used = self.sizes[self.subgroups] > 0
        return [is_used & self.is_positive, is_used & ~self.is_positive]
