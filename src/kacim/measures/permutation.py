"""Permutation p-values for statistics that need no refit."""

from collections.abc import Callable

import torch
from torch import Tensor

from kacim.measures.grid import centred_waves, frequency_grid, products, squared_gaps

_FLOATS_AT_ONCE = 2**19
_SCAN_WORK = 2**23  # rows × pairs of frequencies
_SCAN_ROWS = 64, 20_000


def permutation_p(
    statistics: Callable[[Tensor], Tensor], rows: int, floats: int, permutations: int, generator: torch.Generator
) -> float:
    """(1 + exceedances) / (1 + permutations). Of several statistics, the best rank is itself the statistic.

    `statistics` maps orders (b, rows) to (b, statistics), with about `floats` of memory an order.
    """
    # One table for all: a small result kept from each block would split the heap, and memory would grow with them.
    found = statistics(torch.arange(rows)[None]).repeat(1 + permutations, 1)
    for block in found[1:].split(max(1, _FLOATS_AT_ONCE // floats)):
        block[:] = statistics(torch.stack([torch.randperm(rows, generator=generator) for _ in range(len(block))]))
    values = found.T.contiguous().cpu()
    # Discrete data gives ties, which rounding must not break.
    slack = 1e-4 * values.std(1, keepdim=True) + 1e-5 * values.abs()
    ranks = values.shape[1] - torch.searchsorted(values.sort().values, values - slack)
    ranks = ranks.cpu()  # MPS has no float64
    scores = ranks.amin(0) + ranks.double().mean(0) / (1 + values.shape[1])  # the mean rank breaks ties
    return float((scores <= scores[0]).double().mean())


def fitted_p(u: Tensor, v: Tensor, phases: Tensor, permutations: int, generator: torch.Generator) -> float:
    """For projections (k, n) on frequencies fitted to other rows: is Δ, along the fitted phase, above chance?"""
    x_waves, _ = centred_waves(u.T - phases)
    y_waves, _ = centred_waves(-v.T)  # the real part of a product is then a plain sum
    return permutation_p(
        lambda orders: (y_waves[orders] * x_waves).sum((1, 2)), len(x_waves), x_waves.numel(), permutations, generator
    )


def grid_p(x: Tensor, y: Tensor, permutations: int, generator: torch.Generator) -> float | None:
    """From Δ on a fixed grid, which may use all rows: its largest ratio to the noise, and two sums of |Δ|².

    None where the columns are too many for that. Rows must be in random order.
    """
    if x.shape[1] > y.shape[1]:  # the narrower side is the cheaper one to permute
        x, y = y, x
    if x.shape[1] * y.shape[1] * 4 * _SCAN_ROWS[0] > _SCAN_WORK or y.shape[1] > 4096:
        return None
    alphas, betas = (frequency_grid(side.shape[1], generator).to(side) for side in (x, y))
    rows = min(len(x), _SCAN_ROWS[1], _SCAN_WORK // (len(alphas) * len(betas)))
    (x_waves, x_noise), (y_waves, y_noise) = centred_waves(x[:rows] @ alphas.T), centred_waves(y[:rows] @ betas.T)
    by_noise = torch.outer(y_noise, x_noise).square().clamp(min=1e-6).reciprocal()[:, None]
    # Like distance covariance, the first sum favours short frequencies. The second is like HSIC.
    lengths = [side.square().sum(1) for side in (betas, alphas)]
    weights = torch.stack([torch.outer(*lengths) ** -1.5, torch.outer(*(torch.exp(-each / 8) for each in lengths))])

    def statistics(orders: Tensor) -> Tensor:
        even, odd = squared_gaps(products(y_waves, x_waves[orders.T]))  # (β, orders, α)
        largest = ((even + odd.abs()) * by_noise).amax((0, 2))
        return torch.cat([largest[:, None], torch.einsum("lbk,wlk->bw", even, weights)], dim=1)

    return permutation_p(statistics, rows, x_waves.numel() + 4 * by_noise.numel(), permutations, generator)
