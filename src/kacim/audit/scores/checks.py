"""Signs that a model's scores do not mean what they were taken to mean."""

import math
from collections.abc import Iterator

import numpy as np

from kacim.audit.scores.scales import are_probabilities
from kacim.results.subgroup_aurocs import wins

# An AUROC is far below chance if it is under this, and also this many standard errors under one half.
_FAR_BELOW = 0.45
_STANDARD_ERRORS = 2


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the AUROC of scores (n,) for the rows that are positive against the rest."""
    negatives = scores[~is_positive]
    return float(wins(scores[is_positive], negatives).mean() / len(negatives))


def runs_backwards(scores: np.ndarray, is_positive: np.ndarray) -> bool:
    """Return whether the positive rows have the lower scores, by more than a useless model would by chance."""
    positives = np.count_nonzero(is_positive)
    negatives = len(is_positive) - positives
    # This is the standard error of the Mann-Whitney statistic when the scores tell nothing.
    standard_error = math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
    very_low = 0.25  # a few rows have a large standard error, but deserve the same doubt
    limit = min(_FAR_BELOW, max(very_low, 0.5 - _STANDARD_ERRORS * standard_error))
    return auroc(scores, is_positive) < limit


def doubts_about_model(model: str, scores: np.ndarray, truth: np.ndarray, classes: list[str]) -> Iterator[str]:
    """Yield warnings about a model's scores, (n, classes), as `PredictionTable` holds them."""
    if len(classes) > 2:
        mean_auroc = np.mean([auroc(scores[:, index], truth == index) for index in range(len(classes))])
        if mean_auroc < _FAR_BELOW:
            yield (
                f"The AUROC of {model} is {100 * mean_auroc:.0f}, far below 50. Check the direction of its scores, "
                "and that each column is named for the right class."
            )
        return

    threshold = scores[0, 0]
    positive_scores = scores[:, 1]
    if runs_backwards(positive_scores, truth == 1):
        yield (
            f"The AUROC of {model} is {100 * auroc(positive_scores, truth == 1):.0f}, far below 50. Check the "
            f"direction of its score: a high one is taken to mean {classes[1]}. If it means another class, name that "
            "with --positive."
        )

    is_called_positive = positive_scores > threshold
    if np.ptp(positive_scores) == 0:
        yield f"The score of {model} is the same in every row, so the audit can find nothing."
    elif is_called_positive.all() or not is_called_positive.any():
        yield (
            f"At its threshold, {model} calls every row {classes[int(is_called_positive[0])]}, so its sensitivity and "
            "specificity say nothing. Give another --threshold."
        )


def may_be_confidence(scores: np.ndarray, class_count: int) -> bool:
    """Return whether one column (n,) may hold each row's largest probability, which is never under 1 / classes."""
    if not are_probabilities(scores):
        scores = scores / 100
    rounding = 0.005
    lies_above_chance = scores.min() >= 1 / class_count - rounding and scores.min() > rounding
    return are_probabilities(scores) and bool(lies_above_chance and scores.max() > 0.5 and np.ptp(scores) > 0)
