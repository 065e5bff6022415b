"""The default estimator: fit frequencies on one half of the rows, evaluate Δ on the other, then swap."""

import math

import torch
from torch import Tensor

from kacim.measures.characteristic import gap_and_phase
from kacim.measures.estimators import Estimate, delta_over_blocks
from kacim.measures.grid import centred_waves
from kacim.measures.permutation import fitted_p, grid_p
from kacim.measures.search import ascend, even_weights, project, starts

_ROWS_TO_CHOOSE = 8192
_ROWS_TO_PERMUTE = 50_000
_OVERFIT = 1.5  # noise counts once for what it adds to a fitted |Δ|², and half again for misleading the fit
_GRID_SHARE = 0.7  # of the test's level; the halves share the rest


def held_out(
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    *,
    permutations: int = 999,
    steps: int = 60,
    lr: float = 0.15,
    batch_size: int = 4096,
) -> Estimate:
    """A lower bound of κ in expectation, with a p-value. x and y are standardised, in random row order."""
    spreads = [_bulk_spread(side) for side in (x, y)]
    x, y = x / spreads[0], y / spreads[1]
    halves = list(zip(x.tensor_split(2), y.tensor_split(2), strict=True))
    values, chosen, traces, pvalues = [], [], [], []
    for fitted, (x_held, y_held) in zip(halves, reversed(halves), strict=True):
        frequencies, phases, trace = _fit(*fitted, generator, steps, lr, batch_size)
        values.append(
            float((delta_over_blocks(frequencies[:1], x_held, y_held) * torch.exp(-1j * phases[0].cpu())).real)
        )
        chosen.append(frequencies[0])
        traces.append(trace)
        if permutations:
            u, v = project(frequencies, x_held[:_ROWS_TO_PERMUTE], y_held[:_ROWS_TO_PERMUTE])
            pvalues.append(fitted_p(u, v, phases, permutations, generator))
    pvalue = None
    if permutations:  # Bonferroni's bound, since the three tests share rows
        pvalue, on_grid = 2 * min(pvalues), grid_p(x, y, permutations, generator)
        pvalue = min(1.0, pvalue if on_grid is None else min(pvalue / (1 - _GRID_SHARE), on_grid / _GRID_SHARE))
    best = values.index(max(values))
    return Estimate(min(1.0, max(0.0, sum(values) / 2)), chosen[best] / torch.cat(spreads), traces[best], pvalue)


def _bulk_spread(columns: Tensor) -> Tensor:
    """Each column's spread without its tails, if that is far below its deviation of 1.

    κ does not depend on a column's scale, but the search does: outliers would make every start too short.
    """
    ordered = columns[:_ROWS_TO_CHOOSE].sort(0).values
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    spread = (high - low) / 2.56  # 1 for a normal column
    return torch.where((spread > 1e-6) & (spread < 0.7), spread, 1)


def _fit(
    x: Tensor, y: Tensor, generator: torch.Generator, steps: int, lr: float, batch_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Three frequencies, their phases, and the ascent's trace. The first gives the value; all three are tested.

    The largest |Δ| is often the most overfitted. The first is the one with the largest |Δ|² less what such a
    search finds in noise. The others are the linear start and the best end.
    """
    first = x[:_ROWS_TO_CHOOSE], y[:_ROWS_TO_CHOOSE]
    begun = starts(x[:batch_size], y[:batch_size], generator)
    ends, trace = ascend(begun.frequencies[1:], x, y, steps=steps, lr=lr, batch_size=batch_size)
    frequencies = torch.cat([begun.frequencies, ends])
    ascent_freedom = frequencies.shape[1] + math.log(200)
    freedom = torch.cat([begun.freedom, x.new_full((len(ends),), ascent_freedom)])
    u, v = project(frequencies, *first)
    gaps, phases = gap_and_phase(u, v, even_weights(first[0]))
    noise = centred_waves(u.T)[1] * centred_waves(v.T)[1]
    margins = gaps.square() - _OVERFIT * noise.square() * freedom / len(first[0])
    end = int(margins[-len(ends) :].argmax())
    kept = [int(margins.argmax()), 0, len(begun.frequencies) + end]
    return frequencies[kept], phases[kept], trace[:, end]
