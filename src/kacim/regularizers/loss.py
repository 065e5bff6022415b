"""The KacIM regulariser: Algorithm 1 of arXiv 2208.07934, one inner step a batch."""

import torch
from torch import Tensor

from kacim.measures.characteristic import standardize
from kacim.measures.distributed import several_ranks, total
from kacim.regularizers.forms import Batch, FreePairs, UnitPair
from kacim.regularizers.rows import Layout, Rows, channels_first, image_rows, is_mask, pixel_rows, require, require_rows
from kacim.regularizers.term import FrequencyTerm, magnitudes, without_autocast


class KacIMLoss(FrequencyTerm):
    """−κ, where κ in [0, 1] is the dependence between features and targets.

    In training mode with gradients on, a call first takes one AdamW step on the frequencies α and β, with
    the features detached. It then returns −|Δ(α, β)|, differentiable in features and targets. Otherwise it
    only evaluates. The frequencies and their moments are buffers, so there is nothing for you to optimise.
    Call it as `loss_fn(features, targets, mask=None)`, where `mask` is 0 at padding tokens or pixels.

    Args:
        feature_width: d, in features of shape (n, d), (n, d, *spatial) or (n, tokens, d).
        target_width: The number of classes, or of columns in soft, multi-label or continuous targets.
        frequencies: None is the paper's form: one α and one β of length 1. A number gives that many pairs of
            free length, and κ is their mean; for class indices, each α has the best β in closed form.
        length: With `frequencies`, the length that each α starts with.
        lr: The inner AdamW's learning rate: the paper's 0.07, or 0.002 with `frequencies`; with `minimize`,
            0.3 or 0.05.
        weight_decay: The inner AdamW's weight decay: the paper's 0.01, or 1 with `minimize` in the paper's form.
        seed: Fixes the starting frequencies. The global random state is left alone.
        balanced: Give every class in the batch the same total weight.
        minimize: Return +κ, so that training removes the dependence. For a nuisance that is related to the label,
            use `InvarianceLoss`.
        layout: The axis of the features' width. "auto" tells tokens from maps by `feature_width`.
        ignore_index: Rows or pixels with this label are left out, as are those with NaN in the target.
        max_pixels: With a mask as target, the most pixels of one image that a call uses.
        synchronize: In a distributed job, estimate κ of the global batch. Every rank must then make the
            same calls, with no rows if it has none.

    Example:
        >>> loss_fn = KacIMLoss(512, 2)
        >>> term = loss_fn(torch.randn(128, 512), torch.arange(128) % 2)
        >>> bool(-1 <= term <= 0)
        True
    """

    def __init__(
        self,
        feature_width: int,
        target_width: int,
        *,
        frequencies: int | None = None,
        length: float = 0.5,
        lr: float | None = None,
        weight_decay: float | None = None,
        seed: int = 0,
        balanced: bool = False,
        minimize: bool = False,
        layout: Layout = "auto",
        ignore_index: int = -100,
        max_pixels: int = 1024,
        synchronize: bool = True,
    ) -> None:
        if min(feature_width, target_width, max_pixels) < 1:
            raise ValueError(
                "feature_width, target_width and max_pixels must be at least 1, "
                f"not {feature_width}, {target_width} and {max_pixels}."
            )
        # A network that hides a nuisance outruns the paper's frequencies. Short ones with long steps turn faster.
        default_lr, default_decay = (0.3, 1.0) if minimize else (0.07, 0.01)
        form: UnitPair | FreePairs = UnitPair(feature_width, target_width)
        if frequencies is not None:
            if not (frequencies >= 1 and length > 0):
                raise ValueError(f"frequencies must be at least 1 and length above 0, not {frequencies} and {length}.")
            form = FreePairs(feature_width, target_width, frequencies, length)
            default_lr, default_decay = 0.05 if minimize else 0.002, 0.01
        super().__init__(
            () if frequencies is None else (frequencies,),
            (feature_width, target_width),
            lr=default_lr if lr is None else lr,
            weight_decay=default_decay if weight_decay is None else weight_decay,
            seed=seed,
            layout=layout,
            ignore_index=ignore_index,
            synchronize=synchronize,
        )
        self.form = form
        self.target_width = target_width
        self.frequencies = frequencies
        self.balanced = balanced
        self.minimize = minimize
        self.max_pixels = max_pixels
        self.reset_parameters()

    def _start(self, generator: torch.Generator) -> Tensor:
        return self.form.start(generator)

    def forward(self, features: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
        steps, across_ranks = self._will_step(), self.synchronize and several_ranks()
        with without_autocast(features):
            rows = self._rows(features, targets, mask)
            columns, weights = self._weighted_columns(rows, across_ranks)
            shares = rows.y * weights[:, None] if rows.one_hot and self.frequencies else None
            batch = Batch(standardize(columns, weights, across_ranks), weights, shares, across_ranks)
            frequencies = torch.cat([self.alpha, self.beta], dim=-1)
            if steps:
                with torch.no_grad():
                    gradient = self.form.gradient(frequencies.to(columns.dtype), batch)
                frequencies = self._ascend(frequencies, gradient, across_ranks, self.form.restore_fixed)
            kappa = self.form.kappa(frequencies.to(columns.dtype), batch)
        return kappa if self.minimize else -kappa

    def _rows(self, features: Tensor, targets: Tensor, mask: Tensor | None) -> Rows:
        features = channels_first(features, self.feature_width, self.layout)
        require_rows(features, targets, "targets")
        dtype = torch.promote_types(features.dtype, self.alpha.dtype)
        if is_mask(features, targets):
            return pixel_rows(
                features, targets, self.target_width, self.ignore_index, dtype, self.max_pixels, self.steps, mask
            )
        return image_rows(features, targets, self.target_width, self.ignore_index, dtype, mask)

    def _weighted_columns(self, rows: Rows, across_ranks: bool) -> tuple[Tensor, Tensor]:
        """Features beside targets, (rows, both widths), and row weights that sum to 1 over all ranks."""
        columns = torch.cat([rows.x, rows.y], dim=1)
        with torch.no_grad():
            members = rows.kept[:, None]
            if self.balanced:
                require(~(rows.y < 0), rows.y, "balanced=True needs class labels or class shares of 0 or more")
                # A row with no label, such as the background of a one-channel mask, is a class of its own.
                rest = 1 - rows.y.sum(1, keepdim=True)
                members = members * torch.cat([rows.y, rest * (rest > 0.01)], dim=1)
            sums = total(torch.cat([members.sum(0), magnitudes(columns, rows.kept)]), across_ranks)
            sizes, scales = sums.split((members.shape[1], columns.shape[1]))
            present = sizes > 0
            weights = members @ (present / (sizes * present.sum()).clamp(min=1e-30))
        return columns / scales.clamp(min=1), weights

    def extra_repr(self) -> str:
        options = f"frequencies={self.frequencies}, balanced={self.balanced}, minimize={self.minimize}"
        return f"{self.feature_width}, {self.target_width}, {options}"
