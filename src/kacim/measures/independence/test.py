"""The test's statistics: weighted sums and maxima of |Δ|² on a grid, all under one set of draws.

For x's frequency α and y's frequency β, four sums over the rows hold all that the statistics need. They are the sums
of products of the residual waves, with u = α·x and v = β·y:

    cc = Σ cos u · cos v      cs = Σ cos u · sin v      sc = Σ sin u · cos v      ss = Σ sin u · sin v

Up to a factor of n, which no p-value depends on, Δ(α, ±β) = (cc ∓ ss) + i · (sc ± cs). Therefore

    |Δ(α, ±β)|² = (cc² + cs² + sc² + ss²) ∓ 2 · (cc · ss − cs · sc)

The first term is the mean over both signs of β, and is what the weighted sums add up. The maxima take the better sign.
In the shapes below, k and l count the frequencies of x and of y.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kacim.measures.characteristic import cos_and_sin
from kacim.measures.independence.conditioning import Design, Residuals, adjusted
from kacim.measures.independence.frequencies import Grid, angles_on_grid, full_grid_size
from kacim.measures.independence.neighbours import Misfit, neighbour_strata
from kacim.measures.independence.null import Block, NullDraws, given_regions
from kacim.measures.independence.pvalues import combined_p

# These bound the test's time and memory.
_MOST_FREQUENCY_PAIRS = 2**14
_MOST_WORK = 2**28  # rows × pairs of frequencies
_MOST_ROWS = 200_000
_COST_OF_CONDITIONING = 4  # regions and signs multiply the work, so both of the first two bounds are divided by this
_FLOATS_AT_ONCE = 2**19  # 2 MB, so that the sums of the draws at hand stay in the processor's cache

# These share out the test's level. They affect only its power.
_SHARES_OF_MAXIMA = (0.08, 0.12)  # among the low frequencies, and among all; the weighted sums have the rest
_SHARE_OF_REGIONS = 0.3  # the statistics of the whole sample have the rest
_SHARE_OF_ONE_ROW_A_GROUP = 0.2  # the test of all rows has the rest

# A shared misfit counts from so many standard errors on. Each number among several is one more chance to be wrong.
_MISFIT = 1.6
_MISFIT_OF_ONE_AMONG_SEVERAL = 2.5
_MISFIT_ALONG_A_TREND = 2.2
_MISFIT_LEFT = 2.25  # between neighbours in the number that explains it
_RICHNESS_AMONG_NEIGHBOURS = 3  # a closer fit leaves less of a rough curve between two neighbours
_BACKFITTING_ROUNDS = 2
_LEAST_WAVE_VARIANCE = 1e-4  # a wave that hardly varies must not have its rounding magnified


class Side(NamedTuple):
    """x or y, as the estimator and the test take it."""

    columns: Tensor  # (n, d), standardised, in random row order
    ordered: Tensor | None = None  # (n, 1): the classes' values, where the columns are of ordered classes
    trend: Tensor | None = None  # (n,): the largest smooth fit on several given numbers, which `adjusted` has taken out

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.columns.shape[1]

    def at(self, rows: np.ndarray) -> "Side":
        """Return those rows of the side."""
        ordered = None if self.ordered is None else self.ordered[rows]
        trend = None if self.trend is None else self.trend[rows]
        return Side(self.columns[rows], ordered, trend)

    def adjusted(self, design: Design, richness: float = 1) -> "Side":
        """Return the side without the centre and the spread that the given values predict."""
        ordered = None if self.ordered is None else adjusted(self.ordered, design, richness)
        trend = None
        if design.numbers.shape[1] > 1:
            fits = self.columns - Residuals(design, self.columns)(self.columns)
            trend = fits[:, fits.var(0).argmax()]
        return Side(adjusted(self.columns, design, richness), ordered, trend)


class Waves(NamedTuple):
    """One side's waves, on the rows of one `NullDraws`."""

    values: Tensor  # (rows, 2, k): the cosines and the sines, less what the design explains, times the rows' weights
    grid: Grid

    @property
    def low(self) -> Tensor:
        """The waves of low frequency, (rows, 2k'). Their sines follow the columns, and their cosines the spreads."""
        return self.values[:, :, self.grid.is_low.bool()].flatten(1)


class SideWaves(NamedTuple):
    """All that an `IndependenceTest` needs of one side. It can serve in many pairs."""

    by_sample: list[Waves]  # on all rows and, where groups differ in size, on one row of each
    has_every_column: bool  # on the grid for all rows
    side: Side
    misfit_along_trend: Misfit | None  # where several numbers are given


class Outcome(NamedTuple):
    """What the test says of two sides."""

    pvalue: float  # NaN where no valid test is left
    is_rough: bool = False  # whether the sides share something of the given numbers that the regression misses


class _Sample(NamedTuple):
    """Rows that get a test of their own."""

    rows: np.ndarray  # of the design, in the order of the draws
    draws: NullDraws
    share: float  # of the level


class IndependenceTest:
    """A test of independence under one design. It holds the draws, so that many pairs of sides can share them.

    Args:
        design: The design of rows that are in random order.
        sides: All sides that will be tested. The two widest decide how many rows the test can afford.
        permutations: The number of draws from the null hypothesis.
        generator: The source of the draws and of the grids' random directions.
    """

    def __init__(self, design: Design, sides: list[Side], permutations: int, generator: torch.Generator) -> None:
        self._generator = generator
        self._most_frequencies, most_rows = _affordable_frequencies_and_rows(design, sides)
        like = sides[0].columns
        draws = NullDraws(design, most_rows, permutations, generator, like)
        self._samples = [_Sample(draws.rows, draws, share=1)]

        # Groups are exchanged among those of their size, which hides a dependence that goes through the size.
        # Cut down to one row, all groups are alike, and a second test sees it.
        group_sizes = np.bincount(design.groups)
        if group_sizes.min() < group_sizes.max():
            first_rows = design.first_rows
            second_draws = NullDraws(design[first_rows], most_rows, permutations, generator, like)
            self._samples = [
                _Sample(draws.rows, draws, 1 - _SHARE_OF_ONE_ROW_A_GROUP),
                _Sample(first_rows[second_draws.rows], second_draws, _SHARE_OF_ONE_ROW_A_GROUP),
            ]

        self._neighbour_test = None
        if design.has_numbers:
            self._neighbour_test = _NeighbourTest(
                design, draws, self._most_frequencies, most_rows, permutations, generator.initial_seed() ^ 1, like
            )

    def waves(self, side: Side) -> SideWaves:
        """Return the side's waves, for `outcome`."""
        by_sample = [
            _waves(side.at(sample.rows), sample.draws, self._most_frequencies, self._generator)
            for sample in self._samples
        ]
        misfit = None
        if self._neighbour_test and side.trend is not None:
            misfit = self._neighbour_test.misfit_along(side.trend)
        return SideWaves(by_sample, by_sample[0].grid.has_every_column, side, misfit)

    def outcome(self, x: SideWaves, y: SideWaves) -> Outcome:
        """Return the test of the hypothesis that the two sides are independent, given what the design gives."""
        pvalue = 1.0
        # Each sample's test may reject at its share of the level, by Bonferroni's inequality.
        for sample, x_waves, y_waves in zip(self._samples, x.by_sample, y.by_sample, strict=True):
            pvalue = min(pvalue, _pvalue(x_waves, y_waves, sample.draws) / sample.share)
        further_pvalues = self._neighbour_test.pvalues(x, y) if self._neighbour_test else []
        # All these tests must reject, so the level holds if it holds for any one of them.
        return Outcome(float(np.max([pvalue, *further_pvalues])), is_rough=bool(further_pvalues))


class _NeighbourTest:
    """The test for sides that share a misfit. It takes one row a group, and permutes only among neighbours."""

    def __init__(
        self,
        design: Design,
        draws: NullDraws,
        most_frequencies: int,
        most_rows: int,
        permutations: int,
        seed: int,
        like: Tensor,
    ) -> None:
        self._most_frequencies = most_frequencies
        self._permutations = permutations
        self._seed = seed
        self._rows = design.first_rows[:most_rows]
        self._design = design.subset(self._rows)
        self._draws = draws
        self._tested = design[draws.rows]
        numbers = range(design.numbers.shape[1])
        self._misfits_along = [Misfit(self._tested.given_only(number), draws.residuals, like) for number in numbers]
        self._joint_misfit = Misfit(self._tested, draws.residuals, like) if len(numbers) > 1 else None

    def misfit_along(self, trend: Tensor) -> Misfit:
        """Return the misfit among rows with a like smooth fit (n,). A step along a mix of numbers follows that fit."""
        numbers = trend[self._draws.rows, None].cpu().numpy()
        return Misfit(Design(self._tested.groups, self._tested.classes, numbers), self._draws.residuals, trend)

    def pvalues(self, x: SideWaves, y: SideWaves) -> list[float]:
        """Return a p-value for each number along which the sides share a misfit.

        If they share one that follows no single number, there is only a NaN.
        """
        waves = x.by_sample[0].low, y.by_sample[0].low
        misfits = np.array([misfit(*waves) for misfit in self._misfits_along])
        rough_numbers = np.flatnonzero(misfits > (_MISFIT_OF_ONE_AMONG_SEVERAL if self._joint_misfit else _MISFIT))
        joint_misfit = self._joint_misfit(*waves) if self._joint_misfit else 0
        along_trends = [side.misfit_along_trend(*waves) for side in (x, y) if side.misfit_along_trend]
        needs_a_cure = joint_misfit > _MISFIT or max(along_trends, default=0) > _MISFIT_ALONG_A_TREND
        if needs_a_cure and not any(misfits[rough_numbers] > joint_misfit):  # no single number shows it as clearly
            return [math.nan]
        tests = [self._test_along(number, x.side, y.side) for number in rough_numbers.tolist()]
        if needs_a_cure and all(misfit_left > _MISFIT_LEFT for _, misfit_left in tests):
            return [math.nan]
        return [pvalue for pvalue, _ in tests]

    def _test_along(self, number: int, x: Side, y: Side) -> tuple[float, float]:
        """Return the p-value under permutations among the neighbours in one number, and the misfit that they leave."""
        # It has a generator of its own, so that one rough pair of a table changes no other pair's draws.
        generator = torch.Generator().manual_seed(self._seed)
        strata = neighbour_strata(self._design.classes, self._design.numbers[:, number])
        # The strata take the place of all that is given, as classes.
        design = Design(self._design.groups, strata, numbers=np.empty((len(strata), 0)))
        draws = NullDraws(design, len(design), self._permutations, generator, x.columns, given_regions(self._design))
        x_waves, y_waves = [
            _waves(self._refitted(side, number).at(draws.rows), draws, self._most_frequencies, generator)
            for side in (x, y)
        ]
        in_strata = Design(strata, self._design.classes, self._design.numbers)[draws.rows]
        misfit_left = Misfit(in_strata, draws.residuals, x.columns)(x_waves.low, y_waves.low)
        return _pvalue(x_waves, y_waves, draws), misfit_left

    def _refitted(self, side: Side, number: int) -> Side:
        """Return the side's rows for this test, with a closer fit along one number taken out of them."""
        design = self._design
        side = side.at(self._rows)
        if design.numbers.shape[1] == 1:
            return side.adjusted(design, _RICHNESS_AMONG_NEIGHBOURS)
        # Neighbours in one number differ in the others. The first fit bent towards those as it strained after the
        # rough curve, and alike for both sides. Fitting the curve and the smooth rest in turn undoes that.
        one_number = design.given_only(number)
        for _ in range(_BACKFITTING_ROUNDS):
            side = side.adjusted(one_number, _RICHNESS_AMONG_NEIGHBOURS).adjusted(design)
        return side


def _waves(side: Side, draws: NullDraws, most_frequencies: int, generator: torch.Generator) -> Waves:
    """Return the waves of a side that has just the rows of `draws`."""
    angles, grid = angles_on_grid(side.columns, side.ordered, most_frequencies, generator)
    residuals = draws.residuals(cos_and_sin(angles, dim=1))
    return Waves(residuals * draws.row_weights[:, None, None], grid)


def _affordable_frequencies_and_rows(design: Design, sides: list[Side]) -> tuple[int, int]:
    """Return the most frequencies that a side may have, and the most rows that the test may use."""
    cost = _COST_OF_CONDITIONING if design.conditional else 1
    most_pairs = _MOST_FREQUENCY_PAIRS // cost
    smaller_grid, larger_grid = sorted(full_grid_size(side.width) for side in sides)[-2:]
    # A small grid is kept whole and leaves the rest to the other side. Two large ones share the pairs evenly.
    most_frequencies = most_pairs // min(smaller_grid, math.isqrt(most_pairs))
    pairs = min(smaller_grid * larger_grid, most_pairs)
    return most_frequencies, min(_MOST_ROWS, _MOST_WORK // pairs // cost)


def _pvalue(x: Waves, y: Waves, draws: NullDraws) -> float:
    """Return the p-value under permutations or, where those are not exact, the larger of it and that under signs.

    Signs fail where the products are skewed, as those of rare labels are. Permutations fail where the given values
    change the shapes of both sides. So both must reject.
    """
    if x.values.shape[2] < y.values.shape[2]:  # y is the side that is redrawn, which is cheaper for the smaller grid
        x, y = y, x
    shares = _shares_of_level(x.grid, y.grid, draws)
    pvalue = combined_p(_statistics(x, y, draws, use_signs=False), shares)
    if draws.exact:
        return pvalue
    return max(pvalue, combined_p(_statistics(x, y, draws, use_signs=True), shares))


def _shares_of_level(x: Grid, y: Grid, draws: NullDraws) -> Tensor:
    """Return each statistic's share of the level, in the order of the columns of `_statistics`."""
    shares_of_sums = torch.outer(x.band_shares, y.band_shares).flatten() * (1 - sum(_SHARES_OF_MAXIMA))
    shares = torch.cat([shares_of_sums, torch.tensor(_SHARES_OF_MAXIMA)])
    if draws.regions.max() == 0:
        return shares
    return torch.cat([(1 - _SHARE_OF_REGIONS) * shares, _SHARE_OF_REGIONS * shares])


def _statistics(x: Waves, y: Waves, draws: NullDraws, use_signs: bool) -> Tensor:
    """Return the statistics of the observed data and of each draw, as (1 + permutations, statistics) on the CPU.

    There is a weighted sum of |Δ|² for each band of x with each band of y, and then come two maxima. Where the design
    has several regions, the same statistics follow once more, of the sum of the regions' own |Δ|².
    """
    x_band_weights = x.grid.band_weights.to(x.values)
    y_band_weights = y.grid.band_weights.to(y.values)
    # The maxima compare frequencies, so each |Δ|² is divided by what independence would give it.
    null_variances = torch.outer(_wave_variances(x), _wave_variances(y))  # (k, l)
    both_low = torch.outer(x.grid.is_low, y.grid.is_low).to(null_variances)
    maximum_weights = torch.stack([both_low, torch.ones_like(both_low)]) / null_variances  # (2, k, l)
    region_sizes = draws.regions.bincount().to(null_variances)

    def sums_and_maxima(to_add: Tensor, to_maximise: Tensor) -> Tensor:
        """Return (draws, statistics) from two versions of |Δ|², each (draws, k, l)."""
        band_sums = (x_band_weights @ to_add @ y_band_weights.T).flatten(1)
        maxima = (to_maximise[:, None] * maximum_weights).amax((2, 3))
        return torch.cat([band_sums, maxima], dim=1)

    batches = []
    for by_region in _product_sums(x.values, y.values, draws, use_signs):  # (some draws, regions, 2k, 2l)
        overall = by_region.sum(1) if len(region_sizes) > 1 else by_region[:, 0]
        mean_squares = _mean_over_signs(overall)
        statistics = sums_and_maxima(mean_squares, _larger_over_signs(overall, mean_squares))
        if len(region_sizes) > 1:
            # Under the null hypothesis a region's squared sum grows as its size, so this puts all on one scale.
            regional_squares = (_mean_over_signs(by_region) / region_sizes[:, None, None]).sum(1)
            statistics = torch.cat([statistics, sums_and_maxima(regional_squares, regional_squares)], dim=1)
        batches.append(statistics)
    return torch.cat(batches).cpu()


def _wave_variances(waves: Waves) -> Tensor:
    """Return the variance of the complex wave at each frequency, as (k,)."""
    return waves.values.square().sum(1).mean(0).clamp(min=_LEAST_WAVE_VARIANCE)


def _quadrants(sums: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return cc, cs, sc and ss, each (…, k, l), from sums (…, 2k, 2l) in which cosines come before sines."""
    x_cosines, x_sines = sums.chunk(2, dim=-2)
    cos_cos, cos_sin = x_cosines.chunk(2, dim=-1)
    sin_cos, sin_sin = x_sines.chunk(2, dim=-1)
    return cos_cos, cos_sin, sin_cos, sin_sin


def _mean_over_signs(sums: Tensor) -> Tensor:
    """Return the mean of |Δ(α, β)|² and |Δ(α, −β)|², which is cc² + cs² + sc² + ss², as (…, k, l)."""
    first, *others = _quadrants(sums)
    squares = first.square()
    for quadrant in others:
        squares.addcmul_(quadrant, quadrant)
    return squares


def _larger_over_signs(sums: Tensor, mean_over_signs: Tensor) -> Tensor:
    """Return the larger of |Δ(α, β)|² and |Δ(α, −β)|², which is their mean plus 2 · |cc · ss − cs · sc|."""
    cos_cos, cos_sin, sin_cos, sin_sin = _quadrants(sums)
    determinants = (cos_cos * sin_sin).addcmul_(cos_sin, sin_cos, value=-1)
    return mean_over_signs.add(determinants.abs_(), alpha=2)


def _product_sums(x: Tensor, y: Tensor, draws: NullDraws, use_signs: bool) -> Iterator[Tensor]:
    """Yield each region's sums of x's waves times y's, a few draws at a time, as (some draws, regions, 2k, 2l)."""
    if len(draws.blocks) == 1:
        yield from _product_sums_of_pool(x, y, draws.regions, draws.blocks[0], use_signs)
        return

    batches: list[Tensor] = []
    for block in draws.blocks:
        batches.extend(_product_sums_of_pool(x, y, draws.regions, block, use_signs))
    pooled_sums = torch.cat(batches)  # (blocks × pool, regions, 2k, 2l), with one block's pool after another's
    del batches  # this generator lives on, and would hold every sum twice
    pool_size = len(draws.blocks[0].permutations)
    pool_starts = pool_size * torch.arange(len(draws.blocks))
    entries = (draws.pool_entries + pool_starts).to(x.device)  # (draws, blocks) rows of `pooled_sums`

    draws_at_once = max(1, _FLOATS_AT_ONCE // pooled_sums[0].numel())
    for some_entries in entries.split(draws_at_once):
        # This is pooled_sums[some_entries].sum(1), without the copy that indexing would make.
        sums = torch.nn.functional.embedding_bag(some_entries, pooled_sums.flatten(1), mode="sum")
        yield sums.view(len(some_entries), *pooled_sums.shape[1:])


def _product_sums_of_pool(x: Tensor, y: Tensor, regions: Tensor, block: Block, use_signs: bool) -> Iterator[Tensor]:
    """Yield one block's sums under a few entries of its pool at a time, as (some entries, regions, 2k, 2l)."""
    x = x[block.rows].flatten(1)  # (rows, 2k)
    y = y[block.rows].flatten(1)  # (rows, 2l)
    x_width = x.shape[1]
    y_width = y.shape[1]
    region_count = int(regions.max()) + 1
    rows_by_region = [torch.nonzero(regions[block.rows] == region)[:, 0] for region in range(region_count)]

    pool = block.signs if use_signs else block.permutations
    assert pool is not None
    floats_an_entry = max(y.numel(), region_count * x_width * y_width)
    for entries in pool.split(max(1, _FLOATS_AT_ONCE // floats_an_entry)):
        sums = x.new_empty(len(entries), region_count, x_width, y_width)
        for region, rows in enumerate(rows_by_region):
            # The redrawn copies of y stand side by side, so that one matrix product serves all these entries.
            if use_signs:
                signs = entries[:, rows].T  # (rows, entries)
                redrawn_y = y[rows, None] * signs[..., None]
            else:
                partners = entries[:, rows].T  # (rows, entries)
                redrawn_y = y.index_select(0, partners.flatten())
            products = x[rows].T @ redrawn_y.reshape(len(rows), len(entries) * y_width)
            sums[:, region] = products.view(x_width, len(entries), y_width).transpose(0, 1)
        yield sums
