"""Signs that a model's scores do not mean what they were taken to mean."""

from collections.abc import Iterator

import numpy as np

from kacim.plumbing.formats import percent
from kacim.score_tables.scales import are_probabilities
from kacim.scoring.aurocs import CHANCE, auroc, class_auroc, standard_error_of_chance
from kacim.scoring.predictions import POSITIVE, Predictions

# An AUROC is far below chance if it is under this, and also this many standard errors under one half.
_FAR_BELOW = 0.45
_STANDARD_ERRORS = 2
_CLEARLY_ABOVE = 0.6


def runs_backwards(scores: np.ndarray, is_positive: np.ndarray) -> bool:
    """Return whether the positive rows have the lower scores, by more than a useless model would by chance."""
    standard_error = standard_error_of_chance(int(is_positive.sum()), int((~is_positive).sum()))
    very_low = 0.25  # a few rows have a large standard error, but deserve the same doubt
    limit = min(_FAR_BELOW, max(very_low, CHANCE - _STANDARD_ERRORS * standard_error))
    return (class_auroc(is_positive, scores) or 0) < limit


def ranks_well(scores: np.ndarray, is_positive: np.ndarray) -> bool:
    """Return whether the positive rows clearly have the higher scores."""
    return runs_backwards(scores, ~is_positive) and (class_auroc(is_positive, scores) or 0) >= _CLEARLY_ABOVE


def doubts_about_model(model: str, predictions: Predictions) -> Iterator[str]:
    """Yield warnings about a model's scores."""
    value = auroc(predictions) or 0
    far_below = f"The AUROC of {model} is {percent(value)}, far below 50. Check the direction of its scores"
    if predictions.class_count > 2:
        if value < _FAR_BELOW:
            yield f"{far_below}, and that each column is named for the right class."
        return

    scores = predictions.scores[:, POSITIVE]
    if runs_backwards(scores, predictions.truth == POSITIVE):
        positive = predictions.classes[POSITIVE]
        yield f"{far_below}: a high one is taken to mean {positive}. If it means another class, give it as --positive."
    if np.ptp(scores) == 0:
        yield f"The score of {model} is the same in every row, so the audit can find nothing."
    elif np.ptp(predictions.predicted) == 0:
        yield (
            f"At its threshold, {model} calls every row {predictions.classes[predictions.predicted[0]]}, so its "
            "sensitivity and specificity say nothing. Give another --threshold."
        )


def may_be_confidence(scores: np.ndarray, class_count: int) -> bool:
    """Return whether one column (n,) may hold each row's largest probability, which is never under 1 / classes."""
    if not are_probabilities(scores):
        scores = scores / 100
    rounding = 0.005
    lies_above_chance = scores.min() >= 1 / class_count - rounding and scores.min() > rounding
    return are_probabilities(scores) and bool(lies_above_chance and scores.max() > 0.5 and np.ptp(scores) > 0)
