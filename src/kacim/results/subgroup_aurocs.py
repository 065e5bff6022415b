"""AUROCs over chosen pairs of a positive and a negative image, given each image's subgroup."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

_LEAST_IN_A_PAIR = 20


def against_the_rest(truth: np.ndarray, scores: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each class, which rows have it, and its scores. Of two classes, the second alone."""
    for label in range(scores.shape[1] == 2, scores.shape[1]):
        yield label, truth == label, scores[:, label]


def wins(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """For each positive, the negatives below it. A tie is half of one."""
    ordered = np.sort(negatives)
    return (np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")) / 2


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def subgroup_aurocs(truth: np.ndarray, scores: np.ndarray, subgroups: np.ndarray) -> dict[str, float | None]:
    """Within a subgroup, with label and subgroup balanced, and of the worst pair. For more classes, their means."""
    found = [_of_one_class(positive, own, subgroups) for _, positive, own in against_the_rest(truth, scores)]
    names = "auroc_within", "auroc_balanced", "auroc_worst_pair"
    return {name: mean_of_known(list(values)) for name, values in zip(names, zip(*found, strict=True), strict=True)}


def _of_one_class(positive: np.ndarray, scores: np.ndarray, subgroups: np.ndarray) -> tuple[float | None, ...]:
    count, order = subgroups.max() + 1, np.argsort(scores)  # searches in order are quicker
    positive, scores, subgroups = positive[order], scores[order], subgroups[order]
    above, below = (np.bincount(subgroups[rows], minlength=count) for rows in (positive, ~positive))
    won = np.column_stack(
        [
            np.bincount(subgroups[positive], wins(scores[positive], scores[~positive & (subgroups == value)]), count)
            for value in range(count)
        ]
    )
    pairs = np.outer(above, below)
    aurocs = won / np.maximum(pairs, 1)  # one subgroup's positives against one subgroup's negatives
    large = aurocs[above >= _LEAST_IN_A_PAIR][:, below >= _LEAST_IN_A_PAIR]
    worst = float(large.min()) if large.size else None
    if not pairs.trace():
        return None, None, worst
    # Weights p(y) p(s) / p(y, s) give each subgroup its own share of both classes.
    shares = (above + below) * (pairs.diagonal() > 0)
    return float(won.trace() / pairs.trace()), float(shares @ aurocs @ shares / shares.sum() ** 2), worst
