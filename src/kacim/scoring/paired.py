"""Paired tests and intervals for runs on overlapping random splits. docs/methods/study.md says why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads `scipy.stats` only when it is used

LEVEL = 0.05  # of every test, which is two-sided
_DECIMALS = 12  # Differences are rounded, so that those which are equal as fractions tie as floats too.
_MOST_PAIRS_ENUMERATED = 13  # Up to here, SciPy's `wilcoxon` tries every choice of signs where there are ties.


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
    """Return the tests and intervals of one difference for each pair of runs.

    `test_to_train` is n_test / (N − n_test), for Nadeau and Bengio's correction. It is None for a fixed test set.
    """
    values = np.round(np.asarray(differences, dtype=float), _DECIMALS)
    pairs = len(values)
    mean = float(values.mean())
    nonzero = values[values != 0]
    signed_ranks = np.sign(nonzero) * scipy.stats.rankdata(np.abs(nonzero))

    plain_interval = None
    corrected_interval = None
    corrected_p = None
    if pairs > 1:
        variance = float(values.var(ddof=1))
        plain_interval, _ = _student(mean, variance / pairs, pairs - 1)
        if test_to_train is not None:
            corrected_variance = variance * (1 / pairs + test_to_train)
            corrected_interval, corrected_p = _student(mean, corrected_variance, pairs - 1)
    return PairedDifference(
        pairs=pairs,
        mean=mean,
        direction=int(np.sign(signed_ranks.sum())),
        wilcoxon_p=_wilcoxon_p(signed_ranks),
        plain_interval=plain_interval,
        corrected_interval=corrected_interval,
        corrected_p=corrected_p,
    )


def _wilcoxon_p(signed_ranks: np.ndarray) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test."""
    if len(signed_ranks) < 2:
        return 1.0
    if len(signed_ranks) <= _MOST_PAIRS_ENUMERATED:
        # `wilcoxon` would try the same signs one at a time, which takes seconds for each test.
        return float(scipy.stats.permutation_test((signed_ranks,), np.sum, permutation_type="samples").pvalue)
    return float(scipy.stats.wilcoxon(signed_ranks).pvalue)


def _student(mean: float, variance_of_mean: float, degrees_of_freedom: int) -> tuple[tuple[float, float], float]:
    """Return the 95% interval of a mean by Student's t, and the two-sided p-value of its being zero."""
    standard_error = math.sqrt(variance_of_mean)
    margin = float(scipy.stats.t.ppf(1 - LEVEL / 2, degrees_of_freedom)) * standard_error
    if standard_error:
        pvalue = float(2 * scipy.stats.t.sf(abs(mean) / standard_error, degrees_of_freedom))
    else:
        pvalue = 1.0 if mean == 0 else 0.0
    return (mean - margin, mean + margin), pvalue


def holm(pvalues: Sequence[float]) -> list[float]:
    """Return the p-values with Holm's step-down adjustment, in the order in which they came."""
    order = np.argsort(pvalues)
    tests_left = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(pvalues)[order] * tests_left)
    return [float(pvalue) for pvalue in np.minimum(adjusted, 1)]


def pairs_needed(arms: int) -> int:
    """Return the fewest pairs with which Wilcoxon's test can reject, after Holm's correction for so many arms.

    The test's smallest p-value is 2^(1 − pairs), which must be under LEVEL / arms.
    """
    return math.floor(math.log2(arms / LEVEL)) + 2
