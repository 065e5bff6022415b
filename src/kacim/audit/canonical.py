"""An order of the rows that follows from their content alone.

κ, its test and `auroc_alone` deal the groups into random halves. With a fixed seed, the halves would still change
with the order of a file's rows, or with the spelling of its labels and ids. In the canonical order they do not.

Labels are told apart by fingerprints, which are hashes of the rows that carry them and never of their names.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROUNDS = 2  # in which a fingerprint takes in those of its neighbours
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # any large odd number, so that mixing a with b differs from b with a


def canonical_order(numbers: np.ndarray, labels: Sequence[np.ndarray], groups: np.ndarray) -> np.ndarray:
    """Return the order (n,) of the rows, group after group.

    Args:
        numbers: (n, columns), which may have no column. Only the order of a column's values counts.
        labels: Columns (n,) of whole numbers that are mere names, such as the truth.
        groups: (n,) whole numbers, which are mere names too.
    """
    ranks = _ranks(numbers)
    label_columns = [_indices(column) for column in labels]
    groups = _indices(groups)
    partitions = [*label_columns, groups]

    fingerprints = _refined(_hashed(ranks), partitions)
    for column in label_columns:
        # Two labels with one fingerprint can be exchanged without changing the table, so either may come first.
        # That choice is made once here, so that all their rows follow it.
        label_places = np.argsort(np.argsort(_summed(fingerprints, column), kind="stable"))
        fingerprints = _refined(_mixed(fingerprints, _hashed(label_places)[column]), partitions)

    # The ranks come before the fingerprints, so that a small change of one score moves no other group.
    least_ranks = pd.Series(ranks).groupby(groups).transform("min").to_numpy()
    group_fingerprints = _summed(fingerprints, groups)[groups]
    return np.lexsort((fingerprints, ranks, groups, group_fingerprints, least_ranks))  # the last key is the first


def canonical_classes(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return an order (classes,) of the columns of `scores` (n, classes) that does not depend on the classes' names."""
    class_count = scores.shape[1]
    image_counts = np.bincount(truth, minlength=class_count)
    totals = np.sort(scores, axis=0).sum(axis=0)  # sorted, as the rounding of a sum depends on its order
    totals_where_true = [np.sort(scores[truth == label, label]).sum() for label in range(class_count)]
    return np.lexsort((totals_where_true, totals, image_counts))


def _ranks(numbers: np.ndarray) -> np.ndarray:
    """Return each row's place among the distinct rows of `numbers`, by the first column and then by the next."""
    if not numbers.shape[1]:
        return np.zeros(len(numbers), dtype=np.int64)
    # Single precision drops the last digits, in which probabilities differ from the softmax of their logits.
    _, ranks = np.unique(numbers.astype(np.float32), axis=0, return_inverse=True)
    return ranks.reshape(-1)


def _indices(column: np.ndarray) -> np.ndarray:
    """Return the column's values as indices from 0, with no gap."""
    return np.unique(column, return_inverse=True)[1]


def _refined(fingerprints: np.ndarray, partitions: Sequence[np.ndarray]) -> np.ndarray:
    """Return the rows' fingerprints, mixed with those of the rows that share a label or a group with them."""
    for _ in range(_ROUNDS):
        for parts in partitions:
            fingerprints = _mixed(fingerprints, _summed(fingerprints, parts)[parts])
    return fingerprints


def _summed(fingerprints: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Return a fingerprint for each part: the sum of its rows' modulo 2⁶⁴, which no order of the rows changes."""
    sums = np.zeros(parts.max() + 1, dtype=np.uint64)
    np.add.at(sums, parts, fingerprints)
    return sums


def _mixed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one fingerprint for each pair of them."""
    return _hashed(first * _MULTIPLIER + second)


def _hashed(whole_numbers: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each number."""
    # The hash of 0 is 0, which would leave no trace in a sum.
    return np.asarray(pd.util.hash_array(whole_numbers.astype(np.uint64) + np.uint64(1)))
