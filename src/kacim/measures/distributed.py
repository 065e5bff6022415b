"""Sums over the ranks of a distributed job, with the right gradient."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def several_ranks() -> bool:
    """Return whether this process is one of several in a distributed job."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _all_reduced(values: Tensor) -> Tensor:
    """Return the sum of `values` over all ranks, as a new tensor."""
    summed = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(summed)
    return summed


class _SumOverRanks(torch.autograd.Function):
    """A sum over the ranks. Every rank's loss depends on it, so the gradients are summed too.

    With a plain all-reduce, DDP's averaging would leave the gradient divided by the number of ranks.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return _all_reduced(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _all_reduced(gradient)


def total(values: Tensor, across_ranks: bool) -> Tensor:
    """Return `values` summed over all ranks if `across_ranks`, and else as they are."""
    return _SumOverRanks.apply(values) if across_ranks else values


def gathered(rows: Tensor) -> Tensor:
    """Return the rows, (n, d), of all ranks in their order, on every rank. Ranks may hold unequal numbers, or none."""
    rank = dist.get_rank()
    counts = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=rows.device)
    counts[rank] = len(rows)
    row_counts = _all_reduced(counts).tolist()

    # Each rank puts zeros in the place of the others' rows, so the sum gathers them and has the right gradient.
    rows_before = sum(row_counts[:rank])
    rows_after = sum(row_counts[rank + 1 :])
    padded = torch.nn.functional.pad(rows, (0, 0, rows_before, rows_after))
    return total(padded, across_ranks=True)
