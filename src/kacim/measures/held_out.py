"""The default estimator: fit frequencies on one half of the groups, evaluate Δ on the other, then swap."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.design import Design
from kacim.measures.estimators import Estimate, delta_over_blocks
from kacim.measures.given import Residuals, adjusted, conditional_deltas
from kacim.measures.grid import bulk_spread, centred_waves
from kacim.measures.independence import IndependenceTest, Side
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
    halves = design.halves()
    values, chosen, traces = [], [], []
    for fitted, held in (halves, halves[::-1]):
        scaled = x.columns[fitted] / spreads[: x.width], y.columns[fitted] / spreads[x.width :]
        frequencies, trace = _fit(*scaled, design[fitted], generator, steps, lr, batch_size)
        chosen.append(frequencies / spreads)
        traces.append(trace)
        phases, deltas = (_deltas(chosen[-1][None], x.columns, y.columns, design, rows) for rows in (fitted, held))
        values.append(float((deltas * phases.sgn().conj()).real.sum()))
    pvalue = None
    if permutations:
        test = IndependenceTest(design, [x, y], permutations, generator)
        waves = test.waves(x), test.waves(y)
        pvalue = test.pvalue(*waves)
        if not all(side[0].views.whole for side in waves):  # the fit may have found what the grid has no room for
            held = halves[1]
            u, v = (each.T for each in project(chosen[0][None], x.columns[held], y.columns[held]))
            along = [Side(each / each.std().clamp(min=1e-6)) for each in (u, v)]
            test = IndependenceTest(design[held], along, permutations, generator)
            pvalue = min(1.0, 2 * pvalue, 2 * test.pvalue(*map(test.waves, along)))
    best = values.index(max(values))
    return Estimate(min(1.0, max(0.0, sum(values) / 2)), chosen[best], traces[best], pvalue)


def _deltas(frequencies: Tensor, x: Tensor, y: Tensor, design: Design, rows: np.ndarray) -> Tensor:
    """Of those rows, each given class's share times its Δ, as complex (frequencies, classes) on the CPU."""
    if not design.conditional:
        return delta_over_blocks(frequencies, x[rows], y[rows])[:, None]
    rows = rows[:_MOST_CONDITIONAL_ROWS]
    found = torch.zeros(len(frequencies), int(design.classes.max()) + 1, dtype=torch.complex64)
    deltas, _ = conditional_deltas(*project(frequencies, x[rows], y[rows]), Residuals(design[rows], x))
    found[:, pd.unique(design.classes[rows])] = deltas.cpu()
    return found


def _fit(
    x: Tensor, y: Tensor, design: Design, generator: torch.Generator, steps: int, lr: float, batch_size: int
) -> tuple[Tensor, Tensor]:
    """One frequency, and the ascent's trace.

    The largest |Δ| is often the most overfitted. This one has the largest |Δ|² less what such a search finds in noise.
    """
    begun = starts(x[:batch_size], y[:batch_size], generator)
    ends, trace = ascend(begun.frequencies[1:], x, y, steps=steps, lr=lr, batch_size=batch_size, design=design)
    frequencies = torch.cat([begun.frequencies, ends])
    freedom = torch.cat([begun.freedom, x.new_full((len(ends),), frequencies.shape[1] + math.log(200))])
    first = np.arange(min(len(x), _ROWS_TO_CHOOSE))
    gaps = _deltas(frequencies, x, y, design, first).abs().sum(1).float().to(x)
    u, v = project(frequencies, x[first], y[first])
    noise = centred_waves(u.T)[1] * centred_waves(v.T)[1]
    margins = gaps.square() - _OVERFIT * noise.square() * freedom / len(first)
    return frequencies[margins.argmax()], trace[:, margins[-len(ends) :].argmax()]
