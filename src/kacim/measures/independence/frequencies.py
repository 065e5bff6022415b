"""The grid of frequencies at which the test takes one side's waves.

Low frequencies see monotone dependence, and high ones see oscillations. The grid is therefore weighted in four bands,
and the test has a statistic for each band of x with each band of y. A side's grid depends on that side alone, and not
on how its rows are paired with the other's, so no choice made here can affect the test's level. The frequencies and
the shares affect only its power. They were chosen on simulated shapes, as docs/methods/measure.md says.

All frequencies are in radians for each standard deviation.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.independence.conditioning import LEAST_DEVIATION
from kacim.measures.robust import bulk_spread, normal_scores

# The grid of a side with one column.
_ON_RANKS = (0.3, 0.9, 1.5, 2.2)
_ON_VALUES = (0.4, 1.2, 2, 2.8, 3.6, 4.5, 5.4, 6.4, 7.5, 9, 11, 13, 15, 18, 22, 28)
_LOW_BELOW = 1
_BANDWIDTHS = (1.5, 4, 20)  # of the Gaussian weights of the three upper bands
_SHARES_OF_ONE_COLUMN = (0.5, 0.25, 0.15, 0.1)  # of the test's level, from the lowest band to the highest

# The grid of a side with several columns. Each frequency belongs to one band.
_LOW, _MIDDLE, _HIGH, _RADIAL = range(4)
_ON_EACH_COLUMN = {_LOW: 0.4, _MIDDLE: 1.3, _HIGH: 2.6}
_ON_DIRECTIONS = {_MIDDLE: 1.3, _HIGH: 2.2}
_ON_RADIUS = (0.4, 1.3)
_SHARES_OF_SEVERAL_COLUMNS = (0.55, 0.28, 0.07, 0.1)  # in the order of the bands
_DIRECTIONS = 16  # random ones, in each band that has them
_MOST_COLUMNS_IN_PAIRS = 6  # their sums and differences are 30 directions
_LEAST_ROOM_FOR_COLUMNS = 8
_BESIDES_THE_COLUMNS = len(_ON_DIRECTIONS) * _DIRECTIONS + len(_ON_RADIUS)

# The grid of ordered classes, such as a score from 0 to 10.
_FEW_CLASSES = 20  # the high frequencies of one column tell that many values apart
_SHARE_OF_THE_ORDER = 0.8
_SHARE_OF_THE_CLASSES = 0.2


class Grid(NamedTuple):
    """How the statistics weigh the k frequencies of one side."""

    band_weights: Tensor  # (bands, k): each frequency's weight in each band
    band_shares: Tensor  # (bands,): each band's share of the test's level
    is_low: Tensor  # (k,): 1 at the frequencies that see a monotone dependence on one column, and 0 elsewhere
    has_every_column: bool = True  # false if the columns gave way to their principal components


def full_grid_size(width: int) -> int:
    """Return about how many frequencies a side of `width` columns gets, if there is room for all."""
    if width == 1:
        return len(_ON_RANKS) + len(_ON_VALUES)
    return _BESIDES_THE_COLUMNS + len(_ON_EACH_COLUMN) * width


def angles_on_grid(
    columns: Tensor, ordered: Tensor | None, most_frequencies: int, generator: torch.Generator
) -> tuple[Tensor, Grid]:
    """Return the angle α·x of each row at each frequency α of the side's grid, as (n, k), and that grid.

    Args:
        columns: (n, d), standardised.
        ordered: (n, 1), the classes' values, if `columns` are the one-hot columns of ordered classes.
        most_frequencies: About the largest k that the test can afford.
        generator: The source of the random directions.
    """
    if columns.shape[1] == 1:
        return _on_one_column(columns)
    if ordered is None:
        return _on_several_columns(columns, most_frequencies, generator)
    if columns.shape[1] <= _FEW_CLASSES:
        return _on_one_column(ordered)

    order_angles, order_grid = _on_one_column(ordered)
    class_angles, class_grid = _on_several_columns(columns, most_frequencies, generator)
    shares = [_SHARE_OF_THE_ORDER * order_grid.band_shares, _SHARE_OF_THE_CLASSES * class_grid.band_shares]
    grid = Grid(
        band_weights=torch.block_diag(order_grid.band_weights, class_grid.band_weights),
        band_shares=torch.cat(shares),
        is_low=torch.cat([order_grid.is_low, torch.zeros_like(class_grid.is_low)]),
    )
    return torch.cat([order_angles, class_angles], dim=1), grid


def _on_one_column(column: Tensor) -> tuple[Tensor, Grid]:
    """Return the angles and the grid of a column (n, 1).

    The lowest frequencies are taken on the ranks, which guards them against heavy tails. High ones need no guard, and
    ranks would bend a period.
    """
    on_ranks = torch.tensor(_ON_RANKS)
    on_values = torch.tensor(_ON_VALUES)
    rank_angles = normal_scores(column) * on_ranks.to(column)
    value_angles = column / bulk_spread(column) * on_values.to(column)

    frequencies = torch.cat([on_ranks, on_values])
    is_low = frequencies < _LOW_BELOW
    band_weights = [frequencies**-4]  # so steep that the lowest band is nearly a rank correlation
    for bandwidth in _BANDWIDTHS:
        gaussian = torch.exp(-0.5 * (frequencies / bandwidth) ** 2)  # as HSIC weighs frequencies
        band_weights.append(gaussian.masked_fill(is_low, 0))

    grid = Grid(torch.stack(band_weights), torch.tensor(_SHARES_OF_ONE_COLUMN), is_low.float())
    return torch.cat([rank_angles, value_angles], dim=1), grid


def _on_several_columns(columns: Tensor, most_frequencies: int, generator: torch.Generator) -> tuple[Tensor, Grid]:
    """Return the angles and the grid of columns (n, d).

    The waves run along each column, along directions between the columns, and along the distance from the centre.
    All are taken on the ranks.
    """
    scores = _with_unit_mean_square(normal_scores(columns))
    # Without rounding, the order of a sum would rank rows whose distances are equal.
    squared_distances = scores.square().sum(1, keepdim=True).round(decimals=4)
    radius = normal_scores(squared_distances)

    room = max(_LEAST_ROOM_FOR_COLUMNS, most_frequencies - _BESIDES_THE_COLUMNS)
    has_every_column = columns.shape[1] <= room
    if not has_every_column:
        scores = _principal_components(scores, room, generator)
    width = scores.shape[1]

    angles_by_band: list[tuple[int, Tensor]] = []
    bands_with_room = list(_ON_EACH_COLUMN)[: room // width]
    for band in bands_with_room:
        angles_by_band.append((band, _ON_EACH_COLUMN[band] * scores))
    for band, directions in _directions(width, generator).items():
        angles_by_band.append((band, _ON_DIRECTIONS[band] * scores @ directions.to(scores)))
    angles_by_band.append((_RADIAL, radius * radius.new_tensor(_ON_RADIUS)))

    band_of_frequency = torch.cat([torch.full((angles.shape[1],), band) for band, angles in angles_by_band])
    band_weights = torch.nn.functional.one_hot(band_of_frequency).T.float()
    grid = Grid(band_weights, torch.tensor(_SHARES_OF_SEVERAL_COLUMNS), band_weights[_LOW], has_every_column)
    return torch.cat([angles for _, angles in angles_by_band], dim=1), grid


def _directions(width: int, generator: torch.Generator) -> dict[int, Tensor]:
    """Return unit vectors between the columns, as (width, directions), for each band that has them."""
    drawn = torch.randn(len(_ON_DIRECTIONS), width, _DIRECTIONS, generator=generator)
    directions = dict(zip(_ON_DIRECTIONS, torch.nn.functional.normalize(drawn, dim=1), strict=True))
    if 1 < width <= _MOST_COLUMNS_IN_PAIRS:
        # Sums and differences see every product of two columns, which random directions might miss.
        pairs = torch.triu_indices(width, width, offset=1)
        first, second = torch.eye(width)[pairs] / 2**0.5
        directions[_MIDDLE] = torch.cat([first + second, first - second]).T
    return directions


def _principal_components(scores: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return roughly the first `count` principal components of `scores`, by one step of the power method."""
    drawn = torch.randn(scores.shape[1], min(count, len(scores)), generator=generator).to(scores)
    sketch = scores.T @ (scores @ drawn)
    if sketch.device.type == "mps":  # not every supported version of torch has a QR decomposition there
        sketch = sketch.cpu()
    axes = torch.linalg.qr(sketch).Q.to(scores.device)
    return _with_unit_mean_square(scores @ axes)


def _with_unit_mean_square(columns: Tensor) -> Tensor:
    """Return the columns over one common factor, which keeps their relative sizes."""
    return columns / columns.square().mean().sqrt().clamp(min=LEAST_DEVIATION)
