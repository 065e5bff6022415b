"""Paired tests and intervals for runs on overlapping random splits. docs/statistics.md has the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.05


@dataclass(frozen=True)
class PairedDifference:
    """An arm minus the baseline. What needs two pairs, or random splits, is None without them."""

    pairs: int
    mean: float
    direction: int  # +1, −1 or 0: the side that the signed ranks favour
    wilcoxon_p: float
    plain_interval: tuple[float, float] | None  # speaks of these images
    corrected_interval: tuple[float, float] | None  # speaks of new images of the same kind
    corrected_p: float | None


def paired_difference(differences: Sequence[float], test_to_train: float | None) -> PairedDifference:
    """`test_to_train` is n_test / (N − n_test) for Nadeau and Bengio's correction; None for a fixed test set."""
    # Rounded so that differences which are equal as fractions tie as floats too.
    values = np.round(np.asarray(differences, dtype=float), 12)
    pairs, mean = len(values), float(values.mean())
    moved = values[values != 0]
    signed_ranks = np.sign(moved) * stats.rankdata(np.abs(moved))
    direction, wilcoxon_p = int(np.sign(signed_ranks.sum())), _wilcoxon_p(signed_ranks)
    plain = corrected = corrected_p = None
    if pairs > 1:
        variance = float(values.var(ddof=1))
        plain, _ = _student(mean, variance / pairs, pairs - 1)
        if test_to_train is not None:
            corrected, corrected_p = _student(mean, variance * (1 / pairs + test_to_train), pairs - 1)
    return PairedDifference(pairs, mean, direction, wilcoxon_p, plain, corrected, corrected_p)


def _wilcoxon_p(signed_ranks: np.ndarray) -> float:
    if len(signed_ranks) < 2:
        return 1.0
    if len(signed_ranks) <= 13:  # given ties, `wilcoxon` tries these signs too, but one at a time: seconds a test
        return float(stats.permutation_test((signed_ranks,), np.sum, permutation_type="samples").pvalue)
    return float(stats.wilcoxon(signed_ranks).pvalue)


def _student(mean: float, variance_of_mean: float, freedom: int) -> tuple[tuple[float, float], float]:
    """The 95% interval and the two-sided p-value."""
    error = math.sqrt(variance_of_mean)
    margin = float(stats.t.ppf(1 - LEVEL / 2, freedom)) * error
    p = float(2 * stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)
    return (mean - margin, mean + margin), p


def holm(pvalues: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(pvalues)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(pvalues)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)]


def pairs_needed(arms: int) -> int:
    """The fewest pairs with which Wilcoxon's test can reject after Holm's correction: its least p is 2^(1 − pairs)."""
    return math.floor(math.log2(arms / LEVEL)) + 2
