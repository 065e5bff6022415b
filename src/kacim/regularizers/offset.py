"""The simplest remedy for a shortcut: hand the network what the nuisance says of the label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kacim.regularizers.rows import check_indices, require_rows

_MOST_CELLS = 10**7


class NuisanceOffset(nn.Module):
    """Adds log p(label | nuisance) to logits in training mode. In eval mode it returns them as they are.

    Call it as `offset(logits, nuisance)`, with logits (n, classes, …), or (n,) or (n, 1, …) for one logit of two
    classes. The network's own logits are then for equal class shares: add `.prior` to get those of the training set.
    After Liu and others, "Avoiding spurious correlations via logit correction", 2023.

    Args:
        labels: The training set's class indices, (n,).
        nuisance: Its indices of sites, (n,). Cut a number, such as age, into bins first.
        num_classes: Default: one more than the largest label.
        ignore_index: A row with this label or nuisance is not counted. An unknown nuisance gets `.prior`.

    Example:
        >>> offset = NuisanceOffset([0, 0, 0, 1], [0, 0, 1, 1])
        >>> offset(torch.zeros(2, 2), torch.tensor([0, 1])).exp()
        tensor([[0.8333, 0.1667],
                [0.5000, 0.5000]])
    """

    table: Tensor  # (sites, classes)
    prior: Tensor  # (classes,): the log of the overall shares

    def __init__(self, labels: Any, nuisance: Any, num_classes: int | None = None, *, ignore_index: int = -100) -> None:
        super().__init__()
        labels, nuisance = _indices(labels, "labels", ignore_index), _indices(nuisance, "nuisance", ignore_index)
        if len(labels) != len(nuisance):
            raise ValueError(f"There are {len(labels)} labels, but {len(nuisance)} values of the nuisance.")
        known = (labels != ignore_index) & (nuisance != ignore_index)
        if not known.any():
            raise ValueError("No row has both a label and a nuisance.")
        largest = int(labels[labels != ignore_index].max())
        shape = 1 + int(nuisance[nuisance != ignore_index].max()), num_classes or 1 + largest
        if largest >= shape[1]:
            raise ValueError(f"Labels must be below num_classes={num_classes}, but one is {largest}.")
        if shape[0] * shape[1] > _MOST_CELLS:
            raise ValueError(
                f"{shape[0]} sites times {shape[1]} classes are too many. Number both from 0, with no gaps."
            )
        counts = np.zeros(shape)
        np.add.at(counts, (nuisance[known], labels[known]), 1)
        overall = np.bincount(labels[labels != ignore_index], minlength=shape[1])
        self.ignore_index = ignore_index
        self.register_buffer("table", log_shares(torch.from_numpy(counts)))
        self.register_buffer("prior", log_shares(torch.from_numpy(overall)))

    def forward(self, logits: Tensor, nuisance: Tensor) -> Tensor:
        if not self.training:
            return logits
        require_rows(logits, nuisance, "nuisance")
        if nuisance.shape[1:] not in ((), (1,)):
            raise ValueError(f"Expected the nuisance as indices of shape (n,), not {tuple(nuisance.shape)}.")
        nuisance = nuisance.flatten() if nuisance.is_floating_point() else nuisance.flatten().long()
        check_indices(nuisance, len(self.table), self.ignore_index)
        unknown = (nuisance == self.ignore_index) | nuisance.isnan()
        offsets = torch.where(unknown[:, None], self.prior, self.table[nuisance.masked_fill(unknown, 0).long()])
        width = logits.shape[1] if logits.ndim > 1 else 1
        if (width, len(self.prior)) == (1, 2):
            offsets = offsets.diff(dim=1)
        elif width != len(self.prior):
            raise ValueError(f"The logits have {width} classes and the offset {len(self.prior)}. Pass num_classes.")
        return logits + offsets.view(*logits.shape[:2], *[1] * (logits.ndim - 2))


def log_shares(counts: Tensor) -> Tensor:
    """Along the last axis. Each count gets a half more, so that what never occurred is rare, not impossible."""
    return (counts + 0.5).float().log().log_softmax(-1)


def _indices(values: Any, what: str, ignore_index: int) -> np.ndarray:
    array = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    if array.dtype.kind in "biuf" and array.ndim == 1:
        array = np.nan_to_num(array.astype(float), nan=ignore_index)
        if (((array >= 0) & (array < _MOST_CELLS) & (array % 1 == 0)) | (array == ignore_index)).all():
            return array.astype(np.int64)
    raise ValueError(
        f"{what} must be indices from 0, of shape (n,). Number the names first, as with pandas.factorize, "
        "and cut numbers into bins."
    )
