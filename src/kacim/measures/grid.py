"""Δ on a grid of frequencies that is fixed before x and y are paired: every α with every ±β, in one product."""

import torch
from torch import Tensor

_DIRECTIONS = 8
_ROWS_FOR_A_SPREAD = 8192


def bulk_spread(columns: Tensor) -> Tensor:
    """Each column's spread without its tails, if that is far below its deviation of 1.

    κ does not depend on a column's scale, but a grid does: outliers would make every frequency too short.
    """
    ordered = columns[:: 1 + len(columns) // _ROWS_FOR_A_SPREAD].sort(0).values
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    spread = (high - low) / 2.56  # 1 for a normal column
    return torch.where((spread > 1e-6) & (spread < 0.7), spread, 1)


def normal_scores(columns: Tensor) -> Tensor:
    """The normal quantile of each value's rank in its column. Equal values share their middle rank."""
    values = columns.T.contiguous()
    ordered = values.sort().values
    ranks = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True) + 1
    return 2**0.5 * torch.erfinv(ranks.T.to(columns) / (len(columns) + 1) - 1)


def frequency_grid(width: int, generator: torch.Generator) -> Tensor:
    """(k, width): each column alone at several lengths, and a few random directions."""
    lengths = (0.3, 1, 1.5, 2.1, 2.9, 3.9, 5.1, 6.5) if width <= 2 else (0.3, 1.3, 3) if width <= 16 else (0.5, 1.7)
    grid = [length * torch.eye(width) for length in lengths]
    if width > 1:
        directions = torch.nn.functional.normalize(torch.randn(2, _DIRECTIONS, width, generator=generator), dim=2)
        grid += [1.3 * directions[0], 2.6 * directions[1]]
    return torch.cat(grid)


def centred_waves(projections: Tensor) -> tuple[Tensor, Tensor]:
    """For (n, k): exp(iu) less its mean, as (n, 2, k), and its deviation (k,).

    Under independence, √n · Δ has the product of the two sides' deviations as its own.
    """
    waves = torch.stack([projections.cos(), projections.sin()], dim=1)
    waves = waves - waves.mean(0)
    return waves, waves.square().sum(1).mean(0).sqrt()


def products(x_waves: Tensor, y_waves: Tensor) -> Tensor:
    """For (n, 2, k) and (n, …, 2, l): the means of cos·cos, cos·sin, sin·cos and sin·sin, as (2, 2, k, …, l)."""
    means = x_waves.flatten(1).T @ y_waves.flatten(1) / len(x_waves)
    return means.view(*x_waves.shape[1:], *y_waves.shape[1:]).movedim(-2, 1)


def squared_gaps(means: Tensor) -> tuple[Tensor, Tensor]:
    """From `products`: |Δ(α, ±β)|² is the first result ∓ the second."""
    (cos_cos, cos_sin), (sin_cos, sin_sin) = means
    return means.square().sum((0, 1)), 2 * (cos_cos * sin_sin - cos_sin * sin_cos)
