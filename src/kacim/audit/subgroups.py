"""Each subgroup's counts, its rates with 95% intervals by group, and the quantiles of its scores."""

import numpy as np

from kacim.audit.figures import RATES, Subgroup
from kacim.scoring.aurocs import class_estimate
from kacim.scoring.intervals import NORMAL_QUANTILE, Estimate, mean_estimate, mean_over_classes, wilson_interval
from kacim.scoring.predictions import POSITIVE, Predictions
from kacim.tables.attributes import Subgroups

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
LEAST_IMAGES = 10  # of a class, for a rate or for quantiles
_MOST_CLASSES_DRAWN = 10


def subgroup_rows(predictions: Predictions, subgroups: Subgroups) -> list[Subgroup]:
    """Return a row for each subgroup that has images."""
    rows = []
    for index in np.unique(subgroups.indices).tolist():
        members = predictions[np.flatnonzero(subgroups.indices == index)]
        counts = np.bincount(members.truth, minlength=members.class_count).tolist()
        group_count = len(set(members.groups))
        rows.append(Subgroup(index, subgroups.names[index], group_count, counts, _quantiles(members), *_rates(members)))
    return rows


def _quantiles(predictions: Predictions) -> list[list[float] | None]:
    """Return the `QUANTILES` of each class's images: of the positive score for two classes, else of their own."""
    if predictions.class_count > _MOST_CLASSES_DRAWN:
        return []
    quantiles = []
    for label in range(predictions.class_count):
        column = POSITIVE if predictions.class_count == 2 else label
        scores = predictions.scores[predictions.truth == label, column]
        quantiles.append(np.quantile(scores, QUANTILES).tolist() if len(scores) >= LEAST_IMAGES else None)
    return quantiles


def _rates(predictions: Predictions) -> list[list[float] | None]:
    """Return the `RATES` with their intervals. Each is the mean over the classes that have enough images."""
    by_class: dict[str, list[Estimate | None]] = {name: [] for name in RATES}
    for label, is_positive, scores in predictions.against_the_rest():
        has_enough_positives = is_positive.sum() >= LEAST_IMAGES
        has_enough_negatives = (~is_positive).sum() >= LEAST_IMAGES
        if has_enough_positives:
            by_class["sensitivity"].append(mean_estimate(is_positive, predictions.predicted[is_positive] == label))
        if has_enough_negatives:
            by_class["specificity"].append(mean_estimate(~is_positive, predictions.predicted[~is_positive] != label))
        if has_enough_positives and has_enough_negatives:
            by_class["auroc"].append(class_estimate(is_positive, scores))
    return [
        [rate.value, *wilson_interval(rate, predictions.group_indices, NORMAL_QUANTILE)] if rate else None
        for rate in map(mean_over_classes, by_class.values())
    ]
