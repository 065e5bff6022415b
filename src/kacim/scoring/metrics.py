"""Scores from predictions. To add a metric, add an entry to `METRICS`.

The scores equal scikit-learn's, whose import and checks would take most of a report's time with many classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from kacim.scoring.aurocs import auroc, class_auroc, subgroup_estimates
from kacim.scoring.intervals import mean_of_known
from kacim.scoring.predictions import NEGATIVE, POSITIVE, Predictions

_CALIBRATION_BINS = 10


def roc_curve(predictions: Predictions, label: int) -> np.ndarray | None:
    """Return a class's false and true positive rates, (2, points), from (0, 0) on, with a point for each score.

    It is None unless the images are of this class and of others.
    """
    scores = predictions.ranking(label)
    order = np.argsort(-scores)
    # Images with equal scores pass a threshold together, so only the last of them gives a point.
    is_last_of_its_score = np.append(np.diff(scores[order]) != 0, True)
    last_places = np.flatnonzero(is_last_of_its_score)
    called_positive = np.append(0, last_places + 1)
    true_positives = np.append(0, (predictions.truth[order] == label).cumsum()[last_places])
    false_positives = called_positive - true_positives
    if not (true_positives[-1] and false_positives[-1]):
        return None
    return np.array([false_positives / false_positives[-1], true_positives / true_positives[-1]])


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _accuracy(predictions: Predictions) -> float | None:
    return _share(predictions.confusion.trace(), len(predictions.truth))


def _recall(label: int, predictions: Predictions) -> float | None:
    return _share(predictions.confusion[label, label], predictions.confusion[label].sum())


def _balanced_accuracy(predictions: Predictions) -> float | None:
    """Return the mean recall of the classes that have images, or None if only one has."""
    labels = np.unique(predictions.truth)
    return mean_of_known(_recall(label, predictions) for label in labels) if len(labels) > 1 else None


def _balanced_auroc(predictions: Predictions) -> float | None:
    assert predictions.nuisance is not None
    estimate = subgroup_estimates(predictions, predictions.nuisance).balanced
    return estimate.value if estimate else None


def _worst_pair_auroc(predictions: Predictions) -> float | None:
    assert predictions.nuisance is not None
    return subgroup_estimates(predictions, predictions.nuisance).worst_pair


def _sensitivity_at(specificity_percent: int, predictions: Predictions) -> float | None:
    """Return the highest sensitivity of any threshold that keeps this specificity."""
    curve = roc_curve(predictions, POSITIVE)
    if curve is None:
        return None
    false_rates, true_rates = curve
    keeps_specificity = false_rates <= (100 - specificity_percent) / 100
    return float(true_rates[keeps_specificity].max())


def _brier_score(predictions: Predictions) -> float:
    """Return the mean squared error of the probabilities. With two classes, it is that of the positive one alone."""
    one_hot = predictions.truth[:, None] == np.arange(predictions.class_count)
    squared_error = np.square(predictions.scores - one_hot).sum(axis=1).mean()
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
    "auroc": Metric("AUROC", auroc),
    "auroc_balanced": Metric("Balanced AUROC", _balanced_auroc, needs_nuisance=True),
    "auroc_worst_pair": Metric("Worst pair", _worst_pair_auroc, needs_nuisance=True),
    "sensitivity": Metric("Sensitivity", partial(_recall, POSITIVE), needs_positive=True),
    "specificity": Metric("Specificity", partial(_recall, NEGATIVE), needs_positive=True),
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


def metric_values(predictions: Predictions, has_positive: bool, main_only: bool = False) -> dict[str, float | None]:
    """Return the value of each of the `METRICS`, or None where it is undefined."""
    values: dict[str, float | None] = {}
    for name, metric in METRICS.items():
        is_left_out = (main_only and not metric.main) or (metric.needs_nuisance and predictions.nuisance is None)
        if not is_left_out:
            values[name] = metric.compute(predictions) if has_positive or not metric.needs_positive else None
    return values


def reliability(predictions: Predictions) -> np.ndarray:
    """Return (3, 10): for each tenth of probability, its images, their summed probability, and how many came true.

    The probability is the second class's where there are two, and otherwise the predicted class's.
    """
    if predictions.class_count == 2:
        claimed_labels = np.full_like(predictions.truth, POSITIVE)
    else:
        claimed_labels = predictions.scores.argmax(axis=1)
    claimed = predictions.scores[np.arange(len(claimed_labels)), claimed_labels]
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
    rows = []
    for label, correct in enumerate(predictions.confusion.diagonal()):
        is_positive = predictions.truth == label
        predicted_count = predictions.confusion[:, label].sum()
        rows.append(
            {
                "recall": _recall(label, predictions),
                "precision": _share(correct, predicted_count),
                "f1": _share(2 * correct, is_positive.sum() + predicted_count),
                "auroc": class_auroc(is_positive, predictions.ranking(label)),
                "average_precision": _average_precision(roc_curve(predictions, label), is_positive.mean()),
            }
        )
    return rows


def _average_precision(curve: np.ndarray | None, positive_share: float) -> float | None:
    """Return the precision at each point of a ROC curve, weighted by the recall that the point adds."""
    if curve is None:
        return None
    false_rates, true_rates = curve
    # The curve's first point calls no image positive, so it has no precision.
    true_positives = true_rates[1:] * positive_share
    false_positives = false_rates[1:] * (1 - positive_share)
    return float(np.diff(true_rates) @ (true_positives / (true_positives + false_positives)))
