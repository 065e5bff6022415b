"""The KacIM regulariser: Algorithm 1 of arXiv 2208.07934, one inner step a batch."""

import torch
from torch import Tensor

from kacim.measures.characteristic import standardize
from kacim.measures.distributed import Group, total
from kacim.regularizers.forms import FreePairs, UnitPair, WeightedSample
from kacim.regularizers.rows import (
    Layout,
    Rows,
    channels_first,
    dtype_for,
    image_rows,
    is_mask,
    pixel_rows,
    require,
    require_rows,
)
from kacim.regularizers.scales import in_own_units, magnitudes
from kacim.regularizers.term import FrequencyTerm, without_autocast

_LEAST_UNLABELLED_SHARE = 0.01  # class shares that fall short of 1 by less than this are only rounded
_LEAST_DIVISOR = 1e-30  # makes the weight of an absent class 0, and not 0 / 0


class KacIMLoss(FrequencyTerm):
    """A loss that returns −κ, where κ in [0, 1] is the dependence between features and targets.

    In training mode with gradients on, a call first takes one AdamW step on the frequencies α and β, with
    the features detached. It then returns −|Δ(α, β)|, differentiable in features and targets. Otherwise it
    only evaluates. The frequencies and their moments are buffers, so there is nothing for you to optimise.
    Call it as `loss_fn(features, targets, mask=None)`, where `mask` is 0 at padding tokens or pixels.

    Args:
        feature_width: d, in features of shape (n, d), (n, d, *spatial) or (n, tokens, d).
        target_width: The number of classes, or of columns in soft, multi-label or continuous targets. The sign and
            the unit of floats make no difference. Another network's tokens or maps are averaged, as the features are.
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
        ignore_index: A target with this value is missing, as NaN is. A row or pixel with no target is left out.
            Give None where −100 is a real value.
        max_pixels: With a mask as target, the most pixels of one image that a call uses.
        synchronize: In a distributed job, estimate κ of the global batch. Every rank must then make the
            same calls, with no rows if it has none.
        process_group: The ranks that share a batch. Default: all ranks of the job.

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
        ignore_index: int | None = -100,
        max_pixels: int = 1024,
        synchronize: bool = True,
        process_group: Group = None,
    ) -> None:
        if min(feature_width, target_width, max_pixels) < 1:
            raise ValueError(
                "feature_width, target_width and max_pixels must be at least 1, "
                f"not {feature_width}, {target_width} and {max_pixels}."
            )
        form: UnitPair | FreePairs
        pairs: tuple[int, ...]
        if frequencies is None:
            form = UnitPair(feature_width, target_width)
            pairs = ()
        elif frequencies >= 1 and length > 0:
            form = FreePairs(feature_width, target_width, frequencies, length)
            pairs = (frequencies,)
        else:
            raise ValueError(f"frequencies must be at least 1 and length above 0, not {frequencies} and {length}.")
        default_lr, default_decay = _default_lr_and_decay(form, minimize)
        super().__init__(
            pairs,
            (feature_width, target_width),
            lr=default_lr if lr is None else lr,
            weight_decay=default_decay if weight_decay is None else weight_decay,
            seed=seed,
            layout=layout,
            ignore_index=ignore_index,
            synchronize=synchronize,
            process_group=process_group,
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
        will_step = self._begin_call()
        group = self._group()
        with without_autocast(features):
            rows = self._rows(features, targets, mask)
            sample = self._weighted_sample(rows, group)
            dtype = sample.columns.dtype
            frequencies = torch.cat([self.alpha, self.beta], dim=-1)
            if will_step:
                with torch.no_grad():
                    gradient = self.form.gradient(frequencies.to(dtype), sample)
                frequencies = self._ascend(frequencies, gradient, group, self.form.restore_fixed)
            kappa = self.form.kappa(frequencies.to(dtype), sample).to(self._dtype(features))
        return kappa if self.minimize else -kappa

    def _rows(self, features: Tensor, targets: Tensor, mask: Tensor | None) -> Rows:
        """Return a row for each pixel if the targets are a segmentation mask, and else one for each image."""
        features = channels_first(features, self.feature_width, self.layout)
        require_rows(features, targets, "targets")
        dtype = dtype_for(self._dtype(features), targets, self.target_width)
        if is_mask(features, targets, self.target_width):
            return pixel_rows(
                features, targets, self.target_width, self.ignore_index, dtype, self.max_pixels, self.steps, mask
            )
        return image_rows(features, targets, self.target_width, self.ignore_index, dtype, mask, layout=self.layout)

    def _weighted_sample(self, rows: Rows, group: Group) -> WeightedSample:
        """Return the standardised features beside the targets, with row weights that sum to 1 over all ranks."""
        targets = rows.y
        columns = torch.cat([rows.x, targets.values], dim=1)
        with torch.no_grad():
            memberships = self._memberships(rows)
            # Side by side, the classes' sizes and the columns' magnitudes take one sum over the ranks.
            sums = total(torch.cat([memberships.sum(0), magnitudes(columns, rows.kept)]), group)
            class_sizes, scales = sums.split((memberships.shape[1], columns.shape[1]))
            is_present = class_sizes > 0
            weight_of_member = is_present / (class_sizes * is_present.sum()).clamp(min=_LEAST_DIVISOR)
            weights = memberships @ weight_of_member
        columns = columns / scales.clamp(min=1)
        if not targets.one_hot:
            x, y = columns.split((self.feature_width, self.target_width), dim=1)
            columns = torch.cat([x, in_own_units(targets._replace(values=y), weights, group)], dim=1)

        shares = None
        if targets.one_hot and self.frequencies:
            shares = targets.values * weights[:, None]
        return WeightedSample(standardize(columns, weights, group), weights, shares, targets.are_numbers, group)

    def _memberships(self, rows: Rows) -> Tensor:
        """Return each row's share in the classes that get equal total weight, as (rows, classes).

        Without `balanced`, all the kept rows count as one class.
        """
        kept = rows.kept[:, None]
        if not self.balanced:
            return kept
        shares = rows.y.values
        require(~(shares < 0), shares, "balanced=True needs class labels or class shares of 0 or more")
        # A row with no label, such as the background of a one-channel mask, is a class of its own.
        unlabelled = 1 - shares.sum(1, keepdim=True)
        unlabelled = unlabelled * (unlabelled > _LEAST_UNLABELLED_SHARE)
        return kept * torch.cat([shares, unlabelled], dim=1)

    def extra_repr(self) -> str:
        options = f"frequencies={self.frequencies}, balanced={self.balanced}, minimize={self.minimize}"
        return f"{self.feature_width}, {self.target_width}, {options}"


def _default_lr_and_decay(form: UnitPair | FreePairs, minimize: bool) -> tuple[float, float]:
    """Return the inner AdamW's default learning rate and weight decay."""
    if isinstance(form, FreePairs):
        lr = 0.05 if minimize else 0.002
        return lr, 0.01
    if minimize:
        # A network that hides a nuisance outruns the paper's frequencies. Short ones with long steps turn faster.
        return 0.3, 1.0
    return 0.07, 0.01  # the paper's
