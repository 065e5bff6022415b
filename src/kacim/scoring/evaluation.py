"""All that a report takes from a run's predictions, in a size that does not grow with the number of images."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kacim.scoring.aurocs import pooled_estimate
from kacim.scoring.intervals import interval
from kacim.scoring.metrics import class_scores, metric_values, reliability, roc_curve
from kacim.scoring.predictions import Predictions

FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)  # Every ROC curve is read at these, so that runs can be averaged.
_MISTAKES_KEPT = 120  # of which many may be copies, which a gallery shows once


class Mistake(NamedTuple):
    """An image that was given the wrong class. Mistakes sort by their confidence."""

    confidence: float  # the probability of the predicted class
    path: str
    truth: int
    predicted: int


@dataclass(frozen=True)
class Evaluation:
    """The scores, curves and worst mistakes of one run."""

    images: int
    scores: dict[str, float | None]
    by_class: list[dict[str, float | None]]
    auroc_interval: tuple[float, float] | None  # over the images, by group
    rocs: dict[int, np.ndarray]  # each class's true positive rates at FALSE_POSITIVE_RATES; of two, the second's
    reliability: np.ndarray  # (3, 10), as the function of that name returns it
    mistakes: list[Mistake]  # the most confident ones, worst first

    @classmethod
    def of(cls, predictions: Predictions, has_positive: bool) -> Self:
        """Evaluate a run's predictions."""
        return cls(
            images=len(predictions.truth),
            scores=metric_values(predictions, has_positive),
            by_class=class_scores(predictions),
            auroc_interval=interval(pooled_estimate(predictions), predictions.group_indices),
            rocs=_rocs(predictions),
            reliability=reliability(predictions),
            mistakes=_most_confident_mistakes(predictions),
        )


def _rocs(predictions: Predictions) -> dict[int, np.ndarray]:
    curves = {label: roc_curve(predictions, label) for label, _, _ in predictions.against_the_rest()}
    return {label: np.interp(FALSE_POSITIVE_RATES, *curve) for label, curve in curves.items() if curve is not None}


def _most_confident_mistakes(predictions: Predictions) -> list[Mistake]:
    confidence = predictions.scores.max(axis=1)
    wrong_rows = np.flatnonzero(predictions.predicted != predictions.truth)
    worst_first = wrong_rows[np.argsort(-confidence[wrong_rows], kind="stable")]
    return [
        Mistake(confidence[row], predictions.ids[row], predictions.truth[row], predictions.predicted[row])
        for row in worst_first[:_MISTAKES_KEPT]
    ]
