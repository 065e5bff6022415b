"""Bringing columns of any size to where their standardisation neither overflows nor meets its floor."""

import torch
from torch import Tensor

from kacim.measures.distributed import Group, total
from kacim.regularizers.rows import Columns

_LARGEST_SAFE_SUM = 2.0**32  # of a column's absolute values, whose squares then stay far inside float32
_LEAST_WEIGHT = 1e-30  # makes the mean of a column with no known value 0, and not 0 / 0
_ROUNDING_EPSILONS = 4  # a column whose spread is within this many epsilons of its mean is constant


@torch.no_grad()
def magnitudes(columns: Tensor, kept: Tensor) -> Tensor:
    """Return the absolute sum of each column over the kept rows, in units of 2³², as (columns,).

    The squares of bf16's extremes would overflow float32. So the callers sum this over the ranks, raise it to at
    least 1 and divide by it, which shrinks only the columns whose absolute sum passes 2³².
    """
    return columns.abs().T @ (kept * (1 / _LARGEST_SAFE_SUM))


def in_own_units(columns: Columns, weights: Tensor, group: Group) -> Tensor:
    """Return the columns, (n, d), less their means, and numbers also divided by their mean absolute deviations.

    The floor under the variance then does the same in any unit. A missing cell is put at its column's mean.
    """
    numbers = columns.values
    cell_weights = weights[:, None] * columns.is_known
    sums = torch.stack([cell_weights.sum(0), (cell_weights * numbers).sum(0)])
    known_weights, weighted_sums = total(sums, group)
    means = weighted_sums / known_weights.detach().clamp(min=_LEAST_WEIGHT)
    centred = (numbers - means) * (cell_weights > 0)
    if not columns.are_numbers:
        return centred

    # Standardising takes any factor out again, so the units need no gradient.
    spreads = total(weights @ centred.detach().abs(), group)
    rounding = _ROUNDING_EPSILONS * torch.finfo(numbers.dtype).eps * known_weights.detach() * means.detach().abs()
    units = torch.where(spreads > rounding, spreads, torch.inf)
    if numbers.requires_grad:
        # A network's features share one unit. In its own, a feature that is all but dead would get a huge gradient.
        units = units.maximum(spreads.mean())
    return centred / units
