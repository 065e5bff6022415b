"""Sums over the ranks of a distributed job, with the right gradient."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

# The ranks that a sum runs over. None stands for this process alone.
Group: TypeAlias = "dist.ProcessGroup | None"


def several_ranks() -> bool:
    """Return whether this process is one of several in a distributed job."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def whole_job() -> Group:
    """Return the group of all ranks, or None for a process that is on its own."""
    return dist.group.WORLD if several_ranks() else None


@dataclass(frozen=True)
class ChosenRanks:
    """Holds a user's process group, which can't be copied or pickled, in a module that can.

    A copy shares the group. A pickle outlives the job, so it stands for the whole of the next one.
    """

    chosen: Group = None

    def group(self) -> Group:
        """Return the group that was chosen, or else the whole job."""
        return whole_job() if self.chosen is None else self.chosen

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


def _all_reduced(values: Tensor, group: Group) -> Tensor:
    """Return the sum of `values` over the group's ranks, as a new tensor."""
    summed = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(summed, group=group)
    return summed


class _SumOverRanks(torch.autograd.Function):
    """A sum over the ranks. Every rank's loss depends on it, so the gradients are summed too.

    With a plain all-reduce, DDP's averaging would leave the gradient divided by the number of ranks.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return _all_reduced(values, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _all_reduced(gradient, ctx.group), None


def total(values: Tensor, group: Group) -> Tensor:
    """Return `values` summed over the group's ranks, or with no group as they are."""
    return values if group is None else _SumOverRanks.apply(values, group)


def of_first_rank(values: Tensor, group: Group) -> Tensor:
    """Return the first rank's `values` on every rank. This is a sum, since `torch.compile` can't trace a broadcast."""
    if group is None:
        return values
    own_part = values if dist.get_rank(group) == 0 else torch.zeros_like(values)
    return _all_reduced(own_part, group)


def gathered(rows: Tensor) -> Tensor:
    """Return the rows, (n, d), of all ranks in their order, on every rank. Ranks may hold unequal numbers, or none."""
    rank = dist.get_rank()
    counts = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=rows.device)
    counts[rank] = len(rows)
    row_counts = total(counts, whole_job()).tolist()

    # Each rank puts zeros in the place of the others' rows, so the sum gathers them and has the right gradient.
    rows_before = sum(row_counts[:rank])
    rows_after = sum(row_counts[rank + 1 :])
    padded = torch.nn.functional.pad(rows, (0, 0, rows_before, rows_after))
    return total(padded, whole_job())
