"""Scores from a run's test probabilities. To add a metric, add an entry to `METRICS`.

The scores equal scikit-learn's, whose import and checks would take most of a report's time with many classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

import numpy as np

from kacim.results.subgroup_aurocs import subgroup_aurocs

_CALIBRATION_BINS = 10
_NEGATIVE = 0  # the class indices, where there are two classes
_POSITIVE = 1


@dataclass(frozen=True)
class Predictions:
    """A model's probabilities for some images, with the counts and curves that several metrics share."""

    paths: Sequence[str]
    groups: Sequence[str | int]
    truth: np.ndarray  # (n,) class indices; a positive class has index 1
    probabilities: np.ndarray  # (n, classes)
    nuisance: np.ndarray | None = None  # (n,) subgroups, in a study that has a nuisance

    @property
    def class_count(self) -> int:
        return int(self.probabilities.shape[1])

    @cached_property
    def by_nuisance(self) -> dict[str, float | None]:
        """The AUROCs that take the nuisance into account, by their names. There are none without a nuisance."""
        if self.nuisance is None:
            return {}
        return subgroup_aurocs(self.truth, self.probabilities, self.nuisance)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The counts of images, (classes, classes), with a row for each true class."""
        shape = (self.class_count, self.class_count)
        predicted = self.probabilities.argmax(axis=1)
        cells = np.ravel_multi_index((self.truth, predicted), shape)
        return np.bincount(cells, minlength=self.class_count**2).reshape(shape)

    @cached_property
    def recalls(self) -> dict[int, float]:
        """The recall of each class that has images."""
        return {label: row[label] / row.sum() for label, row in enumerate(self.confusion) if row.any()}

    @cached_property
    def rocs(self) -> dict[int, np.ndarray]:
        """The ROC curve, (2, points), of each class that has images, against the rest. A lone class has none."""
        present_labels = list(self.recalls)
        if len(present_labels) < 2:
            return {}
        return {label: _roc(self.truth == label, self.probabilities[:, label]) for label in present_labels}

    @property
    def macro_rocs(self) -> list[np.ndarray]:
        """The curves whose mean area is the AUROC. With two classes, that is the second's alone."""
        if self.class_count == 2 and self.rocs:
            return [self.rocs[_POSITIVE]]
        return list(self.rocs.values())


def _roc(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the false and the true positive rates, (2, points), from (0, 0) on, with a point for each score."""
    order = np.argsort(-scores)
    # Images with equal scores pass a threshold together, so only the last of them gives a point.
    is_last_of_its_score = np.append(np.diff(scores[order]) != 0, True)
    last_places = np.flatnonzero(is_last_of_its_score)
    called_positive = np.append(0, last_places + 1)
    true_positives = np.append(0, is_positive[order].cumsum()[last_places])
    false_positives = called_positive - true_positives
    return np.array([false_positives / false_positives[-1], true_positives / true_positives[-1]])


def _area(roc: np.ndarray) -> float:
    """Return the area under a ROC curve, by trapezoids."""
    false_rates, true_rates = roc
    return float(np.diff(false_rates) @ (true_rates[1:] + true_rates[:-1]) / 2)


def _accuracy(predictions: Predictions) -> float:
    return float(predictions.confusion.trace() / len(predictions.truth))


def _balanced_accuracy(predictions: Predictions) -> float | None:
    """Return the mean recall of the classes that have images, or None if only one has."""
    if len(predictions.recalls) < 2:
        return None
    return fmean(predictions.recalls.values())


def _auroc(predictions: Predictions) -> float | None:
    if not predictions.rocs:
        return None
    return fmean(_area(roc) for roc in predictions.macro_rocs)


def _balanced_auroc(predictions: Predictions) -> float | None:
    return predictions.by_nuisance["auroc_balanced"]


def _worst_pair_auroc(predictions: Predictions) -> float | None:
    return predictions.by_nuisance["auroc_worst_pair"]


def _sensitivity(predictions: Predictions) -> float | None:
    return predictions.recalls.get(_POSITIVE)


def _specificity(predictions: Predictions) -> float | None:
    return predictions.recalls.get(_NEGATIVE)


def _sensitivity_at(specificity_percent: int, predictions: Predictions) -> float | None:
    """Return the highest sensitivity of any threshold that keeps this specificity."""
    if not predictions.rocs:
        return None
    false_rates, true_rates = predictions.rocs[_POSITIVE]
    keeps_specificity = false_rates <= (100 - specificity_percent) / 100
    return float(true_rates[keeps_specificity].max())


def _brier_score(predictions: Predictions) -> float:
    """Return the mean squared error of the probabilities. With two classes, it is that of the positive one alone."""
    one_hot = predictions.truth[:, None] == np.arange(predictions.class_count)
    squared_error = np.square(predictions.probabilities - one_hot).sum(axis=1).mean()
    if predictions.class_count == 2:
        return float(squared_error / 2)
    return float(squared_error)


def _calibration_error(predictions: Predictions) -> float:
    """Return the gap between probability and frequency in each bin, averaged over the images."""
    counts, claimed, observed = reliability(predictions)
    return float(np.abs(claimed - observed).sum() / counts.sum())


@dataclass(frozen=True)
class Metric:
    """A score of a run, and where it applies."""

    title: str
    compute: Callable[[Predictions], float | None]  # It returns None where the score is undefined.
    main: bool = True  # If not, it is in the report's second table.
    needs_positive: bool = False  # Without a positive class, it is undefined.
    needs_nuisance: bool = False  # Without a nuisance, it is left out.
    lower_is_better: bool = False


METRICS = {
    "accuracy": Metric("Accuracy", _accuracy),
    "balanced_accuracy": Metric("Balanced accuracy", _balanced_accuracy),
    "auroc": Metric("AUROC", _auroc),
    "auroc_balanced": Metric("Balanced AUROC", _balanced_auroc, needs_nuisance=True),
    "auroc_worst_pair": Metric("Worst pair", _worst_pair_auroc, needs_nuisance=True),
    "sensitivity": Metric("Sensitivity", _sensitivity, needs_positive=True),
    "specificity": Metric("Specificity", _specificity, needs_positive=True),
    "sensitivity_at_90": Metric(
        "Sensitivity at 90% specificity", partial(_sensitivity_at, 90), main=False, needs_positive=True
    ),
    "sensitivity_at_95": Metric(
        "Sensitivity at 95% specificity", partial(_sensitivity_at, 95), main=False, needs_positive=True
    ),
    "brier": Metric("Brier score", _brier_score, main=False, lower_is_better=True),
    "calibration_error": Metric("Calibration error", _calibration_error, main=False, lower_is_better=True),
}


def in_a_sentence(metric: str) -> str:
    """Return a metric's title as it is written in the middle of a sentence."""
    return METRICS[metric].title.replace("Balanced", "balanced")


def scores(predictions: Predictions, has_positive: bool, main_only: bool = False) -> dict[str, float | None]:
    """Return the value of each of the `METRICS`, or None where it is undefined."""
    values: dict[str, float | None] = {}
    for name, metric in METRICS.items():
        if main_only and not metric.main:
            continue
        if metric.needs_nuisance and predictions.nuisance is None:
            continue
        if metric.needs_positive and not has_positive:
            values[name] = None
            continue
        value = metric.compute(predictions)
        values[name] = None if value is None else float(value)
    return values


def reliability(predictions: Predictions) -> np.ndarray:
    """Return (3, 10): for each tenth of probability, its images, their summed probability, and how many came true.

    The probability is the second class's where there are two, and otherwise the predicted class's.
    """
    if predictions.class_count == 2:
        claimed_labels = np.full_like(predictions.truth, _POSITIVE)
    else:
        claimed_labels = predictions.probabilities.argmax(axis=1)
    claimed = predictions.probabilities[np.arange(len(claimed_labels)), claimed_labels]
    came_true = predictions.truth == claimed_labels

    # A probability of exactly 1 belongs to the last bin.
    bins = np.minimum(claimed * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    sum_by_bin = partial(np.bincount, bins, minlength=_CALIBRATION_BINS)
    return np.array([sum_by_bin(), sum_by_bin(weights=claimed), sum_by_bin(weights=came_true)])


CLASS_METRICS = {
    "recall": "Recall",
    "precision": "Precision",
    "f1": "F1",
    "auroc": "AUROC",
    "average_precision": "Average precision",
}


def class_scores(predictions: Predictions) -> list[dict[str, float | None]]:
    """Return the `CLASS_METRICS` of each class against the rest. A class that is never predicted has no precision."""
    correct_counts = predictions.confusion.diagonal().tolist()
    true_counts = predictions.confusion.sum(axis=1).tolist()
    predicted_counts = predictions.confusion.sum(axis=0).tolist()
    rows = []
    for label, correct in enumerate(correct_counts):
        has_roc = label in predictions.rocs
        rows.append(
            {
                "recall": _share(correct, true_counts[label]),
                "precision": _share(correct, predicted_counts[label]),
                "f1": _share(2 * correct, true_counts[label] + predicted_counts[label]),
                "auroc": _area(predictions.rocs[label]) if has_roc else None,
                "average_precision": _average_precision(predictions, label) if has_roc else None,
            }
        )
    return rows


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _average_precision(predictions: Predictions, label: int) -> float:
    """Return the precision at each threshold, weighted by the recall that the threshold adds."""
    positives = predictions.confusion[label].sum()
    negatives = len(predictions.truth) - positives
    false_rates, true_rates = predictions.rocs[label]
    # The curve's first point calls no image positive, so it has no precision.
    true_positives = true_rates[1:] * positives
    false_positives = false_rates[1:] * negatives
    precisions = true_positives / (true_positives + false_positives)
    return float(np.diff(true_rates) @ precisions)
