"""The rim as a control: how well does a small model predict the label without the middle of the image?

That model's score is then audited as the attribute `rim`. The manual says what the figures do and do not show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacim.audit.figures import GIVING_AWAY, Control
from kacim.data.splits import stratified_folds
from kacim.plumbing.process import cores
from kacim.scoring.aurocs import class_estimate, low_end_by_chance
from kacim.scoring.intervals import interval
from kacim.scoring.predictions import POSITIVE, Predictions
from kacim.tables.attributes import Subgroups

MAX_CLASSES = 50  # the trees' memory and the audit's time grow with them
_LEAST_OF_A_CLASS = 10  # images, among those fitted and among those scored
_MOST_FITTED = 20_000  # images; with more, a random sample of them is fitted
_FOLDS = 3
_SCORE_DECIMALS = 5

_MOST_BINS = 20
_LEAST_IN_A_BIN = 20  # images

_ENTIRE_SEPARATION = 0.9995  # the least AUROC that a report prints as 100.0


class NoRim(Exception):
    """The images do not allow the control. The message completes "The rim was not scored: …"."""


def separates_the_classes(auroc: float | None) -> bool:
    """Return whether a control with that AUROC leaves no images of two classes that it scores alike."""
    return auroc is not None and auroc >= _ENTIRE_SEPARATION


@dataclass(frozen=True)
class Rim:
    """The rim's scores of m of the images that a model has predicted. It is audited as an `Attribute` is."""

    rows: np.ndarray  # (m,) their positions among the predictions
    scores: np.ndarray  # (m, classes)
    groups: Sequence[Any]  # (m,) which may be wider than the predictions', where they hold copies of one picture

    def controls(self, truth: np.ndarray) -> list[Control]:
        """Return how well the scores predict each class that these images have, given their classes (m,)."""
        predictions = Predictions(truth, self.scores, groups=self.groups)
        classes = predictions.against_the_rest()
        estimates = {label: estimate for label, *pair in classes if (estimate := class_estimate(*pair))}
        controls = []
        for label, estimate in estimates.items():
            low, _ = interval(estimate, predictions.group_indices) or (None, None)
            if estimate.value >= GIVING_AWAY:  # the terms then show no variance, and that interval is too wide
                low = low_end_by_chance(estimate.value, truth == label, predictions.group_indices)
            controls.append(
                Control(label if predictions.class_count > 2 else None, estimate.value, low, len(estimates))
            )
        return controls

    def bins(self) -> np.ndarray:
        """Cut each class's scores into up to 20 bins of equal size, and return the images' bins (m, classes).

        Quartiles would be too coarse: within them the rim itself still tells the classes apart.
        """
        bin_count = int(np.clip(len(self.scores) // _LEAST_IN_A_BIN, 2, _MOST_BINS))
        shares = np.arange(1, bin_count) / bin_count
        bins = np.column_stack([np.searchsorted(np.quantile(scores, shares), scores) for scores in self.scores.T])
        if bins.shape[1] == 2:
            bins[:, 0] = bins[:, POSITIVE]  # both classes are judged by the positive one's score
        return bins

    def subgroups(self, classes: Sequence[str]) -> Subgroups:
        """Return the rows of subgroups.csv: with two classes the bins, and with more the class that it points to."""
        if len(classes) == 2:
            return Subgroups([f"bin {number}" for number in range(1, _MOST_BINS + 1)], self.bins()[:, POSITIVE])
        return Subgroups([f"like {name}" for name in classes], self.scores.argmax(axis=1))


def rim_scores(
    fitted_numbers: np.ndarray, fitted_labels: np.ndarray, scored_numbers: np.ndarray, class_count: int, seed: int
) -> np.ndarray:
    """Fit trees to rims' numbers (n, d) and labels (n,), and return the scores (m, classes) of other rims (m, d)."""
    from sklearn.ensemble import ExtraTreesClassifier  # only now, as a stored audit needs no scikit-learn

    if class_count > MAX_CLASSES:
        raise NoRim(f"{class_count} classes are past the limit of {MAX_CLASSES}")
    require_enough(fitted_labels, "to fit it on")
    sample = np.random.default_rng(seed).permutation(len(fitted_labels))[:_MOST_FITTED]
    trees = ExtraTreesClassifier(50, min_samples_leaf=5, max_features=0.5, random_state=seed % 2**32, n_jobs=cores())
    trees.fit(fitted_numbers[sample], fitted_labels[sample])
    trees.set_params(n_jobs=1)  # threads would add the trees' votes in a changing order
    scores = np.zeros((len(scored_numbers), class_count))
    scores[:, trees.classes_] = trees.predict_proba(scored_numbers)
    return scores.round(_SCORE_DECIMALS)


def cross_fitted_rim(numbers: np.ndarray, labels: np.ndarray, groups: np.ndarray, class_count: int) -> Rim:
    """Return the scores of all n images, each from trees that saw no image of its group. It may raise `NoRim`.

    `groups` come from `Traits.groups_with_copies`, or the trees would score copies from memory.
    """
    require_enough(labels, "to score")
    folds = stratified_folds(labels, groups, _FOLDS, seed=0)
    scores = np.zeros((len(labels), class_count))
    for fold in np.unique(folds):
        is_scored = folds == fold
        scores[is_scored] = rim_scores(numbers[~is_scored], labels[~is_scored], numbers[is_scored], class_count, seed=0)
    return Rim(np.arange(len(labels)), scores, groups.tolist())


def require_enough(labels: np.ndarray, purpose: str) -> None:
    """Raise `NoRim` unless two classes have enough images among `labels` (n,)."""
    if np.count_nonzero(np.bincount(labels) >= _LEAST_OF_A_CLASS) < 2:
        raise NoRim(f"there are too few images {purpose}, as it needs {_LEAST_OF_A_CLASS} of each of two classes")
