"""All that a report takes from a run's predictions, in a size that does not grow with the number of images."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kacim.results.metrics import Predictions, class_scores, reliability, scores

FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)  # Every ROC curve is read at these, so that runs can be averaged.
MISTAKES = 12  # how many a run keeps, and a gallery shows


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
    roc: np.ndarray | None  # the true positive rates at FALSE_POSITIVE_RATES; for several classes, their mean
    reliability: np.ndarray  # (3, 10), as the function of that name returns it
    mistakes: list[Mistake]  # the most confident ones, worst first

    @classmethod
    def of(cls, predictions: Predictions, has_positive: bool) -> Self:
        """Evaluate a run's predictions."""
        return cls(
            images=len(predictions.truth),
            scores=scores(predictions, has_positive),
            by_class=class_scores(predictions),
            roc=_mean_roc(predictions),
            reliability=reliability(predictions),
            mistakes=_most_confident_mistakes(predictions),
        )


def _mean_roc(predictions: Predictions) -> np.ndarray | None:
    """Return the true positive rates at `FALSE_POSITIVE_RATES`, or None if the images are all of one class."""
    if not predictions.rocs:
        return None
    curves = [
        np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates) for false_rates, true_rates in predictions.macro_rocs
    ]
    return np.asarray(np.mean(curves, axis=0))


def _most_confident_mistakes(predictions: Predictions) -> list[Mistake]:
    predicted = predictions.probabilities.argmax(axis=1)
    confidence = predictions.probabilities.max(axis=1)
    wrong_rows = np.flatnonzero(predicted != predictions.truth)
    worst_first = wrong_rows[np.argsort(-confidence[wrong_rows], kind="stable")]
    return [
        Mistake(confidence[row], predictions.paths[row], predictions.truth[row], predicted[row])
        for row in worst_first[:MISTAKES]
    ]
