"""The default estimator: fit frequencies on one half of the groups, evaluate Δ on the other, then swap."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.estimators import Estimate, delta_over_blocks
from kacim.measures.grid import bulk_spread, centred_waves
from kacim.measures.independence.conditioning import Design, Residuals, adjusted, conditional_deltas
from kacim.measures.independence.test import IndependenceTest, Side
from kacim.measures.search import ascend, project, starts

_ROWS_TO_CHOOSE = 8192
_OVERFIT = 1.5  # noise counts once for what it adds to a fitted |Δ|², and half again for misleading the fit
_MOST_CONDITIONAL_ROWS = 200_000


def prepared(side: Side, design: Design) -> Side:
    """What the value and the test both work on."""
    return Side(adjusted(side.columns, design), None if side.ordered is None else adjusted(side.ordered, design))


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
    """A lower bound of κ in expectation, with a p-value. The sides are `prepared`."""
    spreads = torch.cat([bulk_spread(side.columns) for side in (x, y)])
    halves = [_Half.of(rows, x, y, design, spreads) for rows in design.halves()]
    if design.numbers.shape[1] and x.width == y.width == 1:  # steps are slow, and the grid starts next to the end
        steps = -(-steps // 4)
    values, chosen, traces = [], [], []
    for fitted, held in (halves, halves[::-1]):
        frequencies, phases, trace = _fit(fitted, generator, steps, lr, batch_size)
        values.append(float((held.deltas(frequencies[None]) * phases.conj()).real.sum()))
        chosen.append(frequencies)
        traces.append(trace)
    pvalue = None
    if permutations:
        test = IndependenceTest(design, [x, y], permutations, generator)
        waves = test.waves(x), test.waves(y)
        pvalue = test.pvalue(*waves)
        if not all(side[0].views.whole for side in waves):  # the fit may have found what the grid has no room for
            along = [
                Side(each.T / each.std(correction=0).clamp(min=1e-6))
                for each in project(chosen[0][None], *halves[1][:2])
            ]
            test = IndependenceTest(halves[1].design, along, permutations, generator)
            pvalue = min(1.0, 2 * pvalue, 2 * test.pvalue(*map(test.waves, along)))
    best = values.index(max(values))
    return Estimate(min(1.0, max(0.0, sum(values) / 2)), chosen[best] / spreads, traces[best], pvalue)


class _Half(NamedTuple):
    x: Tensor
    y: Tensor
    design: Design
    classes: np.ndarray  # the whole sample's index of each of the design's classes
    all_classes: int

    @classmethod
    def of(cls, rows: np.ndarray, x: Side, y: Side, design: Design, spreads: Tensor) -> "_Half":
        rows = rows[:_MOST_CONDITIONAL_ROWS] if design.conditional else rows
        sides = x.columns[rows].div_(spreads[: x.width]), y.columns[rows].div_(spreads[x.width :])
        return cls(*sides, design[rows], pd.unique(design.classes[rows]), int(design.classes.max()) + 1)

    def deltas(self, frequencies: Tensor, most: int = 2**62) -> Tensor:
        """On the first `most` rows, each class's share times its Δ, as complex (frequencies, classes) on the CPU."""
        x, y, design = self.x[:most], self.y[:most], self.design if most >= len(self.x) else self.design[:most]
        if design.conditional:
            deltas = conditional_deltas(*project(frequencies, x, y), Residuals(design, x))[0].cpu()
        else:
            deltas = delta_over_blocks(frequencies, x, y)[:, None]
        found = deltas.new_zeros(len(frequencies), self.all_classes)
        found[:, self.classes[: deltas.shape[1]]] = deltas
        return found


def _fit(
    half: _Half, generator: torch.Generator, steps: int, lr: float, batch_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """One frequency, the phase of its Δ in each class, and the ascent's trace.

    The largest |Δ| is often the most overfitted. This one has the largest |Δ|² less what such a search finds in noise.
    """
    x, y = half.x, half.y
    begun = starts(x[:batch_size], y[:batch_size], generator)
    ends, trace = ascend(begun.frequencies[1:], x, y, steps=steps, lr=lr, batch_size=batch_size, design=half.design)
    frequencies = torch.cat([begun.frequencies, ends])
    freedom = torch.cat([begun.freedom, x.new_full((len(ends),), frequencies.shape[1] + math.log(200))])
    deltas = half.deltas(frequencies, _ROWS_TO_CHOOSE)
    u, v = project(frequencies, x[:_ROWS_TO_CHOOSE], y[:_ROWS_TO_CHOOSE])
    noise = centred_waves(u.T)[1] * centred_waves(v.T)[1]
    margins = deltas.abs().sum(1).float().to(x).square() - _OVERFIT * noise.square() * freedom / u.shape[1]
    best = int(margins.argmax())
    return frequencies[best], deltas[best].sgn(), trace[:, margins[-len(ends) :].argmax()]
