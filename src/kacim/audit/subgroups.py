"""Each subgroup's counts, rates with 95% intervals by group, and quantiles of its scores."""

from statistics import NormalDist
from typing import Any

import numpy as np

from kacim.results.metrics import Predictions
from kacim.results.subgroup_aurocs import against_the_rest, wins
from kacim.tables.attributes import Subgroups

RATES = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
LEAST = 10  # images of a class, for a figure
_MOST_CLASSES_DRAWN = 10
_Z = NormalDist().inv_cdf(0.975)

Rate = tuple[float, np.ndarray, int]  # its value, each row's part in its error, and the fewest groups that it rests on


def subgroup_rows(p: Predictions, subgroups: Subgroups, groups: np.ndarray) -> list[dict[str, Any]]:
    found, classes = [], p.probabilities.shape[1]
    for index in np.unique(subgroups.indices).tolist():
        rows = subgroups.indices == index
        truth, scores, own = p.truth[rows], p.probabilities[rows], np.unique(groups[rows], return_inverse=True)[1]
        counts = np.bincount(truth, minlength=classes).tolist()
        quantiles = [
            np.quantile(scores[truth == label, 1 if classes == 2 else label], QUANTILES).tolist()
            if count >= LEAST
            else None
            for label, count in enumerate(counts * (classes <= _MOST_CLASSES_DRAWN))
        ]
        about = {"index": index, "value": subgroups.names[index], "groups": int(own.max()) + 1, "counts": counts}
        rates = {name: _with_interval(each, own) for name, each in _rates(truth, scores, own).items()}
        found.append(about | rates | {"quantiles": quantiles})
    return found


def _rates(truth: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> dict[str, list[Rate]]:
    """For each class against the rest that has enough images."""

    def mean(rows: np.ndarray, values: np.ndarray) -> Rate:
        errors = np.zeros(len(rows))
        errors[rows] = (values - values.mean()) / len(values)
        return float(values.mean()), errors, len(np.unique(groups[rows]))

    found: dict[str, list[Rate]] = {name: [] for name in RATES}
    predicted = scores.argmax(1)
    for label, positive, own in against_the_rest(truth, scores):
        above, below = own[positive], own[~positive]
        if len(above) >= LEAST:
            found["sensitivity"].append(mean(positive, predicted[positive] == label))
        if len(below) >= LEAST:
            found["specificity"].append(mean(~positive, predicted[~positive] != label))
        if min(len(above), len(below)) >= LEAST:  # DeLong's two components
            first = mean(positive, wins(above, below) / len(below))
            second = mean(~positive, 1 - wins(below, above) / len(above))
            found["auroc"].append((first[0], first[1] + second[1], min(first[2], second[2])))
    return found


def _with_interval(rates: list[Rate], groups: np.ndarray) -> list[float] | None:
    """The mean over classes, and Wilson's interval for as many independent images as would give its variance."""
    if not rates:
        return None
    values, errors, fewest = zip(*rates, strict=True)
    value, sums = float(np.mean(values)), np.bincount(groups, np.mean(errors, axis=0))
    variance = float(sums @ sums) * min(fewest) / max(1, min(fewest) - 1)
    size = value * (1 - value) / variance if variance > 1e-15 else min(fewest)
    centre, margin = value + _Z**2 / (2 * size), _Z * (value * (1 - value) / size + (_Z / (2 * size)) ** 2) ** 0.5
    return [value, *(min(1.0, max(0.0, (centre + sign * margin) / (1 + _Z**2 / size))) for sign in (-1, 1))]
