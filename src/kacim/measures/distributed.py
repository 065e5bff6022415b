"""Sums over the ranks of a distributed job, with the right gradient."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def several_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _all_reduced(values: Tensor) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradients are summed too.

    With a plain all-reduce, DDP's averaging would leave the gradient divided by the number of ranks.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return _all_reduced(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _all_reduced(gradient)


def total(values: Tensor, across_ranks: bool) -> Tensor:
    """`values` summed over all ranks if `across_ranks`, else as they are."""
    return _SumOverRanks.apply(values) if across_ranks else values


def gathered(rows: Tensor) -> Tensor:
    """The rows of all ranks, in their order, on every rank. Ranks may hold unequal numbers, or none."""
    counts = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=rows.device)
    counts[dist.get_rank()] = len(rows)
    sizes = _all_reduced(counts).tolist()
    before, after = sum(sizes[: dist.get_rank()]), sum(sizes[dist.get_rank() + 1 :])
    return total(torch.nn.functional.pad(rows, (0, 0, before, after)), across_ranks=True)
