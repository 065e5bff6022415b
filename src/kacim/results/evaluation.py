"""All that a report takes from a run's predictions, in a size that does not grow with them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kacim.results.metrics import Predictions, class_scores, reliability, scores

FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)
MISTAKES = 12


class Mistake(NamedTuple):
    confidence: float
    path: str
    truth: int
    predicted: int


@dataclass(frozen=True)
class Evaluation:
    images: int
    scores: dict[str, float | None]
    by_class: list[dict[str, float | None]]
    roc: np.ndarray | None  # true positive rates at FALSE_POSITIVE_RATES; for several classes, their mean
    reliability: np.ndarray
    mistakes: list[Mistake]  # the most confident

    @classmethod
    def of(cls, p: Predictions, has_positive: bool) -> Self:
        roc = np.mean([np.interp(FALSE_POSITIVE_RATES, *roc) for roc in p.macro_rocs], axis=0) if p.rocs else None
        predicted, confidence = p.probabilities.argmax(1), p.probabilities.max(1)
        wrong = np.flatnonzero(predicted != p.truth)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
        mistakes = [Mistake(confidence[row], p.paths[row], p.truth[row], predicted[row]) for row in worst]
        return cls(len(p.truth), scores(p, has_positive), class_scores(p), roc, reliability(p), mistakes)
