"""Two ways to put a column on a scale that its outliers do not set.

κ does not depend on a column's scale, but a fixed grid of frequencies does. A few far outliers inflate the standard
deviation, and every frequency of the grid is then too low for the bulk of the rows.
"""

import torch
from torch import Tensor

_ROWS_FOR_A_SPREAD = 8192  # so many estimate the deciles well, and sorting all rows would be slow
_COLUMNS_AT_ONCE = 32  # ranking takes many times the memory of the values
_NORMAL_INTERDECILE_RANGE = 2.56  # from the first decile of a standard normal variable to the ninth
_LEAST_SPREAD = 1e-6  # a bulk that is narrower is one tied value, and has no scale
_HEAVY_TAILED_BELOW = 0.7  # a wider bulk is served well enough by the standard deviation


def bulk_spread(columns: Tensor) -> Tensor:
    """Return the spread of each standardised column without its tails, or 1 where the tails make little difference.

    The spread is the interdecile range, scaled to be 1 for a normal column. The shapes are (n, d) → (d,).
    """
    stride = 1 + len(columns) // _ROWS_FOR_A_SPREAD
    ordered = columns[::stride].sort(0).values
    tenth = len(ordered) // 10
    spread = (ordered[-1 - tenth] - ordered[tenth]) / _NORMAL_INTERDECILE_RANGE
    heavy_tailed = (spread > _LEAST_SPREAD) & (spread < _HEAVY_TAILED_BELOW)
    return torch.where(heavy_tailed, spread, 1)


def normal_scores(columns: Tensor) -> Tensor:
    """Return the normal quantile of rank / (n + 1) for each value in its column, as (n, d).

    Equal values share their middle rank.
    """
    twice_the_ranks = columns.new_empty(columns.T.shape)  # (d, n)
    for start in range(0, columns.shape[1], _COLUMNS_AT_ONCE):
        some = slice(start, start + _COLUMNS_AT_ONCE)
        values = columns.T[some].contiguous()
        ordered = values.sort().values
        lowest_ranks = torch.searchsorted(ordered, values) + 1
        highest_ranks = torch.searchsorted(ordered, values, right=True)
        twice_the_ranks[some] = lowest_ranks + highest_ranks
    # The normal quantile of q is √2 · erfinv(2q − 1).
    return twice_the_ranks.T.div_(len(columns) + 1).sub_(1).erfinv_().mul_(2**0.5)
