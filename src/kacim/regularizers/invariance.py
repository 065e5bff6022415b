"""A term that makes features independent of a nuisance, given the label."""

import torch
from torch import Tensor

from kacim.measures.characteristic import cos_and_sin, normal_rows, standardize
from kacim.measures.distributed import Group, of_first_rank, total
from kacim.plumbing.errors import UserError
from kacim.regularizers.rows import (
    Columns,
    Layout,
    Rows,
    as_columns,
    channels_first,
    dtype_for,
    image_rows,
    require_rows,
)
from kacim.regularizers.scales import in_own_units, magnitudes
from kacim.regularizers.term import FrequencyTerm, without_autocast
from kacim.regularizers.unbiased import Estimates, covariances_beyond, covariances_within, site_gaps

# A fresh frequency is a fixed normal draw whose signs change at each step. A sign is one bit of key · step, where
# the key is a fixed random integer. So no generator need be on the device.
_KEYS_START = 2**30
_KEYS_END = 2**31
_SIGN_BIT = 2**29

# Given numbers are regressed out together with their waves at these frequencies, if they have few columns.
_REGRESSOR_FREQUENCIES = (0.7, 1.4)
_MOST_GIVEN_WITH_WAVES = 4

_MOST_IDLE_CALLS = 20
_HAS_COMPARED = -1  # in place of a count of idle calls
_NOTHING_TO_COMPARE = (  # an assertion on a GPU takes no more than 255 characters
    f"InvarianceLoss was 0 in its first {_MOST_IDLE_CALLS} calls: no given value had two nuisance values in a batch. "
    "If a domain has no labels, give predicted ones, or nothing (given_width=0, or a callback's targets='none'). "
    "Else use larger, shuffled batches."
)


class InvarianceLoss(FrequencyTerm):
    """A loss that measures how much the features tell of a nuisance beyond what is given.

    Its value is a squared gap between characteristic functions.
    Call it as `term(features, nuisance, given=labels, mask=None)`, where `mask` is 0 at padding. It is unbiased: 0 on
    average where features and nuisance are independent given the label, at any batch size, so it may be negative.
    A training call moves on to new frequencies after it has used the present ones. They are buffers.

    Args:
        feature_width: d, in features of shape (n, d), (n, d, *spatial) or (n, tokens, d). Positions are averaged.
        nuisance_width: The number of classes, for integer indices (n,); or of columns, for floats.
        given_width: The number of classes or columns of what is given, or 0 where nothing is.
        fresh: How many frequencies are drawn anew at each step. With these alone it is a random-feature HSIC, not κ.
        learned: How many seek the largest gap by AdamW, as those of κ do. With both kinds, each gives half the value.
        length: The length of a fresh α, and of a learned one at its start.
        lr: The learning rate of the learned frequencies.
        weight_decay: The weight decay of the learned frequencies.
        seed: Fixes all frequencies. The global random state is left alone.
        layout: The axis of the features' width. "auto" tells tokens from maps by `feature_width`.
        ignore_index: A nuisance or given value like this is missing, as NaN is. A row with no nuisance, or with no
            given value, is left out. It is an error if the first 20 calls are left with nothing to compare.
        synchronize: In a distributed job, use the global batch. Every rank must then make the same calls.
        process_group: The ranks that share a batch. Default: all ranks of the job.

    Example:
        >>> term = InvarianceLoss(512, 4, 2)
        >>> rows = torch.arange(128)
        >>> bool(term(torch.randn(128, 512), rows % 4, given=rows // 64).abs() < 0.05)
        True
    """

    takes_nuisance = True  # so a study hands the nuisance to a subclass that is named as module.Class

    draws: Tensor  # (fresh, both widths), normal
    keys: Tensor  # (fresh, both widths), integers: with the step, they give each draw its sign
    idle_calls: Tensor  # a scalar: the calls so far, until one of them has nuisance values to compare

    _may_be_idle = False  # for a module that was saved whole before it had `idle_calls`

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
        ignore_index: int | None = -100,
        synchronize: bool = True,
        process_group: Group = None,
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
            process_group=process_group,
        )
        self.nuisance_width = nuisance_width
        self.given_width = given_width
        self.fresh = fresh
        self.learned = learned
        self.length = length
        self.register_buffer("draws", torch.empty(fresh, feature_width + nuisance_width, dtype=torch.float32))
        self.register_buffer("keys", torch.empty(self.draws.shape, dtype=torch.int64))
        self._watch_for_idle_calls(torch.device("cpu") if self.steps.is_meta else self.steps.device)
        self.reset_parameters()

    def _watch_for_idle_calls(self, device: torch.device) -> None:
        self.register_buffer("idle_calls", torch.zeros((), dtype=torch.int64, device=device), persistent=False)
        self._may_be_idle = True

    def _start_if_empty(self) -> None:
        if self._made_on_meta and not self.steps.is_meta:
            self._watch_for_idle_calls(self.steps.device)  # no file holds the count, so a loader leaves raw memory
        super()._start_if_empty()

    def _start(self, generator: torch.Generator) -> Tensor:
        """Fill the buffers of the fresh frequencies, and return the start of the learned, (learned, both widths)."""
        count = self.fresh + self.learned
        alpha = self.length * normal_rows(count, self.feature_width, generator)
        beta = normal_rows(count, self.nuisance_width, generator)
        fresh, learned = torch.cat([alpha, beta], dim=1).split((self.fresh, self.learned))
        self.draws.copy_(fresh)
        self.keys.copy_(torch.randint(_KEYS_START, _KEYS_END, fresh.shape, generator=generator, device="cpu"))
        return learned

    def _was_loaded(self) -> bool:
        """Return whether the buffers hold a real state. Raw memory would not have all its keys in their range."""
        if not self.fresh:
            return super()._was_loaded()
        in_range = (self.keys >= _KEYS_START) & (self.keys < _KEYS_END)
        return bool(in_range.all())

    def forward(
        self, features: Tensor, nuisance: Tensor, given: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        will_step = self._begin_call()
        group = self._group()
        with without_autocast(features):
            rows = self._rows(features, nuisance, given, mask)
            given_columns = self._given(given, rows.x)
            kept = rows.kept * given_columns.has_any()
            weights = kept / total(kept.sum(), group).clamp(min=1)

            # Sites within classes are compared cell by cell, so there the nuisance needs no waves.
            compares_sites = rows.y.one_hot and given_columns.one_hot
            sides = [standardize(_shrunk(rows.x, kept, group), weights, group)]
            if not compares_sites:
                sides.append(_standardized(rows.y, kept, weights, group))
            frequencies = self._frequencies(group)
            waves = self._waves(sides, frequencies)

            class_count = given_columns.values.shape[1]
            if compares_sites:
                cells = given_columns.values.argmax(1) * self.nuisance_width + rows.y.values.argmax(1)
                estimates = site_gaps(waves[:, 0], cells, (class_count, self.nuisance_width), kept, group)
            elif given_columns.one_hot:
                estimates = covariances_within(waves, given_columns.values.argmax(1), class_count, kept, group)
            else:
                regressors = _regressors(_standardized(given_columns, kept, weights, group))
                estimates = covariances_beyond(waves, regressors, kept, group)

            if self._may_be_idle:
                self._count_if_idle(estimates.has_compared())
            if will_step:
                self._step(frequencies, sides, waves, estimates, group)
            return self._mean(estimates.values).to(self._dtype(features))

    def _count_if_idle(self, has_compared: Tensor) -> None:
        """Raise if the first calls have all had nothing to compare. After one that had, this is no longer called."""
        has_ever_compared = has_compared | (self.idle_calls == _HAS_COMPARED)
        self.idle_calls.copy_(torch.where(has_ever_compared, _HAS_COMPARED, self.idle_calls + 1))
        if torch.compiler.is_compiling() or has_compared.is_meta:  # the host can read no value there
            torch._assert_async(self.idle_calls < _MOST_IDLE_CALLS, _NOTHING_TO_COMPARE)
            return
        idle_calls = int(self.idle_calls)
        self._may_be_idle = idle_calls != _HAS_COMPARED
        if idle_calls >= _MOST_IDLE_CALLS:
            raise UserError(_NOTHING_TO_COMPARE)

    def _rows(self, features: Tensor, nuisance: Tensor, given: Tensor | None, mask: Tensor | None) -> Rows:
        """Return a row for each image, with the features as x and the nuisance as y."""
        features = channels_first(features, self.feature_width, self.layout)
        require_rows(features, nuisance, "nuisance")
        if given is not None:
            require_rows(features, given, "given values")
        dtype = dtype_for(self._dtype(features), nuisance, self.nuisance_width)
        dtype = dtype_for(dtype, given, self.given_width)
        return image_rows(
            features, nuisance, self.nuisance_width, self.ignore_index, dtype, mask, "nuisance", self.layout
        )

    def _given(self, given: Tensor | None, features: Tensor) -> Columns:
        """Return what is given as columns. Where nothing is given, all rows are of one class."""
        if given is None:
            if self.given_width:
                raise ValueError("given is missing. Pass given=labels, or make the term with given_width=0.")
            ones = features.new_ones(features.shape[0], 1)
            return Columns(ones, ones.bool(), one_hot=True)
        if not self.given_width:
            raise ValueError("The term was made with given_width=0. Make it with the classes or columns of given.")
        return as_columns(given.detach(), self.given_width, self.ignore_index, features.dtype, "given values")

    def _frequencies(self, group: Group) -> Tensor:
        """Return this step's fresh frequencies and then the learned ones, as (fresh + learned, both widths)."""
        bits = (self.keys * (self.steps + 1)).bitwise_and_(_SIGN_BIT)
        frequencies = self.draws.copysign(bits.float() - 1)  # negative where the bit is 0
        learned = torch.cat([self.alpha, self.beta], dim=1)
        return of_first_rank(torch.cat([frequencies, learned]), group)  # ranks may have started from different seeds

    def _waves(self, sides: list[Tensor], frequencies: Tensor) -> Tensor:
        """Return the cosines and sines of each side's projections, as (n, sides, 2, frequencies).

        The sides are the features and, where it needs waves, the nuisance.
        """
        alpha_and_beta = frequencies.to(sides[0].dtype).split((self.feature_width, self.nuisance_width), dim=1)
        projections = [side @ of_side.T for side, of_side in zip(sides, alpha_and_beta, strict=False)]
        return cos_and_sin(torch.stack(projections, dim=1), dim=2)

    @torch.no_grad()
    def _step(
        self, frequencies: Tensor, sides: list[Tensor], waves: Tensor, estimates: Estimates, group: Group
    ) -> None:
        """Move the learned frequencies towards a larger gap, and count the step, which renews the fresh ones."""
        if not self.learned:
            self.steps.add_(estimates.values.sum().isfinite())  # a batch with NaN is not counted
            return
        learned = slice(self.fresh, None)
        waves = waves[..., learned]
        by_waves = estimates.slopes(learned).view(waves.shape)
        cos, sin = waves.unbind(2)
        by_cos, by_sin = by_waves.unbind(2)
        by_angles = cos * by_sin - sin * by_cos  # (n, sides, learned)
        gradient = torch.cat([by_angles[:, index].T @ side for index, side in enumerate(sides)], dim=1)

        # Where the nuisance has no waves, β has a gradient of 0.
        missing_columns = frequencies.shape[1] - gradient.shape[1]
        gradient = torch.nn.functional.pad(gradient, (0, missing_columns))
        self._ascend(frequencies[learned], total(gradient, group), group)

    def _mean(self, values: Tensor) -> Tensor:
        """Return the mean of the frequencies' values. With both kinds of frequency, each kind gives half of it."""
        kinds = values.split((self.fresh, self.learned))
        return torch.stack([kind.mean() for kind in kinds if len(kind) > 0]).mean()

    def extra_repr(self) -> str:
        widths = f"{self.feature_width}, {self.nuisance_width}, {self.given_width}"
        return f"{widths}, fresh={self.fresh}, learned={self.learned}"


def _shrunk(columns: Tensor, kept: Tensor, group: Group) -> Tensor:
    """Return the columns, after shrinking any whose squares would overflow."""
    return columns / total(magnitudes(columns, kept), group).clamp(min=1)


def _standardized(columns: Columns, kept: Tensor, weights: Tensor, group: Group) -> Tensor:
    """Return the nuisance, or what is given, as standardised columns."""
    values = _shrunk(columns.values, kept, group)
    if not columns.one_hot:
        values = in_own_units(columns._replace(values=values), weights, group)
    return standardize(values, weights, group)


def _regressors(numbers: Tensor) -> Tensor:
    """Return a constant, the given numbers and, if they have few columns, their waves, as (n, regressors)."""
    regressors = [numbers.new_ones(numbers.shape[0], 1), numbers]
    if numbers.shape[1] <= _MOST_GIVEN_WITH_WAVES:
        for frequency in _REGRESSOR_FREQUENCIES:
            angles = frequency * numbers
            regressors += [angles.cos(), angles.sin()]
    return torch.cat(regressors, dim=1)
