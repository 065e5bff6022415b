"""The KacIM regulariser: Algorithm 1 of arXiv 2208.07934, one inner step a batch."""

import math
from collections.abc import Callable
from typing import Self, get_args

import torch
import torch.distributed as dist
from torch import Tensor, nn

from kacim.measures.adamw import adamw_ascent
from kacim.measures.characteristic import standardize
from kacim.measures.ranks import several_ranks, total
from kacim.regularizers.forms import Batch, FreePairs, UnitPair
from kacim.regularizers.rows import Layout, Rows, channels_first, image_rows, is_mask, pixel_rows, require


class KacIMLoss(nn.Module):
    """−κ, where κ in [0, 1] is the dependence between features and targets.

    In training mode with gradients on, a call first takes one AdamW step on the frequencies α and β, with
    the features detached. It then returns −|Δ(α, β)|, differentiable in features and targets. Otherwise it
    only evaluates. The frequencies and their moments are buffers, so there is nothing for you to optimise.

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
        minimize: Return +κ, so that training removes the dependence.
        layout: The axis of the features' width. "auto" tells tokens from maps by `feature_width`.
        ignore_index: Rows or pixels with this label are left out.
        max_pixels: With a mask as target, the most pixels of one image that a call uses.
        synchronize: In a distributed job, estimate κ of the global batch. Every rank must then make the
            same calls, with no rows if it has none.

    Example:
        >>> loss_fn = KacIMLoss(512, 2)
        >>> term = loss_fn(torch.randn(128, 512), torch.arange(128) % 2)
        >>> bool(-1 <= term <= 0)
        True
    """

    alpha: Tensor
    beta: Tensor
    moments: Tensor  # (2, …, feature_width + target_width)
    steps: Tensor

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
        super().__init__()
        if min(feature_width, target_width, max_pixels) < 1:
            raise ValueError(
                "feature_width, target_width and max_pixels must be at least 1, "
                f"not {feature_width}, {target_width} and {max_pixels}."
            )
        # A network that hides a nuisance outruns the paper's frequencies. Short ones with long steps turn faster.
        default_lr, default_decay = (0.3, 1.0) if minimize else (0.07, 0.01)
        self.form: UnitPair | FreePairs = UnitPair(feature_width, target_width)
        if frequencies is not None:
            if not (frequencies >= 1 and length > 0):
                raise ValueError(f"frequencies must be at least 1 and length above 0, not {frequencies} and {length}.")
            self.form = FreePairs(feature_width, target_width, frequencies, length)
            default_lr, default_decay = 0.05 if minimize else 0.002, 0.01
        lr = default_lr if lr is None else lr
        weight_decay = default_decay if weight_decay is None else weight_decay
        if not (lr >= 0 and weight_decay >= 0):
            raise ValueError(f"lr and weight_decay must be 0 or more, not {lr} and {weight_decay}.")
        if layout not in get_args(Layout):
            raise ValueError(f"layout must be one of {get_args(Layout)}, not {layout!r}.")
        self.feature_width = feature_width
        self.target_width = target_width
        self.frequencies = frequencies
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.balanced = balanced
        self.minimize = minimize
        self.layout = layout
        self.ignore_index = ignore_index
        self.max_pixels = max_pixels
        self.synchronize = synchronize
        pairs = () if frequencies is None else (frequencies,)
        self.register_buffer("alpha", torch.empty(*pairs, feature_width, dtype=torch.float32))
        self.register_buffer("beta", torch.empty(*pairs, target_width, dtype=torch.float32))
        self.register_buffer("moments", torch.empty(2, *pairs, feature_width + target_width, dtype=torch.float32))
        self.register_buffer("steps", torch.empty((), dtype=torch.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the start that `self.seed` gives."""
        self._store(self.form.start(torch.Generator().manual_seed(self.seed)))
        self.moments.zero_()
        self.steps.zero_()

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        across_ranks = self.synchronize and several_ranks()
        with torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False):
            rows = self._rows(features, targets)
            columns, weights = self._weighted_columns(rows, across_ranks)
            shares = rows.y * weights[:, None] if rows.one_hot and self.frequencies else None
            batch = Batch(standardize(columns, weights, across_ranks), weights, shares, across_ranks)
            frequencies = torch.cat([self.alpha, self.beta], dim=-1)
            if self.training and torch.is_grad_enabled():
                frequencies = self._ascend(frequencies, batch._replace(columns=batch.columns.detach()))
            kappa = self.form.kappa(frequencies.to(columns.dtype), batch)
        return kappa if self.minimize else -kappa

    def _rows(self, features: Tensor, targets: Tensor) -> Rows:
        if not (isinstance(features, Tensor) and isinstance(targets, Tensor)):
            raise TypeError(f"Expected two tensors, not {type(features).__name__} and {type(targets).__name__}.")
        features = channels_first(features, self.feature_width, self.layout)
        if targets.ndim == 0 or targets.shape[0] != features.shape[0]:
            raise ValueError(
                f"The features have {features.shape[0]} rows, but the targets' shape is {tuple(targets.shape)}."
            )
        dtype = torch.promote_types(features.dtype, self.alpha.dtype)
        if is_mask(features, targets):
            return pixel_rows(
                features, targets, self.target_width, self.ignore_index, dtype, self.max_pixels, self.steps
            )
        return image_rows(features, targets, self.target_width, self.ignore_index, dtype)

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
            sums = total(torch.cat([members.sum(0), columns.abs().T @ (rows.kept * 2.0**-32)]), across_ranks)
            sizes, magnitudes = sums.split((members.shape[1], columns.shape[1]))
            present = sizes > 0
            weights = members @ (present / (sizes * present.sum()).clamp(min=1e-30))
        # Only columns whose absolute sum passes 2³² shrink: the squares of bf16's extremes overflow float32.
        return columns / magnitudes.clamp(min=1), weights

    @torch.no_grad()
    def _ascend(self, frequencies: Tensor, batch: Batch) -> Tensor:
        """Take one AdamW step up |Δ|, and return the new (α, β).

        They are a new tensor, so that a second call does not change what this call's backward pass needs.
        """
        gradient = self.form.gradient(frequencies.to(batch.columns.dtype), batch).to(frequencies.dtype)
        stepped = adamw_ascent(frequencies, self.moments, gradient, self.steps + 1, self.lr, self.weight_decay)
        self.form.restore_fixed(stepped, frequencies)
        finite = stepped.abs().amax() < math.inf
        state = torch.where(finite, stepped, torch.cat([frequencies[None], self.moments]))
        if batch.across_ranks:
            dist.broadcast(state, 0)  # ranks may have started from different seeds, or round differently
        self._store(frequencies := state[0])
        self.moments.copy_(state[1:])
        self.steps.add_(finite)
        return frequencies

    def _store(self, frequencies: Tensor) -> None:
        alpha, beta = frequencies.split((self.feature_width, self.target_width), dim=-1)
        self.alpha.copy_(alpha)
        self.beta.copy_(beta)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to()` to any device, but to no type narrower than float32."""

        def move(buffer: Tensor) -> Tensor:
            moved = fn(buffer)
            wide = buffer.is_floating_point() and moved.dtype in (torch.float32, torch.float64)
            return moved if wide or moved.dtype == buffer.dtype else buffer.to(moved.device)

        return super()._apply(move, recurse)

    def extra_repr(self) -> str:
        options = f"frequencies={self.frequencies}, balanced={self.balanced}, minimize={self.minimize}"
        return f"{self.feature_width}, {self.target_width}, {options}"
