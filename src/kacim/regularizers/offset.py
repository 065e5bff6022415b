"""The simplest remedy for a shortcut: hand the network what the nuisance says of the label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kacim.regularizers.rows import check_indices, require_rows

_MOST_CELLS = 10**7  # in the table of sites by classes


class NuisanceOffset(nn.Module):
    """Adds log p(label | nuisance) to logits in training mode. In eval mode it returns them as they are.

    Call it as `offset(logits, nuisance)`, with logits (n, classes, …), or (n,) or (n, 1, …) for one logit of two
    classes. The network's own logits are then for equal class shares: add `.prior` to get those of the training set.
    After Liu and others, "Avoiding spurious correlations via logit correction", 2023.

    Args:
        labels: The training set's class indices, (n,).
        nuisance: The training set's indices of sites, (n,). Cut a number, such as age, into bins first.
        num_classes: The number of classes. Default: one more than the largest label.
        ignore_index: A row with this label or nuisance is not counted. An unknown nuisance gets `.prior`.

    Example:
        >>> offset = NuisanceOffset([0, 0, 0, 1], [0, 0, 1, 1])
        >>> offset(torch.zeros(2, 2), torch.tensor([0, 1])).exp()
        tensor([[0.8333, 0.1667],
                [0.5000, 0.5000]])
    """

    table: Tensor  # (sites, classes): the log of the classes' shares at each site
    prior: Tensor  # (classes,): the log of the overall shares

    def __init__(self, labels: Any, nuisance: Any, num_classes: int | None = None, *, ignore_index: int = -100) -> None:
        super().__init__()
        labels = _indices(labels, "labels", ignore_index)
        sites = _indices(nuisance, "nuisance", ignore_index)
        site_counts, overall_counts = _class_counts(labels, sites, num_classes, ignore_index)
        self.ignore_index = ignore_index
        self.register_buffer("table", log_shares(torch.from_numpy(site_counts)))
        self.register_buffer("prior", log_shares(torch.from_numpy(overall_counts)))

    def forward(self, logits: Tensor, nuisance: Tensor) -> Tensor:
        if not self.training:
            return logits
        require_rows(logits, nuisance, "nuisance")
        offsets = self._offsets(nuisance)

        class_count = len(self.prior)
        logit_count = logits.shape[1] if logits.ndim > 1 else 1
        if logit_count == 1 and class_count == 2:
            offsets = offsets.diff(dim=1)  # one logit is the log odds of the second class
        elif logit_count != class_count:
            raise ValueError(f"The logits have {logit_count} classes and the offset {class_count}. Pass num_classes.")

        spatial_axes = [1] * (logits.ndim - 2)
        return logits + offsets.view(*logits.shape[:2], *spatial_axes)

    def _offsets(self, nuisance: Tensor) -> Tensor:
        """Return log p(label | site) for each row, or the prior where its site is unknown, as (n, classes)."""
        if nuisance.shape[1:] not in ((), (1,)):
            raise ValueError(f"Expected the nuisance as indices of shape (n,), not {tuple(nuisance.shape)}.")
        sites = nuisance.flatten()
        if not sites.is_floating_point():
            sites = sites.long()
        check_indices(sites, len(self.table), self.ignore_index)
        is_unknown = (sites == self.ignore_index) | sites.isnan()
        site_offsets = self.table[sites.masked_fill(is_unknown, 0).long()]
        return torch.where(is_unknown[:, None], self.prior, site_offsets)


def log_shares(counts: Tensor) -> Tensor:
    """Return the log of each count's share along the last axis.

    Each count gets a half more, so that what never occurred is rare, not impossible.
    """
    return (counts + 0.5).float().log().log_softmax(-1)


def _class_counts(
    labels: np.ndarray, sites: np.ndarray, num_classes: int | None, ignore_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return how often each class occurs at each site, as (sites, classes), and over all rows, as (classes,)."""
    if len(labels) != len(sites):
        raise ValueError(f"There are {len(labels)} labels, but {len(sites)} values of the nuisance.")
    has_label = labels != ignore_index
    has_site = sites != ignore_index
    has_both = has_label & has_site
    if not has_both.any():
        raise ValueError("No row has both a label and a nuisance.")

    largest_label = int(labels[has_label].max())
    class_count = num_classes or 1 + largest_label
    site_count = 1 + int(sites[has_site].max())
    if largest_label >= class_count:
        raise ValueError(f"Labels must be below num_classes={num_classes}, but one is {largest_label}.")
    if site_count * class_count > _MOST_CELLS:
        raise ValueError(
            f"{site_count} sites times {class_count} classes are too many. Number both from 0, with no gaps."
        )

    site_counts = np.zeros((site_count, class_count))
    np.add.at(site_counts, (sites[has_both], labels[has_both]), 1)
    return site_counts, np.bincount(labels[has_label], minlength=class_count)


def _indices(values: Any, what: str, ignore_index: int) -> np.ndarray:
    """Return a sequence, array or tensor as integers, (n,), with `ignore_index` for NaN. Errors call it `what`."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
    array = np.asarray(values)
    is_numeric = array.dtype.kind in "biuf"  # booleans, signed or unsigned integers, or floats
    if is_numeric and array.ndim == 1:
        array = np.nan_to_num(array.astype(float), nan=ignore_index)
        is_index = (array >= 0) & (array < _MOST_CELLS) & (array % 1 == 0)
        if (is_index | (array == ignore_index)).all():
            return array.astype(np.int64)
    raise ValueError(
        f"{what} must be indices from 0, of shape (n,). Number the names first, as with pandas.factorize, "
        "and cut numbers into bins."
    )
