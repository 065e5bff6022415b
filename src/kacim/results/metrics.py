"""Scores from a run's test probabilities. A metric is one entry in `METRICS`.

They equal scikit-learn's, whose import and checks would take most of a report with many classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from kacim.results.subgroup_aurocs import subgroup_aurocs

_BINS = 10


@dataclass(frozen=True)
class Predictions:
    paths: Sequence[str]
    groups: Sequence[str | int]
    truth: np.ndarray  # (n,) class indices; a positive class has index 1
    probabilities: np.ndarray  # (n, classes)
    nuisance: np.ndarray | None = None  # (n,) subgroups, in a study that has a nuisance

    @cached_property
    def by_nuisance(self) -> dict[str, float | None]:
        return {} if self.nuisance is None else subgroup_aurocs(self.truth, self.probabilities, self.nuisance)

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, with a row a true class."""
        classes = self.probabilities.shape[1]
        cells = np.ravel_multi_index((self.truth, self.probabilities.argmax(1)), (classes, classes))
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)

    @cached_property
    def recalls(self) -> dict[int, float]:
        return {label: row[label] / row.sum() for label, row in enumerate(self.confusion) if row.any()}

    @cached_property
    def rocs(self) -> dict[int, np.ndarray]:
        """(false, true positive rates) of each class that is present against the rest, if there is a rest."""
        labels = self.recalls if len(self.recalls) > 1 else ()
        return {label: _roc(self.truth == label, self.probabilities[:, label]) for label in labels}

    @property
    def macro_rocs(self) -> list[np.ndarray]:
        """The curves that AUROC is the mean area of: with two classes, the second's alone."""
        return [roc for label, roc in self.rocs.items() if label or len(self.confusion) > 2]


def _roc(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    true = np.append(0, positive[order].cumsum()[ends])
    false = np.append(0, ends + 1) - true
    return np.array([false / false[-1], true / true[-1]])


def _area(roc: np.ndarray) -> float:
    return float(np.diff(roc[0]) @ (roc[1, 1:] + roc[1, :-1]) / 2)


def _sensitivity_at(specificity: int) -> Callable[[Predictions], float | None]:
    return lambda p: p.rocs[1][1, p.rocs[1][0] <= (100 - specificity) / 100].max() if p.rocs else None


def _brier(p: Predictions) -> float:
    classes = p.probabilities.shape[1]
    squares = np.square(p.probabilities - (p.truth[:, None] == np.arange(classes))).sum(1).mean()
    return float(squares / 2 if classes == 2 else squares)  # for two classes, of the positive one alone


def _calibration_error(p: Predictions) -> float:
    counts, claimed, observed = reliability(p)
    return float(np.abs(claimed - observed).sum() / counts.sum())


@dataclass(frozen=True)
class Metric:
    title: str
    compute: Callable[[Predictions], float | None]  # None where it is undefined
    main: bool = True  # else it is in the report's second table
    needs_positive: bool = False
    needs_nuisance: bool = False  # without one it is left out


METRICS = {
    "accuracy": Metric("Accuracy", lambda p: p.confusion.trace() / len(p.truth)),
    "balanced_accuracy": Metric(
        "Balanced accuracy", lambda p: fmean(p.recalls.values()) if len(p.recalls) > 1 else None
    ),
    "auroc": Metric("AUROC", lambda p: fmean(map(_area, p.macro_rocs)) if p.rocs else None),
    "auroc_balanced": Metric("Balanced AUROC", lambda p: p.by_nuisance["auroc_balanced"], needs_nuisance=True),
    "auroc_worst_pair": Metric("Worst pair", lambda p: p.by_nuisance["auroc_worst_pair"], needs_nuisance=True),
    "sensitivity": Metric("Sensitivity", lambda p: p.recalls.get(1), needs_positive=True),
    "specificity": Metric("Specificity", lambda p: p.recalls.get(0), needs_positive=True),
    "sensitivity_at_90": Metric("Sensitivity at 90%", _sensitivity_at(90), main=False, needs_positive=True),
    "sensitivity_at_95": Metric("Sensitivity at 95%", _sensitivity_at(95), main=False, needs_positive=True),
    "brier": Metric("Brier score", _brier, main=False),
    "calibration_error": Metric("Calibration error", _calibration_error, main=False),
}


def in_a_sentence(metric: str) -> str:
    return METRICS[metric].title.replace("Balanced", "balanced")


def scores(predictions: Predictions, has_positive: bool, main_only: bool = False) -> dict[str, float | None]:
    found = {
        name: metric.compute(predictions) if has_positive or not metric.needs_positive else None
        for name, metric in METRICS.items()
        if (metric.main or not main_only) and not (metric.needs_nuisance and predictions.nuisance is None)
    }
    return {name: None if value is None else float(value) for name, value in found.items()}


def reliability(p: Predictions) -> np.ndarray:
    """(3, 10): for each tenth of probability its images, their summed probability, and how many came true.

    The probability is the second class's where there are two, and else the predicted class's.
    """
    chosen = np.ones_like(p.truth) if p.probabilities.shape[1] == 2 else p.probabilities.argmax(1)
    claimed = p.probabilities[np.arange(len(chosen)), chosen]
    bins = np.minimum(claimed * _BINS, _BINS - 1).astype(int)
    return np.array([np.bincount(bins, weights, _BINS) for weights in (None, claimed, p.truth == chosen)])


def _average_precision(p: Predictions, label: int) -> float:
    positives = p.confusion[label].sum()
    false, true = p.rocs[label][:, 1:] * [[len(p.truth) - positives], [positives]]
    return float(np.diff(p.rocs[label][1]) @ (true / (true + false)))


CLASS_METRICS = {
    "recall": "Recall",
    "precision": "Precision",
    "f1": "F1",
    "auroc": "AUROC",
    "average_precision": "Average precision",
}


def class_scores(p: Predictions) -> list[dict[str, float | None]]:
    """`CLASS_METRICS` for each class against the rest. Precision is None for a class that is never predicted."""
    right, true, called = p.confusion.diagonal(), p.confusion.sum(1), p.confusion.sum(0)
    with np.errstate(invalid="ignore"):
        rates = np.transpose([right / true, right / called, 2 * right / (true + called)])
    rows = []
    for label, own in enumerate(rates):
        ranked = (_area(p.rocs[label]), _average_precision(p, label)) if label in p.rocs else (np.nan, np.nan)
        values = zip(CLASS_METRICS, (*own, *ranked), strict=True)
        rows.append({name: None if np.isnan(value) else float(value) for name, value in values})
    return rows
