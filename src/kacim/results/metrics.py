"""Scores from a run's test probabilities. A metric is one entry in `METRICS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from sklearn.metrics import confusion_matrix, roc_curve

_BINS = 10


@dataclass(frozen=True)
class Predictions:
    paths: Sequence[str]
    groups: Sequence[str]
    truth: np.ndarray  # (n,) class indices; a positive class has index 1
    probabilities: np.ndarray  # (n, classes)

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, with a row a true class."""
        return confusion_matrix(self.truth, self.probabilities.argmax(1), labels=range(self.probabilities.shape[1]))

    @cached_property
    def recalls(self) -> dict[int, float]:
        return {label: row[label] / row.sum() for label, row in enumerate(self.confusion) if row.any()}

    @cached_property
    def rocs(self) -> dict[int, np.ndarray]:
        """(false, true positive rates) of each class that is present against the rest, if there is a rest."""
        return {
            label: np.array(roc_curve(self.truth == label, self.probabilities[:, label], drop_intermediate=False)[:2])
            for label in (self.recalls if len(self.recalls) > 1 else ())
        }

    @property
    def macro_rocs(self) -> list[np.ndarray]:
        """The curves that AUROC is the mean area of: with two classes, the second's alone."""
        return [roc for label, roc in self.rocs.items() if label or len(self.confusion) > 2]


def _area(roc: np.ndarray) -> float:
    return float(np.diff(roc[0]) @ (roc[1, 1:] + roc[1, :-1]) / 2)


def _sensitivity_at(specificity: int) -> Callable[[Predictions], float | None]:
    return lambda p: p.rocs[1][1, p.rocs[1][0] <= (100 - specificity) / 100].max() if p.rocs else None


def _brier(p: Predictions) -> float:
    classes = p.probabilities.shape[1]
    squares = np.square(p.probabilities - (p.truth[:, None] == np.arange(classes))).sum(1).mean()
    return float(squares / 2 if classes == 2 else squares)  # for two classes, of the positive one alone


def _calibration_error(p: Predictions) -> float:
    counts, claimed, observed = reliability([p])
    return float(np.average(np.abs(claimed - observed), weights=counts))


@dataclass(frozen=True)
class Metric:
    title: str
    compute: Callable[[Predictions], float | None]  # None where it is undefined
    main: bool = True  # else it is in the report's second table
    needs_positive: bool = False


METRICS = {
    "accuracy": Metric("Accuracy", lambda p: p.confusion.trace() / len(p.truth)),
    "balanced_accuracy": Metric(
        "Balanced accuracy", lambda p: fmean(p.recalls.values()) if len(p.recalls) > 1 else None
    ),
    "auroc": Metric("AUROC", lambda p: fmean(map(_area, p.macro_rocs)) if p.rocs else None),
    "sensitivity": Metric("Sensitivity", lambda p: p.recalls.get(1), needs_positive=True),
    "specificity": Metric("Specificity", lambda p: p.recalls.get(0), needs_positive=True),
    "sensitivity_at_90": Metric("Sensitivity at 90%", _sensitivity_at(90), main=False, needs_positive=True),
    "sensitivity_at_95": Metric("Sensitivity at 95%", _sensitivity_at(95), main=False, needs_positive=True),
    "brier": Metric("Brier score", _brier, main=False),
    "calibration_error": Metric("Calibration error", _calibration_error, main=False),
}


def scores(predictions: Predictions, has_positive: bool, main_only: bool = False) -> dict[str, float | None]:
    found = {
        name: metric.compute(predictions) if has_positive or not metric.needs_positive else None
        for name, metric in METRICS.items()
        if metric.main or not main_only
    }
    return {name: None if value is None else float(value) for name, value in found.items()}


def reliability(runs: Sequence[Predictions]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of probability that has images: their count, the mean probability, and the share that came true.

    The probability is the second class's where there are two, and else the predicted class's.
    """
    truth = np.concatenate([run.truth for run in runs])
    probabilities = np.concatenate([run.probabilities for run in runs])
    chosen = np.ones_like(truth) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    claimed = probabilities[np.arange(len(truth)), chosen]
    _, bins, counts = np.unique(np.minimum(claimed * _BINS // 1, _BINS - 1), return_inverse=True, return_counts=True)
    return counts, np.bincount(bins, claimed) / counts, np.bincount(bins, truth == chosen) / counts
