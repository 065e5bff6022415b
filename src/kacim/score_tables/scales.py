"""The scales on which one model's scores for all its classes are saved, and their probabilities.

Every function takes `scores` of shape (rows, classes).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

# Probabilities may miss a sum of 1 by this much, or by what their rounding explains.
SUM_TOLERANCE = 0.02
# Columns are one model's if this share of their rows sums to 1. The other rows are faults, and get a warning.
_SHARE_OF_SOUND_ROWS = 0.9
# Single precision can leave a probability this far outside 0 to 1.
_RANGE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Scale:
    """A way to save probabilities."""

    description: str
    kind: str  # the value of --score-kind that stands for it
    to_probabilities: Callable[[np.ndarray], np.ndarray]


PROBABILITIES = Scale("probabilities", "probabilities", lambda scores: scores)
PERCENTAGES = Scale("percentages", "percentages", lambda scores: scores / 100)
LOGITS = Scale("logits, which get a softmax", "logits", lambda scores: softmax(scores, axis=1))
POSITIVE_SHARES = Scale("probabilities of the positive classes", "probabilities", lambda scores: scores)
_LOGARITHMS = (
    Scale("log-probabilities", "logits", np.exp),
    Scale("log-probabilities to base 2", "logits", np.exp2),
    Scale("log-probabilities to base 10", "logits", lambda scores: 10.0**scores),
    Scale("negative log-probabilities", "logits", lambda scores: np.exp(-scores)),
)
_VOTES = Scale(
    "votes, which are divided by their sum", "logits", lambda scores: scores / scores.sum(axis=1, keepdims=True)
)

# The scales that `--score-kind` can name.
SCALES = {"probabilities": PROBABILITIES, "percentages": PERCENTAGES, "logits": LOGITS}


def scale_that_sums_to_one(scores: np.ndarray) -> Scale | None:
    """Return the scale on which the rows are probabilities that sum to 1, if there is one."""
    candidates = [PROBABILITIES] if are_probabilities(scores) else [PERCENTAGES, *_LOGARITHMS]
    for scale in candidates:
        with np.errstate(over="ignore"):
            probabilities = scale.to_probabilities(scores)
        if are_probabilities(probabilities) and sums_to_one(probabilities).mean() >= _SHARE_OF_SOUND_ROWS:
            return scale

    totals = scores.sum(axis=1)
    are_counts = scores.min() >= 0 and (scores == scores.round()).all()
    if are_counts and totals[0] > 1 and (totals == totals[0]).all():
        return _VOTES
    return None


def are_probabilities(scores: np.ndarray) -> bool:
    """Return whether all scores lie within 0 to 1. They may have any shape."""
    return bool(scores.min() >= -_RANGE_TOLERANCE and scores.max() <= 1 + _RANGE_TOLERANCE)


def may_be_percentages(scores: np.ndarray) -> bool:
    """Return whether the scores lie within 0 to 100 and spread over most of that, as logits hardly do."""
    return are_probabilities(scores / 100) and bool(np.ptp(scores) > 50)


def sums_to_one(probabilities: np.ndarray) -> np.ndarray:
    """Return whether each row sums to 1, as nearly as its rounding allows. The shape is (rows,)."""
    worst_rounding = probabilities.shape[1] * _rounding_error(probabilities)
    return np.asarray(np.abs(probabilities.sum(axis=1) - 1) <= max(SUM_TOLERANCE, worst_rounding))


def _rounding_error(probabilities: np.ndarray) -> float:
    """Return how far rounding may have moved each probability: half a unit of the last decimal that any has."""
    if np.isin(probabilities, (0, 1)).all():
        return 0.0  # these are decisions, and not rounded numbers
    for decimals in (1, 2, 3, 4):
        if np.abs(probabilities - probabilities.round(decimals)).max() < _RANGE_TOLERANCE:
            return 0.5 * 10.0**-decimals + _RANGE_TOLERANCE
    return 0.0
