"""95% intervals and paired tests for a figure that is measured on images which come in groups.

The error of a rate or an AUROC is, to first order, a sum of one term for each image. Images of one group are not
independent, so their terms are added up before they are squared. docs/methods/audit.md checks this method.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import special

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
NORMAL_QUANTILE = float(special.ndtri(_UPPER_QUANTILE))
_NO_VARIANCE = 1e-15  # anything less is rounding


@dataclass(frozen=True)
class Estimate:
    """A figure from 0 to 1, with all that its interval needs except the groups."""

    value: float
    errors: np.ndarray  # (n,) each image's term in the figure's error; they sum to 0
    # Masks (n,) of the sets of images that it averages over, such as an AUROC's positives and its negatives.
    samples: list[np.ndarray]


class Difference(NamedTuple):
    """One estimate less another on the same images. A class with a single group leaves it no interval or test."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    pvalue: float | None = None


def mean_of_known(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_estimate(rows: np.ndarray, values: np.ndarray) -> Estimate:
    """Return the mean of `values`, which has an entry for each image that the mask `rows` (n,) selects."""
    errors = np.zeros(len(rows))
    errors[rows] = (values - values.mean()) / len(values)
    return Estimate(float(values.mean()), errors, [rows])


def mean_over_classes(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Return the plain mean of those estimates that exist, or None if none does."""
    known = [estimate for estimate in estimates if estimate is not None]
    if not known:
        return None
    value = fmean(estimate.value for estimate in known)
    errors = sum((estimate.errors for estimate in known), start=np.zeros_like(known[0].errors)) / len(known)
    samples = [sample for estimate in known for sample in estimate.samples]
    return Estimate(value, errors, samples)


def interval(estimate: Estimate | None, group_indices: np.ndarray) -> tuple[float, float] | None:
    """Return the estimate's 95% interval, given each image's group (n,). It needs two groups of each class.

    This is `wilson_interval` with Student's quantile, since few groups give an uncertain variance.
    """
    if estimate is None:
        return None
    fewest_groups = _fewest_groups(estimate, group_indices)
    if fewest_groups < 2:
        return None
    return wilson_interval(estimate, group_indices, _student_quantile(fewest_groups))


def wilson_interval(estimate: Estimate, group_indices: np.ndarray, quantile: float) -> tuple[float, float]:
    """Return Wilson's interval for as many independent images as would give the estimate its variance.

    Unlike the value plus or minus a margin, it stays within 0 to 1, and has a width even at a value of 1.
    """
    value = estimate.value
    fewest_groups = _fewest_groups(estimate, group_indices)
    variance = _variance(estimate.errors, group_indices, fewest_groups)
    size = value * (1 - value) / variance if variance > _NO_VARIANCE else fewest_groups

    centre = value + quantile**2 / (2 * size)
    margin = quantile * (value * (1 - value) / size + (quantile / (2 * size)) ** 2) ** 0.5
    shrinkage = 1 + quantile**2 / size
    return max(0.0, (centre - margin) / shrinkage), min(1.0, (centre + margin) / shrinkage)


def difference(estimate: Estimate, against: Estimate, group_indices: np.ndarray) -> Difference:
    """Return `estimate` less `against`, with its 95% interval and its two-sided p-value.

    Both are of the same n images. Their terms are subtracted first, so that the luck which they share cancels.
    """
    value = estimate.value - against.value
    fewest_groups = _fewest_groups(estimate, group_indices)
    if fewest_groups < 2:
        return Difference(value)

    variance = _variance(estimate.errors - against.errors, group_indices, fewest_groups)
    standard_error = math.sqrt(max(variance, _NO_VARIANCE))
    margin = _student_quantile(fewest_groups) * standard_error if variance > _NO_VARIANCE else 0.0
    pvalue = 2 * float(special.stdtr(fewest_groups - 1, -abs(value) / standard_error))
    return Difference(value, value - margin, value + margin, pvalue)


def _fewest_groups(estimate: Estimate, group_indices: np.ndarray) -> int:
    """Return the number of groups in the estimate's smallest sample."""
    return min(int(np.count_nonzero(np.bincount(group_indices[sample]))) for sample in estimate.samples)


def _variance(errors: np.ndarray, group_indices: np.ndarray, fewest_groups: int) -> float:
    """Return the sum of the groups' squared errors, with Bessel's correction."""
    group_errors = np.bincount(group_indices, errors)
    return float(group_errors @ group_errors) * fewest_groups / max(1, fewest_groups - 1)


def _student_quantile(group_count: int) -> float:
    """Return how many standard errors a 95% interval reaches, if the variance comes from that many groups."""
    return float(special.stdtrit(group_count - 1, _UPPER_QUANTILE))
