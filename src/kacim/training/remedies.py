"""Remedies for a nuisance that act on the main loss. Each leaves the network's own logits fit for prediction."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from kacim.measures.distributed import several_ranks, total
from kacim.regularizers.offset import log_shares

_DRO_RATE = 0.01


class Remedy(nn.Module):
    """offset: add log p(label | nuisance) to the logits, less the log p(label) that they hold.

    weights: weight each image by p(label) p(nuisance) / p(label, nuisance).
    dro: group DRO (Sagawa and others, 2020), over the pairs of label and nuisance. The classes then count equally.
    """

    offsets: Tensor  # each is (values, classes)
    weights: Tensor
    shares: Tensor

    def __init__(self, kind: str, counts: list[list[int]]) -> None:
        super().__init__()
        self.kind, table = kind, torch.tensor(counts, dtype=torch.float32)
        shares, prior = table / table.sum(), log_shares(table.sum(0))
        offsets = {"offset": log_shares(table) - prior, "weights": 0 * table, "dro": 0 * table - prior}[kind]
        wanted = torch.outer(shares.sum(1), shares.sum(0)) if kind == "weights" else torch.ones_like(table)
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("shares", shares.clamp(min=1e-9), persistent=False)
        self.register_buffer("weights", _normalized(wanted * (table > 0)))

    def forward(self, losses: Callable[[Tensor], Tensor], logits: Tensor, labels: Tensor, nuisance: Tensor) -> Tensor:
        """`losses` maps logits to each row's loss."""
        rows = losses(logits.float() + self.offsets[nuisance])
        if self.kind == "dro":
            self._raise_the_worst(rows.detach(), nuisance * self.shares.shape[1] + labels)
        return (rows if self.kind == "offset" else rows * (self.weights / self.shares)[nuisance, labels]).mean()

    def _raise_the_worst(self, rows: Tensor, cells: Tensor) -> None:
        sums = rows.new_zeros(self.shares.numel(), 2).index_add_(
            0, cells, torch.stack([rows, torch.ones_like(rows)], 1)
        )
        loss, count = total(sums, several_ranks()).unbind(1)
        # A pair that the batch lacks is taken to have the mean loss, so that rare ones do not fade.
        means = torch.where(count > 0, loss / count.clamp(min=1), loss.sum() / count.sum()).nan_to_num(0, 0, 0)
        self.weights.copy_(_normalized(self.weights * torch.exp(_DRO_RATE * means).view(self.shares.shape)))


def _normalized(weights: Tensor) -> Tensor:
    return weights / weights.sum()
