"""The rim as a control: how well does a small model predict the label without the middle of the image?

That model's score is then audited as the attribute `rim`. The manual says what the figures do and do not show.
"""

from typing import Any

import numpy as np

from kacim.audit.findings import auroc_figures, group_indices
from kacim.audit.independence import ConditionalTest, conditional_test
from kacim.audit.subgroups import subgroup_rows
from kacim.plumbing.process import cores
from kacim.results.intervals import interval
from kacim.results.metrics import Predictions
from kacim.results.subgroup_aurocs import effective_images, pooled_auroc
from kacim.tables.attributes import Subgroups

RIM_LIMITS = (
    "The rim is the outer sixteenth of the side, along all four edges. It can hold real signs, and in tissue slides "
    "or textures it holds the content itself. So its figure is a reason to look, and not a forecast for new data."
)
COPIES_LIMITS = "Crops, and other photographs of one lesion, are mostly not found."
OWN_COLUMN_NOTE = "The attribute rim is your own column of that name, so the images' rims are not scored."

MAX_CLASSES = 50  # the trees' memory and the audit's time grow with them
_LEAST_OF_A_CLASS = 10  # images, among those fitted and among those scored
_MOST_FITTED = 20_000  # images; with more, a random sample of them is fitted
_FOLDS = 3
_SCORE_DECIMALS = 5

_MOST_BINS = 20
_LEAST_IN_A_BIN = 20  # images
WARNING_AUROC = 0.6
_CHANCE = 0.5
_ENTIRE_SEPARATION = 0.9995  # the least AUROC that a report prints as 100.0


class NoRim(Exception):
    """The images do not allow the control. The message completes "The rim was not scored: …"."""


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


def cross_fitted_scores(numbers: np.ndarray, labels: np.ndarray, groups: np.ndarray, class_count: int) -> np.ndarray:
    """Return every image's scores (n, classes), from trees that saw no image of its group.

    `groups` come from `Traits.groups_with_copies`, or the trees would score copies from memory.
    """
    from kacim.data.splits import stratified_folds

    require_enough(labels, "to score")
    folds = stratified_folds(labels, groups, _FOLDS, seed=0)
    scores = np.zeros((len(labels), class_count))
    for fold in np.unique(folds):
        is_scored = folds == fold
        scores[is_scored] = rim_scores(numbers[~is_scored], labels[~is_scored], numbers[is_scored], class_count, seed=0)
    return scores


def require_enough(labels: np.ndarray, purpose: str) -> None:
    """Raise `NoRim` unless two classes have enough images among `labels` (n,)."""
    if np.count_nonzero(np.bincount(labels) >= _LEAST_OF_A_CLASS) < 2:
        raise NoRim(f"there are too few images {purpose}, as it needs {_LEAST_OF_A_CLASS} of each of two classes")


def auroc_of_scores(truth: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> tuple[float, float | None]:
    """Return the AUROC of a control's scores (n, classes), and the lower end of its 95% interval by group."""
    estimate = pooled_auroc(truth, scores)
    assert estimate is not None  # `require_enough` has passed
    bounds = interval(estimate, groups)
    return estimate.value, bounds[0] if bounds else None


def predicts_the_label(auroc: float, low: float | None) -> bool:
    """Return whether a control with that AUROC, and that lower end of its interval, deserves a warning."""
    return auroc >= WARNING_AUROC and low is not None and low > _CHANCE


def separates_the_classes(auroc: float) -> bool:
    """Return whether a control with that AUROC leaves no images of two classes that it scores alike."""
    return auroc >= _ENTIRE_SEPARATION


def audit_rim(predictions: Predictions, scores: np.ndarray, classes: list[str], left_out: int) -> dict[str, Any]:
    """Return the fields of the rim's `Audit`, as `audit` does for a column.

    `scores` (n, classes) are the rim's, for the images of `predictions`. `left_out` counts the other test images.
    """
    truth = predictions.truth
    groups = group_indices(predictions)
    is_binary = len(classes) == 2
    bins = bins_of(scores)
    alone, alone_low = auroc_of_scores(truth, scores, groups)
    figures = auroc_figures(predictions, bins, groups)
    figures["auroc_alone"] = alone
    figures["auroc_worst_pair"] = None  # small bins leave only the far-apart ones enough images for it

    if separates_the_classes(alone):
        # A bin that straddles the gap between the classes would give figures of no meaning.
        figures |= {name: None for name in figures if name.startswith(("auroc_within", "auroc_balanced"))}
        test = ConditionalTest.impossible("the rim separates the classes entirely")
    else:
        values = scores[:, 1] if is_binary else scores
        test = conditional_test(truth, predictions.probabilities, groups, values, are_labels=False)
    figures["kappa"] = test.kappa
    figures["pvalue"] = test.pvalue

    return {
        "figures": figures,
        "effective_images": effective_images(truth, bins, len(classes)),
        "subgroups": subgroup_rows(predictions, _subgroups(scores, bins, classes), groups),
        "is_cut": True,
        "reason": test.reason,
        "caveats": test.caveats,
        "rim": {"auroc_low": alone_low, "left_out": left_out},
    }


def bins_of(scores: np.ndarray) -> np.ndarray:
    """Cut each class's rim scores into up to 20 bins of equal size, and return the images' bins (n, classes).

    Quartiles would be too coarse: within them the rim itself still tells the classes apart.
    """
    bin_count = int(np.clip(len(scores) // _LEAST_IN_A_BIN, 2, _MOST_BINS))
    cuts = np.quantile(scores, np.arange(1, bin_count) / bin_count, axis=0)  # (bins − 1, classes)
    bins = np.column_stack([np.searchsorted(cuts[:, label], scores[:, label]) for label in range(scores.shape[1])])
    if scores.shape[1] == 2:
        bins[:, 0] = bins[:, 1]  # both classes are judged by the positive one's score
    return bins


def _subgroups(scores: np.ndarray, bins: np.ndarray, classes: list[str]) -> Subgroups:
    """Return the rows of subgroups.csv: with two classes the bins, and with more the class that the rim points to."""
    if len(classes) == 2:
        return Subgroups([f"bin {number}" for number in range(1, _MOST_BINS + 1)], bins[:, 1])
    return Subgroups([f"like {name}" for name in classes], scores.argmax(axis=1))
