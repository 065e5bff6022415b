"""Finding sides that follow a given number too roughly for the regression, and strata of neighbours to test them in.

The test regresses on smooth functions of the given numbers. What those miss of a step or of many cycles stays in the
residuals, and if both sides have such a remainder, it reads as dependence. Rows that are next to each other in the
given number share that remainder, so permuting only among them is nearly exact. That costs power, and is therefore
kept for sides whose residuals show the remainder.
"""

import math

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from kacim.measures.independence.conditioning import LEAST_DEVIATION, Design, Residuals
from kacim.measures.robust import normal_scores

_WINDOWS = (1, 4)  # the most places between two near rows: 1 sees short cycles, and 4 sees a step twice as clearly
_CHANCE_OF_ROUGHNESS = 0.01  # the most often that a smooth side is to be taken for rough, for one ordering and window
_COLUMNS_AT_ONCE = 32  # the pairs of near rows take many times their memory
_PROBES = 32  # columns of noise that measure the serial correlation that the regression itself causes


def orderings(numbers: np.ndarray) -> list[np.ndarray]:
    """Return keys, each (n,), that sort the rows so that neighbours are alike in the given numbers (n, q).

    Each number is one key. With several there is one more, for a path that winds through the plane of the first two:
    it cuts the first into √n strips, and runs up and down them in turn.
    """
    keys = list(numbers.T)
    if len(keys) > 1:
        first, second = pd.DataFrame(numbers[:, :2]).rank().to_numpy().T / (len(numbers) + 1)  # between 0 and 1
        strips = np.floor(first * math.sqrt(len(numbers)))
        keys.append(strips + np.where(strips % 2 == 0, second, 1 - second))
    return keys


class Roughness:
    """Tells along which of the `orderings` a side is rough. That is, its residuals are serially correlated there.

    Args:
        design: A design with given numbers, of rows in random order.
        generator: The source of the noise that sets the baseline.
        like: A tensor with the sides' type and device.
    """

    def __init__(self, design: Design, generator: torch.Generator, like: Tensor) -> None:
        self._residuals = Residuals(design, like)
        keys = orderings(design.numbers)
        self._neighbours = [_near_rows(design, key, window) for key in keys for window in _WINDOWS]
        # A regression leaves even pure noise negatively correlated, which would hide as much roughness.
        noise = torch.randn(len(design), _PROBES, generator=generator).to(like)
        self._baselines = self._serial_scores(noise).mean(1, keepdim=True)

    def rough_orderings(self, columns: Tensor) -> set[int]:
        """Return the indices of the orderings along which the centre or the spread of any column (n, d) is rough."""
        by_chunk = []
        for chunk in columns.split(_COLUMNS_AT_ONCE, dim=1):
            scores = normal_scores(chunk)
            centres_and_spreads = torch.cat([scores, scores.abs()], dim=1)
            by_chunk.append(self._serial_scores(centres_and_spreads))
        serial_scores = torch.cat(by_chunk, dim=1) - self._baselines
        threshold = -ndtri(_CHANCE_OF_ROUGHNESS / serial_scores.shape[1])  # by Bonferroni's inequality
        largest_by_ordering = serial_scores.amax(1).view(-1, len(_WINDOWS)).amax(1)
        return {index for index, score in enumerate(largest_by_ordering) if score > threshold}

    def _serial_scores(self, columns: Tensor) -> Tensor:
        """Return the correlation of near rows' residuals in standard errors, as (orderings × windows, d)."""
        residuals = self._residuals(columns)
        variances = residuals.square().mean(0).clamp(min=LEAST_DEVIATION)
        scores = []
        for earlier, later in self._neighbours:
            products = residuals[earlier] * residuals[later]
            scores.append(products.sum(0) / variances / math.sqrt(max(1, len(products))))
        return torch.stack(scores)


def _near_rows(design: Design, key: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Return both rows of each pair of one class that is at most `window` places apart, in the order of `key`.

    Rows of one group are alike whatever the given numbers do, so they make no pair.
    """
    order = np.lexsort((key, design.classes))
    earlier = np.concatenate([order[:-lag] for lag in range(1, window + 1)])
    later = np.concatenate([order[lag:] for lag in range(1, window + 1)])
    same_class = design.classes[earlier] == design.classes[later]
    other_group = design.groups[earlier] != design.groups[later]
    return earlier[same_class & other_group], later[same_class & other_group]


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
