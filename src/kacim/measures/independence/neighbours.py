"""Rows that are neighbours in the given numbers: the misfit that they reveal, and strata of them to test in.

The test regresses on smooth functions of the given numbers. What those miss of a step or of many cycles stays in the
residuals, and if both sides share such a misfit, it reads as dependence. A true dependence ties x to the y of its own
row alone. A misfit also ties it to the y of the neighbouring rows, and that tells the two apart.
"""

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from kacim.measures.independence.conditioning import LEAST_DEVIATION, Design, Residuals

# Each count of neighbours has a margin that is taken off its score. Two see short cycles, but are one more chance to be
# wrong. In many numbers even the nearest rows are far away, so a misfit shows only faintly. Twenty help there, and
# their score varies less than it should, as the regression smooths it.
_MARGINS = {2: 1.0, 10: 0.0}
_MARGINS_IN_MANY_NUMBERS = _MARGINS | {20: -0.35}
_FEW_NUMBERS = 2
_PROBES = 32  # columns of noise that measure how the regression itself ties neighbours together
_TIE_BREAK = 1e-9  # without it, all rows with equal numbers would have the same few neighbours
_PAIRS_AT_ONCE = 2**13


class Misfit:
    """Measures the misfit that two sides share, on the n rows of a design.

    Args:
        design: Its numbers say which rows are neighbours. Rows of one group are alike anyway, and are never that.
        residuals: The map that has made the sides' residuals.
        like: A tensor with their type and device.
    """

    def __init__(self, design: Design, residuals: Residuals, like: Tensor) -> None:
        self._margins = _MARGINS if design.numbers.shape[1] <= _FEW_NUMBERS else _MARGINS_IN_MANY_NUMBERS
        generator = np.random.default_rng(0)
        ranks = pd.DataFrame(design.numbers).rank(pct=True).to_numpy()
        places = ranks + _TIE_BREAK * generator.random(ranks.shape)
        places = np.column_stack([places, design.classes * ranks.shape[1]])  # which puts other classes furthest away
        _, nearest = KDTree(places).query(places, min(len(design), 1 + max(self._margins)), eps=0.5)
        self._pairs = {count: _pairs_among(nearest[:, 1 : 1 + count], design) for count in self._margins}
        noise = _standardized(residuals(torch.from_numpy(generator.normal(size=(len(design), _PROBES))).to(like)))
        # A regression leaves even pure noise negatively correlated between neighbours.
        self._correlations = {
            count: _products(noise, noise, pairs).mean() / _PROBES for count, pairs in self._pairs.items()
        }

    def __call__(self, x: Tensor, y: Tensor) -> float:
        """Return the misfit in standard errors, given the residuals (n, d) and (n, e).

        It is the mean product of one row's x and a neighbour's y. Each pair of columns is weighted by the cube of its
        correlation within rows, since only a misfit that adds to the strongest dependence can cause a false alarm.
        """
        x = _standardized(x)
        y = _standardized(y)
        weighted_x = x @ (x.T @ y / len(x)) ** 3  # (n, e)
        within_rows = (weighted_x * y).sum(1).mean()
        scores = []
        for count, margin in self._margins.items():
            products = _products(weighted_x, y, self._pairs[count]) - self._correlations[count] * within_rows
            scores.append(float((products.sum() / products.norm()).nan_to_num()) - margin)
        return max(scores)


def _pairs_among(nearest: np.ndarray, design: Design) -> Tensor:
    """Return each pair of neighbours once, as (pairs, 2), given each row's nearest rows (n, count)."""
    rows = np.repeat(np.arange(len(nearest)), nearest.shape[1])
    others = nearest.ravel()
    is_pair = (design.classes[rows] == design.classes[others]) & (design.groups[rows] != design.groups[others])
    codes = np.minimum(rows, others) * len(nearest) + np.maximum(rows, others)
    return torch.from_numpy(np.column_stack(np.divmod(pd.unique(codes[is_pair]), len(nearest))))


def _products(x: Tensor, y: Tensor, pairs: Tensor) -> Tensor:
    """Return the product of one row's x and the other's y for each of the pairs, as the mean of both ways."""
    chunks = (chunk.T for chunk in pairs.split(_PAIRS_AT_ONCE))
    return torch.cat([(x[first] * y[second] + x[second] * y[first]).sum(1) / 2 for first, second in chunks])


def _standardized(residuals: Tensor) -> Tensor:
    return residuals / residuals.square().mean(0).sqrt().clamp(min=LEAST_DEVIATION)


def neighbour_strata(classes: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return each row's stratum, as (n,). Rows of one class that have the same key form one.

    The other rows are paired off, each with the next in the order of `key`. One that is left over stays alone.

    >>> neighbour_strata(np.zeros(8), np.array([1, 2, 3, 5, 5, 5, 7, 8])).tolist()
    [0, 0, 1, 2, 2, 2, 3, 3]
    """
    order = np.lexsort((key, classes))
    strata = np.empty(len(key), dtype=np.int64)
    same_class = np.diff(classes[order]) == 0
    ties_with_next = np.append(same_class & (np.diff(key[order]) == 0), False)
    ties_with_previous = np.roll(ties_with_next, 1)
    is_single = ~ties_with_next & ~ties_with_previous

    stratum = -1
    awaits_partner = False
    for place, row in enumerate(order):
        completes_pair = awaits_partner and is_single[place] and same_class[place - 1]
        if not (completes_pair or ties_with_previous[place]):
            stratum += 1
        strata[row] = stratum
        awaits_partner = is_single[place] and not completes_pair
    return strata
