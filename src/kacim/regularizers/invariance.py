"""A term that makes features independent of a nuisance, given the label."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from kacim.measures.characteristic import standardize
from kacim.measures.distributed import several_ranks, total
from kacim.regularizers.rows import Layout, as_columns, channels_first, image_rows, require_rows
from kacim.regularizers.term import FrequencyTerm, magnitudes, without_autocast
from kacim.regularizers.unbiased import covariances_beyond, covariances_within, site_gaps

_KEYS = 2**30, 2**31
_OF_GIVEN_NUMBERS = (0.7, 1.4)  # the frequencies of the regressors
_MOST_GIVEN_WITH_WAVES = 4


class InvarianceLoss(FrequencyTerm):
    """How much the features tell of a nuisance beyond what is given: a squared gap of characteristic functions.

    Call it as `term(features, nuisance, given=labels, mask=None)`, where `mask` is 0 at padding. It is unbiased: 0 on
    average where features and nuisance are independent given the label, at any batch size, so it may be negative.
    A training call moves on to new frequencies after it has used the present ones. They are buffers.

    Args:
        feature_width: d, in features of shape (n, d), (n, d, *spatial) or (n, tokens, d). Positions are averaged.
        nuisance_width: The number of classes, for integer indices (n,); or of columns, for floats.
        given_width: Likewise, or 0 where nothing is given.
        fresh: How many frequencies are drawn anew at each step. With these alone it is a random-feature HSIC, not κ.
        learned: How many seek the largest gap by AdamW, as those of κ do. With both kinds, each gives half the value.
        length: The length of a fresh α, and of a learned one at its start.
        lr: The learned frequencies' rate.
        weight_decay: And their weight decay.
        seed: Fixes all frequencies. The global random state is left alone.
        layout: The axis of the features' width. "auto" tells tokens from maps by `feature_width`.
        ignore_index: A row with this nuisance or given value is left out, as is one with NaN there.
        synchronize: In a distributed job, use the global batch. Every rank must then make the same calls.

    Example:
        >>> term = InvarianceLoss(512, 4, 2)
        >>> rows = torch.arange(128)
        >>> bool(term(torch.randn(128, 512), rows % 4, given=rows // 64).abs() < 0.05)
        True
    """

    draws: Tensor  # (fresh, both widths), normal
    keys: Tensor  # likewise: with the step, they give each draw its sign

    def __init__(
        self,
        feature_width: int,
        nuisance_width: int,
        given_width: int | None = 0,
        *,
        fresh: int = 48,
        learned: int = 16,
        length: float = 1.0,
        lr: float = 0.01,
        weight_decay: float = 1.0,
        seed: int = 0,
        layout: Layout = "auto",
        ignore_index: int = -100,
        synchronize: bool = True,
    ) -> None:
        given_width = given_width or 0
        if min(feature_width, nuisance_width) < 1 or given_width < 0:
            raise ValueError(
                "feature_width and nuisance_width must be at least 1 and given_width at least 0, "
                f"not {feature_width}, {nuisance_width} and {given_width}."
            )
        if not (min(fresh, learned) >= 0 and fresh + learned >= 1 and length > 0):
            raise ValueError(
                f"It needs a fresh or a learned frequency and a length above 0, not {fresh}, {learned} and {length}."
            )
        super().__init__(
            (learned,),
            (feature_width, nuisance_width),
            lr=lr,
            weight_decay=weight_decay,
            seed=seed,
            layout=layout,
            ignore_index=ignore_index,
            synchronize=synchronize,
        )
        self.nuisance_width = nuisance_width
        self.given_width = given_width
        self.fresh = fresh
        self.learned = learned
        self.length = length
        self.register_buffer("draws", torch.empty(fresh, feature_width + nuisance_width, dtype=torch.float32))
        self.register_buffer("keys", torch.empty(self.draws.shape, dtype=torch.int64))
        self.reset_parameters()

    def _start(self, generator: torch.Generator) -> Tensor:
        widths = self.feature_width, self.nuisance_width
        alpha, beta = (
            torch.randn(self.fresh + self.learned, width, generator=generator, dtype=torch.float32, device="cpu")
            / width**0.5
            for width in widths
        )
        draws, start = torch.cat([self.length * alpha, beta], dim=1).split((self.fresh, self.learned))
        self.draws.copy_(draws)
        self.keys.copy_(torch.randint(*_KEYS, draws.shape, generator=generator, device="cpu"))
        return start

    def _was_loaded(self) -> bool:
        if not self.fresh:
            return super()._was_loaded()
        return bool(((_KEYS[0] <= self.keys) & (self.keys < _KEYS[1])).all())

    def forward(
        self, features: Tensor, nuisance: Tensor, given: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        steps, across_ranks = self._will_step(), self.synchronize and several_ranks()
        with without_autocast(features):
            features = channels_first(features, self.feature_width, self.layout)
            require_rows(features, nuisance, "nuisance")
            dtype = torch.promote_types(features.dtype, self.alpha.dtype)
            rows = image_rows(features, nuisance, self.nuisance_width, self.ignore_index, dtype, mask, "nuisance")
            labels, known, of_classes = self._given(given, rows.x)
            kept = rows.kept * known
            weights = kept / total(kept.sum(), across_ranks).clamp(min=1)

            def standardized(columns: Tensor) -> Tensor:
                scales = total(magnitudes(columns, kept), across_ranks).clamp(min=1)
                return standardize(columns / scales, weights, across_ranks)

            of_sites = rows.one_hot and of_classes  # then the nuisance needs no waves
            sides = [standardized(side) for side in (rows.x, rows.y)[: 1 if of_sites else 2]]
            frequencies = self._frequencies(across_ranks)
            parts = frequencies.to(dtype).split((self.feature_width, self.nuisance_width), dim=1)
            angles = torch.stack([side @ part.T for side, part in zip(sides, parts, strict=False)], dim=1)
            waves = torch.stack([angles.cos(), angles.sin()], dim=2)  # (n, sides, 2, k)
            if of_sites:
                cells = labels.argmax(1) * self.nuisance_width + rows.y.argmax(1)
                shape = labels.shape[1], self.nuisance_width
                values, slopes = site_gaps(waves[:, 0], cells, shape, kept, across_ranks)
            elif of_classes:
                values, slopes = covariances_within(waves, labels.argmax(1), labels.shape[1], kept, across_ranks)
            else:
                values, slopes = covariances_beyond(waves, _regressors(standardized(labels)), kept, across_ranks)
            if steps:
                self._step(frequencies, sides, waves, slopes, values, across_ranks)
            kinds = [kind.mean() for kind in values.split((self.fresh, self.learned)) if kind.shape[0]]
            return kinds[0] if len(kinds) == 1 else (kinds[0] + kinds[1]) / 2

    def _given(self, given: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor, bool]:
        """Its columns, which rows have it, and whether it is classes. Nothing is one class."""
        if given is None and self.given_width:
            raise ValueError("given is missing. Pass given=labels, or make the term with given_width=0.")
        if given is None:
            return (ones := like.new_ones(like.shape[0], 1)), ones[:, 0], True
        if not self.given_width:
            raise ValueError("The term was made with given_width=0. Make it with the classes or columns of given.")
        require_rows(like, given, "given values")
        return as_columns(given.detach(), self.given_width, self.ignore_index, like.dtype, "given values")

    def _frequencies(self, across_ranks: bool) -> Tensor:
        """The fresh ones, then the learned. Signs come from the step, so no generator need be on the device."""
        fresh = self.draws.copysign((self.keys * (self.steps + 1)).bitwise_and_(2**29).float() - 1)
        frequencies = torch.cat([fresh, torch.cat([self.alpha, self.beta], dim=1)]) if self.learned else fresh
        if across_ranks:
            dist.broadcast(frequencies, 0)  # ranks may have started from different seeds
        return frequencies

    @torch.no_grad()
    def _step(
        self,
        frequencies: Tensor,
        sides: list[Tensor],
        waves: Tensor,
        slopes: Callable[[slice], Tensor],
        values: Tensor,
        across_ranks: bool,
    ) -> None:
        if not self.learned:
            self.steps.add_(values.sum().isfinite())
            return
        waves = waves[..., self.fresh :]
        by_waves = slopes(slice(self.fresh, None)).view(waves.shape)
        by_angles = waves[:, :, 0] * by_waves[:, :, 1] - waves[:, :, 1] * by_waves[:, :, 0]
        gradient = torch.cat([by_angles[:, index].T @ side for index, side in enumerate(sides)], dim=1)
        gradient = torch.nn.functional.pad(gradient, (0, frequencies.shape[1] - gradient.shape[1]))
        self._ascend(frequencies[self.fresh :], total(gradient, across_ranks), across_ranks)

    def extra_repr(self) -> str:
        widths = f"{self.feature_width}, {self.nuisance_width}, {self.given_width}"
        return f"{widths}, fresh={self.fresh}, learned={self.learned}"


def _regressors(numbers: Tensor) -> Tensor:
    """A constant, the numbers, and for a few columns their waves."""
    angles = [length * numbers for length in _OF_GIVEN_NUMBERS if numbers.shape[1] <= _MOST_GIVEN_WITH_WAVES]
    waves = [wave for each in angles for wave in (each.cos(), each.sin())]
    return torch.cat([numbers.new_ones(numbers.shape[0], 1), numbers, *waves], dim=1)
