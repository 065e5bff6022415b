"""Finding frequencies at which |Δ| is large: several starts, and an ascent from all of them at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.adamw import adamw_ascent
from kacim.measures.characteristic import gap, gap_slopes
from kacim.measures.grid import centred_waves, frequency_grid, products, squared_gaps
from kacim.measures.independence.conditioning import Design, Residuals, conditional_deltas

_GRID_STARTS, _RANDOM_STARTS = 3, 2
_MOST_ON_GRID = 2048
# In the gradient only. One far outlier's wave turns so fast that its slope would drown all the others.
_CLIP = 6.0


class Starts(NamedTuple):
    frequencies: Tensor  # (starts, d + e): α beside β
    freedom: Tensor  # (starts,): about n · |Δ|² / its null variance, for such a choice made on independent data


def even_weights(rows: Tensor) -> Tensor:
    return rows.new_full((len(rows),), 1 / len(rows))


def project(frequencies: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """u and v, each (frequencies, n)."""
    return frequencies[:, : x.shape[1]] @ x.T, frequencies[:, x.shape[1] :] @ y.T


def starts(x: Tensor, y: Tensor, generator: torch.Generator) -> Starts:
    """The best linear pair, the grid's best pairs at several lengths, and random ones."""
    widths = x.shape[1] + y.shape[1]
    linear = _canonical_pair(x.clamp(-_CLIP, _CLIP), y.clamp(-_CLIP, _CLIP))
    gridded, pairs = _best_on_grid(x, y, generator)
    drawn = [torch.randn(_RANDOM_STARTS, side.shape[1], generator=generator) / side.shape[1] ** 0.5 for side in (x, y)]
    frequencies = torch.cat([torch.stack([0.3 * linear, linear, 1.6 * linear]), gridded, torch.cat(drawn, 1).to(x)])
    freedom = [widths] * 3 + [math.log(2 * pairs)] * len(gridded) + [widths] * _RANDOM_STARTS
    return Starts(frequencies, x.new_tensor(freedom))


def _canonical_pair(x: Tensor, y: Tensor) -> Tensor:
    """(α, −β) of the top ridge canonical correlation, with projections of variance 1."""
    bases, maps = [], []
    for side in (x, y):
        left, singular, right = torch.linalg.svd((side - side.mean(0)) / len(side) ** 0.5, full_matrices=False)
        damped = (singular.square() + side.shape[1] / len(side)).rsqrt()
        bases.append(left * (singular * damped))
        maps.append(right.T * damped)
    left, _, right = torch.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
    alpha, beta = maps[0] @ left[:, 0], -maps[1] @ right[0]
    spreads = torch.stack([x @ alpha, y @ beta]).std(1, correction=int(len(x) > 1)).clamp(min=0.1)
    pair = torch.cat([alpha / spreads[0], beta / spreads[1]])
    return pair * pair[pair.abs().argmax()].sign()  # a singular vector's sign is arbitrary


def _best_on_grid(x: Tensor, y: Tensor, generator: torch.Generator) -> tuple[Tensor, int]:
    alphas, betas = (frequency_grid(side.shape[1], generator)[-_MOST_ON_GRID:].to(side) for side in (x, y))
    (x_waves, x_noise), (y_waves, y_noise) = centred_waves(x @ alphas.T), centred_waves(y @ betas.T)
    even, odd = squared_gaps(products(x_waves, y_waves))
    gaps = (even + odd.abs()).sqrt()
    # The largest gaps, and the one that stands furthest above the noise.
    clear = gaps - torch.outer(x_noise, y_noise) * math.sqrt(math.log(2 * gaps.numel()) / len(x))
    best = torch.cat([clear.flatten().argmax()[None], gaps.flatten().topk(_GRID_STARTS - 1).indices])
    rows, columns = best // len(betas), best % len(betas)
    signs = torch.where(odd[rows, columns] > 0, -1, 1)
    return torch.cat([alphas[rows], signs[:, None] * betas[columns]], dim=1), gaps.numel()


def ascend(
    frequencies: Tensor,
    x: Tensor,
    y: Tensor,
    *,
    steps: int,
    lr: float,
    batch_size: int,
    smoothing: float = 0.0,
    bound: float = math.inf,
    design: Design | None = None,
) -> tuple[Tensor, Tensor]:
    """Climb exp(−smoothing² · ‖(α, β)‖² / 2) · |Δ| with ‖α‖, ‖β‖ ≤ `bound`, by Adam on rows in random order.

    With a `design` that gives something, |Δ| is the conditional one.
    Returns the ends, and the objective before each step, (steps, starts).
    """
    widths = [x.shape[1], y.shape[1]]
    rates = torch.cat([x.new_full((width,), lr / width**0.5) for width in widths])
    # Adam moves every entry at one rate, so it works on the frequencies divided by their side's rate.
    state = torch.nn.functional.pad((bounded(frequencies, widths, bound) / rates)[None], (0, 0, 0, 0, 0, 2))
    rows = torch.arange(len(x)).tensor_split(-(-len(x) // batch_size))[
        : min(steps, 8) if design and design.conditional else steps
    ]
    given = (
        [Residuals(design if len(some) == len(x) else design[some.numpy()], x) for some in rows]
        if design and design.conditional
        else []
    )
    batches = [(x[some], y[some]) for some in rows]
    trace = []
    for step in range(steps):
        (x_rows, y_rows), frequencies = batches[step % len(batches)], state[0] * rates
        u, v = project(frequencies, x_rows, y_rows)
        if given:
            deltas, slopes = conditional_deltas(u, v, given[step % len(batches)])
            value = deltas.abs().sum(1)
        else:
            weights = even_weights(x_rows)
            value, slopes = gap(u, v, weights), gap_slopes(u, v, weights)
        clipped = (side.clamp(-_CLIP, _CLIP) for side in (x_rows, y_rows))
        gradient = torch.cat([slope @ side for slope, side in zip(slopes, clipped, strict=True)], dim=1)
        gradient = gradient - smoothing**2 * value[:, None] * frequencies
        trace.append(value * damping(frequencies, smoothing))
        state = adamw_ascent(state[0], state[1:], gradient, x.new_tensor(step + 1), 1 - step / steps, 0)
        if bound < math.inf:
            state[0] = bounded(state[0] * rates, widths, bound) / rates
    return state[0] * rates, torch.stack(trace)


def damping(frequencies: Tensor, smoothing: float) -> Tensor:
    return torch.exp(-0.5 * smoothing**2 * frequencies.square().sum(1))


def bounded(frequencies: Tensor, widths: list[int], bound: float) -> Tensor:
    sides = frequencies.split(widths, dim=1)
    return torch.cat([side / (side.norm(dim=1, keepdim=True) / bound).clamp(min=1) for side in sides], dim=1)
