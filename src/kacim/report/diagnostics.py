"""Scores that the report takes from a run's saved predictions: points of the ROC curve, and calibration."""

from collections.abc import Sequence

import numpy as np

from kacim.results import Predictions

DIAGNOSTICS = ("sensitivity_at_90", "sensitivity_at_95", "brier", "calibration_error")
BINS = 10


def diagnostics(predictions: Predictions, has_positive: bool) -> dict[str, float | None]:
    truth, probabilities = predictions.truth, predictions.probabilities
    classes = probabilities.shape[1]
    squares = np.square(probabilities - (truth[:, None] == np.arange(classes))).sum(1).mean()
    counts, claimed, observed = reliability([predictions])
    scores: dict[str, float | None] = {
        "brier": float(squares / 2 if classes == 2 else squares),  # for two classes, of the positive one alone
        "calibration_error": float(np.average(np.abs(claimed - observed), weights=counts)),
    }
    if has_positive and len(np.unique(truth)) == 2:
        false, true = roc_points(probabilities[:, 1], truth == 1)
        scores |= {f"sensitivity_at_{kept}": float(true[false <= (100 - kept) / 100].max()) for kept in (90, 95)}
    return scores


def roc_points(scores: np.ndarray, hit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates at every threshold. Tied scores share one."""
    _, threshold = np.unique(-scores, return_inverse=True)
    false, true = (np.concatenate([[0], np.bincount(threshold, side).cumsum()]) for side in (~hit, hit))
    return false / false[-1], true / true[-1]


def reliability(runs: Sequence[Predictions]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of probability that has images: their count, the mean probability, and the share that came true.

    The probability is the second class's where there are two, and else the predicted class's.
    """
    truth = np.concatenate([run.truth for run in runs])
    probabilities = np.concatenate([run.probabilities for run in runs])
    chosen = np.ones_like(truth) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    claimed = probabilities[np.arange(len(truth)), chosen]
    _, bins, counts = np.unique(np.minimum(claimed * BINS // 1, BINS - 1), return_inverse=True, return_counts=True)
    return counts, np.bincount(bins, claimed) / counts, np.bincount(bins, truth == chosen) / counts
