"""Remedies for a nuisance that act on the main loss. Each leaves the network's own logits fit for prediction.

A cell is one pair of a nuisance value and a label.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from kacim.measures.distributed import total, whole_job
from kacim.regularizers.offset import log_shares

_DRO_RATE = 0.01  # the step size of group DRO's weights
_LEAST_SHARE = 1e-9  # an empty cell's share is divided by, so it must not be 0


class Remedy(nn.Module):
    """Turns each row's loss into a training loss that gains nothing from the nuisance.

    Args:
        kind: "offset" adds log p(label | nuisance) to the logits, less the log p(label) that they hold.
            "weights" weights each image by p(label) p(nuisance) / p(label, nuisance).
            "dro" is group DRO (Sagawa and others, 2020) over the cells. The classes then count equally.
        counts: The training images in each cell, (values, classes).
    """

    # Each has the shape (values, classes).
    offsets: Tensor  # added to the logits
    shares: Tensor  # of the training images that are in each cell
    weights: Tensor  # the share of the loss that each cell should have

    def __init__(self, kind: str, counts: list[list[int]]) -> None:
        super().__init__()
        self.kind = kind
        table = torch.tensor(counts, dtype=torch.float32)
        shares = table / table.sum()
        log_prior = log_shares(table.sum(0))

        offsets = torch.zeros_like(table)
        weights = torch.ones_like(table)
        if kind == "offset":
            offsets = log_shares(table) - log_prior
        elif kind == "weights":
            weights = torch.outer(shares.sum(1), shares.sum(0))
        elif kind == "dro":
            offsets = offsets - log_prior

        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("shares", shares.clamp(min=_LEAST_SHARE), persistent=False)
        self.register_buffer("weights", _normalized(weights.masked_fill(table == 0, 0)))

    def forward(self, losses: Callable[[Tensor], Tensor], logits: Tensor, labels: Tensor, nuisance: Tensor) -> Tensor:
        """Return the batch's loss. `losses` maps logits (n, classes) to each row's loss (n,)."""
        row_losses = losses(logits.float() + self.offsets[nuisance])
        if self.kind == "offset":
            return row_losses.mean()
        if self.kind == "dro":
            classes = self.shares.shape[1]
            self._raise_the_worst(row_losses.detach(), cells=nuisance * classes + labels)
        row_weights = (self.weights / self.shares)[nuisance, labels]
        return (row_losses * row_weights).mean()

    def _raise_the_worst(self, row_losses: Tensor, cells: Tensor) -> None:
        """Take group DRO's step, which moves weight to the worst cells. `cells` (n,) are flat indices."""
        losses_and_ones = torch.stack([row_losses, torch.ones_like(row_losses)], 1)
        sums = row_losses.new_zeros(self.shares.numel(), 2).index_add_(0, cells, losses_and_ones)
        cell_losses, cell_counts = total(sums, whole_job()).unbind(1)

        cell_means = cell_losses / cell_counts.clamp(min=1)
        batch_mean = cell_losses.sum() / cell_counts.sum()
        # A cell that the batch lacks is taken to have the mean loss, so that rare ones do not fade.
        means = torch.where(cell_counts > 0, cell_means, batch_mean).nan_to_num(nan=0, posinf=0, neginf=0)
        growth = torch.exp(_DRO_RATE * means).view(self.shares.shape)
        self.weights.copy_(_normalized(self.weights * growth))


def _normalized(weights: Tensor) -> Tensor:
    return weights / weights.sum()
