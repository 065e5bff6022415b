"""Each subgroup's counts, its rates with 95% intervals by group, and the quantiles of its scores."""

from statistics import NormalDist
from typing import Any

import numpy as np

from kacim.results.intervals import Estimate, mean_estimate, mean_over_classes, wilson_interval
from kacim.results.metrics import Predictions
from kacim.results.subgroup_aurocs import against_the_rest, auroc_of_class
from kacim.tables.attributes import Subgroups

RATES = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}  # name → title
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
LEAST_IMAGES = 10  # of a class, for a rate or for quantiles
_MOST_CLASSES_DRAWN = 10
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)


def subgroup_rows(predictions: Predictions, subgroups: Subgroups, groups: np.ndarray) -> list[dict[str, Any]]:
    """Return a row for each subgroup that has images, given each image's group (n,) as a whole number.

    A row has the subgroup's `index` and `value`, its number of `groups`, the `counts` of its classes, each of the
    `RATES` as [value, low, high], and each class's `quantiles`. What rests on too few images is None.
    """
    class_count = predictions.probabilities.shape[1]
    rows = []
    for index in np.unique(subgroups.indices).tolist():
        is_member = subgroups.indices == index
        truth = predictions.truth[is_member]
        scores = predictions.probabilities[is_member]
        distinct_groups, group_indices = np.unique(groups[is_member], return_inverse=True)

        row = {
            "index": index,
            "value": subgroups.names[index],
            "groups": len(distinct_groups),
            "counts": np.bincount(truth, minlength=class_count).tolist(),
            "quantiles": _quantiles(truth, scores),
        }
        for name, estimate in _rates(truth, scores).items():
            row[name] = _with_interval(estimate, group_indices)
        rows.append(row)
    return rows


def _quantiles(truth: np.ndarray, scores: np.ndarray) -> list[list[float] | None]:
    """Return the `QUANTILES` of each class's images: of the positive score for two classes, else of their own."""
    class_count = scores.shape[1]
    if class_count > _MOST_CLASSES_DRAWN:
        return []
    quantiles = []
    for label in range(class_count):
        column = 1 if class_count == 2 else label
        class_scores = scores[truth == label, column]
        has_enough = len(class_scores) >= LEAST_IMAGES
        quantiles.append(np.quantile(class_scores, QUANTILES).tolist() if has_enough else None)
    return quantiles


def _rates(truth: np.ndarray, scores: np.ndarray) -> dict[str, Estimate | None]:
    """Return the `RATES`, each as the mean over the classes that have enough images, against the rest."""
    by_class: dict[str, list[Estimate | None]] = {name: [] for name in RATES}
    predicted = scores.argmax(axis=1)
    for label, is_positive, class_scores in against_the_rest(truth, scores):
        has_enough_positives = is_positive.sum() >= LEAST_IMAGES
        has_enough_negatives = (~is_positive).sum() >= LEAST_IMAGES
        if has_enough_positives:
            by_class["sensitivity"].append(mean_estimate(is_positive, predicted[is_positive] == label))
        if has_enough_negatives:
            by_class["specificity"].append(mean_estimate(~is_positive, predicted[~is_positive] != label))
        if has_enough_positives and has_enough_negatives:
            by_class["auroc"].append(auroc_of_class(is_positive, class_scores))
    return {name: mean_over_classes(estimates) for name, estimates in by_class.items()}


def _with_interval(estimate: Estimate | None, group_indices: np.ndarray) -> list[float] | None:
    """Return the rate and the two ends of its 95% interval."""
    if estimate is None:
        return None
    return [estimate.value, *wilson_interval(estimate, group_indices, _NORMAL_QUANTILE)]
