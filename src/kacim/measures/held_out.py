"""The default estimator: fit frequencies on one half of the groups, evaluate Δ on the other, then swap."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.cautions import rough_sides_warning
from kacim.measures.characteristic import project
from kacim.measures.estimators import Estimate, delta_over_blocks
from kacim.measures.independence.conditioning import LEAST_DEVIATION, Design, Residuals, conditional_deltas
from kacim.measures.independence.test import IndependenceTest, Side
from kacim.measures.robust import bulk_spread
from kacim.measures.search import ascend, centred_waves, starts

_MOST_CONDITIONAL_ROWS = 200_000  # of a half; the conditional Δ holds all its rows' waves at once
_ROWS_TO_CHOOSE = 8192  # on which the candidates of a search are compared
_OVERFIT = 1.5  # noise counts once for what it adds to a fitted |Δ|², and half again for misleading the fit
_FREEDOM_OF_AN_ASCENT = math.log(200)  # besides its columns, it counts as the best of 200 tries
_SHORTER_ASCENT = 4  # the steps are divided by this for one column a side, given numbers


def held_out(
    x: Side,
    y: Side,
    design: Design,
    generator: torch.Generator,
    *,
    permutations: int = 999,
    steps: int = 60,
    lr: float = 0.15,
    batch_size: int = 4096,
) -> Estimate:
    """Return an estimate whose expectation is at most κ, with a p-value unless `permutations` is 0.

    The sides must be `adjusted`. The frequencies and the trace are those of the fit that did better on its other half.
    """
    if design.has_numbers and x.width == y.width == 1:  # steps are slow, and the grid starts next to the end
        steps = math.ceil(steps / _SHORTER_ASCENT)
    x_spreads = bulk_spread(x.columns)
    y_spreads = bulk_spread(y.columns)
    first_rows, second_rows = design.halves()

    def half_of(rows: np.ndarray) -> _Half:
        if design.conditional:
            rows = rows[:_MOST_CONDITIONAL_ROWS]
        return _Half(
            x=x.columns[rows].div_(x_spreads),
            y=y.columns[rows].div_(y_spreads),
            design=design[rows],
            sample_classes=pd.unique(design.classes[rows]),
            sample_class_count=design.class_count,
        )

    first_half = half_of(first_rows)
    second_half = half_of(second_rows)
    fits = [_fit(half, generator, steps, lr, batch_size) for half in (first_half, second_half)]
    values = [fits[0].value_on(second_half), fits[1].value_on(first_half)]
    value = min(1.0, max(0.0, sum(values) / 2))
    del first_half, second_half  # the test may need their memory

    pvalue = None
    if permutations:
        test = IndependenceTest(design, [x, y], permutations, generator)
        x_waves = test.waves(x)
        y_waves = test.waves(y)
        pvalue, is_rough = test.outcome(x_waves, y_waves)
        if not (is_rough or (x_waves.has_every_column and y_waves.has_every_column)):
            # The fit may have found what the grid has no room for. Each of the two tests gets half of the level.
            pvalue_of_fit = _pvalue_along(fits[0].frequency, half_of(second_rows), permutations, generator)
            pvalue = float(np.fmin(min(1.0, 2 * pvalue), 2 * pvalue_of_fit))  # which passes over a NaN
        if is_rough:
            warnings.warn(rough_sides_warning("x and y", pvalue), stacklevel=3)  # at the line that called `dependence`

    better_fit = fits[values.index(max(values))]
    return Estimate(value, better_fit.frequency / torch.cat([x_spreads, y_spreads]), better_fit.trace, pvalue)


class _Half(NamedTuple):
    """One of the two folds, with each column divided by the spread of its bulk."""

    x: Tensor
    y: Tensor
    design: Design
    sample_classes: np.ndarray  # the whole sample's index of each of this design's classes
    sample_class_count: int

    def head(self, rows: int) -> "_Half":
        """Return the first `rows` rows. Classes are numbered in order of appearance, so they keep their indices."""
        if rows >= len(self.x):
            return self
        return self._replace(x=self.x[:rows], y=self.y[:rows], design=self.design[:rows])

    def deltas(self, frequencies: Tensor) -> Tensor:
        """Return each class's share times its Δ, as complex (frequencies, the whole sample's classes) on the CPU."""
        if self.design.conditional:
            u, v = project(frequencies, self.x, self.y)
            deltas, _ = conditional_deltas(u, v, Residuals(self.design, self.x))
            deltas = deltas.cpu()
        else:
            deltas = delta_over_blocks(frequencies, self.x, self.y)[:, None]
        by_sample_class = deltas.new_zeros(len(frequencies), self.sample_class_count)
        by_sample_class[:, self.sample_classes[: deltas.shape[1]]] = deltas
        return by_sample_class


class _Fit(NamedTuple):
    """What the search found on one half."""

    frequency: Tensor  # (d + e,): α beside β
    phases: Tensor  # (classes,), complex: Δ / |Δ| in each class
    trace: Tensor  # (steps,): the objective of the best ascent

    def value_on(self, half: _Half) -> float:
        """Return the component of that half's Δ along the fitted phases. Unlike |Δ|, noise adds nothing to its mean."""
        deltas = half.deltas(self.frequency[None])
        return float((deltas * self.phases.conj()).real.sum())


def _fit(half: _Half, generator: torch.Generator, steps: int, lr: float, batch_size: int) -> _Fit:
    """Search the half, and return the best of the starts and of the ends of their ascents.

    The largest |Δ| is often the most overfitted. The best has the largest |Δ|² less what such a search finds in noise.
    """
    start = starts(half.x[:batch_size], half.y[:batch_size], generator)
    to_climb = start.frequencies[1:]  # the first is only a shorter version of the second
    ends, trace = ascend(to_climb, half.x, half.y, steps=steps, lr=lr, batch_size=batch_size, design=half.design)
    candidates = torch.cat([start.frequencies, ends])
    freedom_of_ends = half.x.new_full((len(ends),), candidates.shape[1] + _FREEDOM_OF_AN_ASCENT)
    freedom = torch.cat([start.freedom, freedom_of_ends])

    sample = half.head(_ROWS_TO_CHOOSE)
    deltas = sample.deltas(candidates)
    gaps = deltas.abs().sum(1).float().to(sample.x)
    u, v = project(candidates, sample.x, sample.y)
    _, x_deviations = centred_waves(u.T)
    _, y_deviations = centred_waves(v.T)
    null_variances = (x_deviations * y_deviations).square()
    margins = gaps.square() - _OVERFIT * null_variances * freedom / len(sample.x)

    best = int(margins.argmax())
    best_ascent = margins[-len(ends) :].argmax()
    return _Fit(candidates[best], deltas[best].sgn(), trace[:, best_ascent])


def _pvalue_along(frequency: Tensor, half: _Half, permutations: int, generator: torch.Generator) -> float:
    """Return the p-value of α·x against β·y. The frequency must have been fitted on the other half."""
    sides = []
    for projection in project(frequency[None], half.x, half.y):
        deviation = projection.std(correction=0).clamp(min=LEAST_DEVIATION)
        sides.append(Side(projection.T / deviation))
    test = IndependenceTest(half.design, sides, permutations, generator)
    return test.outcome(test.waves(sides[0]), test.waves(sides[1])).pvalue
