"""Other regularisers in `KacIMLoss`'s shape of call, to compare it with.

Across ranks each is of the global batch: every rank gathers all rows, so communication grows with the batch,
and the host waits for the row counts. With `synchronize=False`, each rank uses its own rows.
"""

import torch
from torch import Tensor, nn

from kacim.measures import pairwise
from kacim.measures.characteristic import standardize_evenly
from kacim.measures.distributed import gathered, several_ranks
from kacim.regularizers.rows import channels_first, image_rows, require_rows
from kacim.regularizers.term import without_autocast


class _PairwiseLoss(nn.Module):
    """Takes features (n, d), or maps or tokens, which it pools, and class indices (n,) or values (n, width)."""

    def __init__(self, feature_width: int, target_width: int, *, synchronize: bool = True) -> None:
        super().__init__()
        self.feature_width = feature_width
        self.target_width = target_width
        self.synchronize = synchronize

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        require_rows(features, targets, "targets")
        with without_autocast(features):
            dtype = torch.promote_types(features.dtype, torch.float32)
            features = channels_first(features, self.feature_width, "auto")
            x, columns, _ = image_rows(features, targets, self.target_width, None, dtype)
            y = columns.values / columns.is_known  # these can't leave a row out, so a missing target stays NaN
            if self.synchronize and several_ranks():
                x = gathered(x)
                y = gathered(y)
            if len(x) < 2:
                return 0 * x.sum()  # there is no pair, but `backward` must still work
            return self._term(x, y)

    def _term(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the loss, a scalar, for features (n, d) and targets (n, width) of two rows or more."""
        raise NotImplementedError


class HSICLoss(_PairwiseLoss):
    """Returns minus the normalised HSIC of the standardised features and the targets."""

    def _term(self, x: Tensor, y: Tensor) -> Tensor:
        return -pairwise.hsic(standardize_evenly(x), y)


class DistanceCorrelationLoss(_PairwiseLoss):
    """Returns minus the distance correlation of the standardised features and the targets."""

    def _term(self, x: Tensor, y: Tensor) -> Tensor:
        return -pairwise.distance_correlation(standardize_evenly(x), y)


class MutualInformationLoss(_PairwiseLoss):
    """Returns minus the matrix-based mutual information of the standardised features and the targets, in bits."""

    def _term(self, x: Tensor, y: Tensor) -> Tensor:
        return -pairwise.mutual_information(standardize_evenly(x), y)


class SupConLoss(_PairwiseLoss):
    """The supervised contrastive loss (Khosla and others, arXiv 2004.11362) on one view, with no projection head.

    A row's loss is the mean of −log softmax(cosine / temperature) over the other rows of its class.
    """

    def __init__(
        self, feature_width: int, target_width: int, *, temperature: float = 0.1, synchronize: bool = True
    ) -> None:
        super().__init__(feature_width, target_width, synchronize=synchronize)
        if not temperature > 0:
            raise ValueError(f"temperature must be above 0, not {temperature}.")
        self.temperature = temperature

    def _term(self, x: Tensor, y: Tensor) -> Tensor:
        pairwise.require_rows(x, y, pairwise.MAX_ROWS)
        unit = nn.functional.normalize(x, eps=1e-4)
        itself = torch.eye(len(x), dtype=torch.bool, device=x.device)
        logits = unit @ unit.T / self.temperature
        surprise = logits.masked_fill(itself, -torch.inf).logsumexp(1, keepdim=True) - logits
        partners = (y @ y.T).masked_fill(itself, 0)
        partner_counts = partners.sum(1)
        row_losses = (partners * surprise).sum(1) / torch.where(partner_counts > 0, partner_counts, 1)
        rows_with_partners = (partner_counts > 0).sum()
        return row_losses.sum() / rows_with_partners.clamp(min=1)
