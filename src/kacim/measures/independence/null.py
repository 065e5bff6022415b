"""Draws from the null hypothesis: which rows may change places, and which share a random sign.

**Strata.** Groups are the independent units. Those of one given class and one size are exchangeable, and form a
stratum. A permutation gives each group of x the y of a whole group in its stratum, row for row.

**Blocks.** A permutation costs a pass over the rows. So where groups are many, they are divided into blocks, and each
block gets a small pool of permutations, of which the first is the identity. The statistics are made of sums over rows,
so a block's sums are computed once for each permutation in its pool. A draw chooses one from each pool at random, and
adds them up. Under the null hypothesis the identity is like any other member of its pool, so the observed data is like
any draw, and the test stays exact.

**Signs.** Given numbers, or classes that vary inside a group, no groups are exactly exchangeable. There is then a
second kind of draw, the wild bootstrap, which multiplies each group's residuals by a random sign.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.independence.conditioning import Design, Residuals

_LEAST_GROUPS_IN_STRATUM = 6  # fewer have too few orders, so they are cut down to the next size and join its stratum

_LEAST_GROUPS_FOR_BLOCKS = 400
_LEAST_GROUPS_TOGETHER = 16  # a stratum is spread over the blocks in runs of at least so many groups
_FEWEST_POOLED = 256  # permutations in the pools of all blocks together
_MOST_POOLED = 1024
_SMALLEST_POOL = 32
_FEWEST_BLOCKS = 8  # with pools of 32, they make 32⁸ different draws
_ROWS_A_BLOCK = 125
_LEAST_ROWS_WITHOUT_BLOCKS = 1000

# Rows of a group may be anything from independent to copies. Their sum then grows as the root of the group's size, or
# as the size. With this power on each side's waves, their product is divided by the root, which is between the two.
_POWER_OF_GROUP_SIZE = -0.25

_PROBES = 64  # random vectors that measure how much the regression shrinks noise
_LEAST_VARIANCE_LEFT = 0.1

_MOST_REGIONS = 6
_NUMBERS_FOR_REGIONS = 2
_MOST_INTERVALS = 3  # into which one given number is cut


class Block(NamedTuple):
    """Some whole groups, with their pool of permutations. Entry 0 of a pool leaves the data as it was observed."""

    rows: Tensor  # (m,) positions in `NullDraws.rows`
    permutations: Tensor  # (pool, m): for each of the block's rows, the one whose y it gets
    signs: Tensor | None  # (pool, m): each row's multiplier in the wild bootstrap; None where permuting is exact


class _Strata(NamedTuple):
    """The groups that the test uses, sorted by stratum."""

    rows: np.ndarray  # their rows, group after group
    of_group: np.ndarray  # (groups,) each group's stratum, counted from 0
    group_sizes: np.ndarray  # (groups,) the rows that each group keeps, which are equally many within a stratum


class NullDraws:
    """The observed data as draw 0, and `permutations` draws from the null hypothesis.

    Args:
        design: The design of rows that are in random order.
        most_rows: How many rows the test can afford.
        permutations: The number of random draws.
        generator: Their source.
        like: A tensor with the type and the device of the waves.
        regions: Each row's region, if those are not to be the design's own.

    Attributes:
        rows: The rows of `design` that are used. All other attributes are in the order of these.
        exact: Whether the permutations are exact, so that no signs are needed.
        blocks: The blocks, which share out the rows.
        pool_entries: (1 + permutations, blocks), the entry that each draw takes from each block's pool.
            With a single block it is not used, and the pool's entries are the draws.
        residuals: The map that takes the strata's means and the given values' effect out of waves.
        row_weights: (rows,) factors on each side's waves, which keep large groups from drowning the others.
        regions: (rows,) indices from `given_regions`.
    """

    def __init__(
        self,
        design: Design,
        most_rows: int,
        permutations: int,
        generator: torch.Generator,
        like: Tensor,
        regions: np.ndarray | None = None,
    ) -> None:
        strata = _stratify(design, most_rows)
        self.rows = strata.rows
        design = design[self.rows]  # its groups are now numbered as in `strata`
        self.exact = design.exact

        block_count, pool_size = _blocks_and_pool_size(design, permutations)
        self.pool_entries = torch.randint(pool_size, (1 + permutations, block_count), generator=generator)
        self.pool_entries[0] = 0

        # A cell is one class within one stratum. A stratum has several only where classes vary inside groups.
        cells, _ = pd.factorize(strata.of_group[design.groups] * design.class_count + design.classes)
        self.residuals = Residuals(design, like, cells)
        self.row_weights = torch.from_numpy(strata.group_sizes[design.groups] ** _POWER_OF_GROUP_SIZE).to(like)
        regions = given_regions(design) if regions is None else regions[self.rows]
        self.regions = torch.from_numpy(regions).to(like.device)
        sign_size = None if self.exact else _sign_size(design, self.residuals, generator, like)

        block_of_group = _assign_blocks(strata.of_group, block_count)
        self.blocks: list[Block] = []
        for block in range(block_count):
            in_block = block_of_group == block
            rows = torch.from_numpy(np.flatnonzero(in_block[design.groups]))
            sizes = strata.group_sizes[in_block]
            pool = _permutation_pool(strata.of_group[in_block], sizes, pool_size, generator)
            signs = None
            if sign_size is not None:
                signs = _sign_pool(sizes, sign_size, pool_size, generator).to(like)
            self.blocks.append(Block(rows.to(like.device), pool.to(like.device), signs))


def _stratify(design: Design, most_rows: int) -> _Strata:
    """Return the strata of as many groups and rows as the test can afford."""
    sizes = _affordable_group_sizes(design, most_rows)
    if design.constant_in_groups(design.classes):
        classes = design.classes[design.first_rows[: len(sizes)]]
    else:
        classes = np.zeros_like(sizes)  # a group has no one class, so only its size decides its stratum
    sorted_groups = np.lexsort((-sizes, classes))  # by class, and within a class from the largest group down
    classes = classes[sorted_groups]
    sizes = sizes[sorted_groups]

    # A stratum ends with its class, or where the size changes once it has enough groups. All of its groups are cut
    # down to the size of the last, which is the smallest.
    ends_class = np.append(classes[1:] != classes[:-1], True)
    ends_size = np.append(sizes[1:] != sizes[:-1], True)
    strata = np.zeros(len(sizes), dtype=np.int64)
    stratum = 0
    start = 0
    for last in np.flatnonzero(ends_class | ends_size).tolist():
        end = last + 1
        if ends_class[last] or end - start >= _LEAST_GROUPS_IN_STRATUM:
            strata[start:end] = stratum
            sizes[start:end] = sizes[last]
            stratum += 1
            start = end

    # Each group keeps its first rows. The rows are in random order, so these are a random choice.
    rows_by_group = np.argsort(design.groups, kind="stable")
    group_starts = np.searchsorted(design.groups[rows_by_group], sorted_groups)
    kept = np.repeat(group_starts, sizes) + _positions_in_groups(sizes)
    return _Strata(rows_by_group[kept], strata, sizes)


def _affordable_group_sizes(design: Design, most_rows: int) -> np.ndarray:
    """Return how many rows each of the first groups keeps. Groups tell more than their rows do, so rows go first."""
    sizes = np.bincount(design.groups)[:most_rows]
    if len(sizes) < _LEAST_GROUPS_FOR_BLOCKS:
        # Without blocks there is a pass over the rows for each of about 1000 draws, and not for each of a pool's 32.
        most_rows = max(_LEAST_ROWS_WITHOUT_BLOCKS, most_rows // _SMALLEST_POOL)
    if sizes.sum() > most_rows:
        sizes = np.minimum(sizes, most_rows // len(sizes))
    return sizes


def _group_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the first row of each group, where the groups' rows follow each other: sizes 2, 3, 1 give 0, 2, 5."""
    return sizes.cumsum() - sizes


def _positions_in_groups(sizes: np.ndarray) -> np.ndarray:
    """Return each row's position in its group: sizes 2, 3, 1 give 0, 1, 0, 1, 2, 0."""
    return np.arange(sizes.sum()) - np.repeat(_group_starts(sizes), sizes)


def _blocks_and_pool_size(design: Design, permutations: int) -> tuple[int, int]:
    """Return the number of blocks, and the number of entries in the pool of each."""
    draws = 1 + permutations
    if design.group_count < _LEAST_GROUPS_FOR_BLOCKS:
        return 1, draws  # the one pool then serves as the draws themselves
    pooled = min(_MOST_POOLED, max(_FEWEST_POOLED, draws))
    wanted_blocks = max(_FEWEST_BLOCKS, len(design) // _ROWS_A_BLOCK)
    block_count = min(wanted_blocks, pooled // _SMALLEST_POOL)
    return block_count, pooled // block_count


def _assign_blocks(strata: np.ndarray, block_count: int) -> np.ndarray:
    """Return each group's block, given each group's stratum.

    A stratum is cut into runs of groups, one for each block. Each stratum begins at another block, so that the small
    strata, which have a single run, do not all land in the first.
    """
    stratum_sizes = np.bincount(strata)
    even_run_lengths = np.ceil(stratum_sizes / block_count).astype(np.int64)
    run_lengths = np.maximum(_LEAST_GROUPS_TOGETHER, even_run_lengths)
    run_of_group = _positions_in_groups(stratum_sizes) // run_lengths[strata]
    return (strata + run_of_group) % block_count


def _permutation_pool(strata: np.ndarray, sizes: np.ndarray, pool_size: int, generator: torch.Generator) -> Tensor:
    """Return (pool_size, rows) permutations of a block's rows, given its groups' strata, ascending, and their sizes."""
    group_count = len(strata)
    # Sorting by the stratum plus a random fraction shuffles each stratum and leaves it in its place.
    fractions = torch.rand(pool_size, group_count, generator=generator, dtype=torch.float64).numpy()
    partner_groups = (strata + fractions).argsort(1)
    partner_groups[0] = np.arange(group_count)

    # The j-th row of a group gets the j-th row of its partner, which has the same size.
    group_of_row = np.repeat(np.arange(group_count), sizes)
    partner_starts = _group_starts(sizes)[partner_groups]
    partner_rows = partner_starts[:, group_of_row] + _positions_in_groups(sizes)
    return torch.from_numpy(partner_rows).int()


def _sign_pool(sizes: np.ndarray, sign_size: float, pool_size: int, generator: torch.Generator) -> Tensor:
    """Return (pool_size, rows) multipliers of ±`sign_size`, which the rows of a group share. Entry 0 is all ones."""
    signs = sign_size * _random_signs((pool_size, len(sizes)), generator)
    signs[0] = 1
    group_of_row = np.repeat(np.arange(len(sizes)), sizes)
    return signs[:, group_of_row]


def _sign_size(design: Design, residuals: Residuals, generator: torch.Generator, like: Tensor) -> float:
    """Return the size of the wild bootstrap's multipliers, which is 1 or more.

    Residuals are smaller than the errors that they stand for. Without groups, p regressors leave (n − p) / n of the
    variance. That share is measured here on random signs, as in Hutchinson's estimate of a trace, and undone.
    """
    noise = _random_signs((design.group_count, _PROBES), generator)[design.groups].to(like)
    variance_left = (noise * residuals(noise)).mean()
    return float(variance_left.clamp(min=_LEAST_VARIANCE_LEFT).rsqrt())


def _random_signs(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    return 2.0 * torch.randint(2, shape, generator=generator) - 1


def given_regions(design: Design) -> np.ndarray:
    """Return each row's region, as (n,): a coarse index of its given values.

    Dependence may have opposite signs in two regions and cancel in the whole, so the test also takes Δ in each.
    A region is a class, cut at the medians of the first two given numbers. A number that is given alone is cut in
    thirds. The largest regions come first, and the last holds all that are left.
    """
    numbers = design.numbers[:, :_NUMBERS_FOR_REGIONS]
    one_number_alone = numbers.shape[1] == 1 and design.class_count == 1
    quantiles = [1 / 3, 2 / 3] if one_number_alone else [1 / 2]
    codes = design.classes
    for column in numbers.T:
        interval = np.searchsorted(np.quantile(column, quantiles), column)
        codes = _MOST_INTERVALS * codes + interval  # each combination gets a code of its own
    regions, _ = pd.factorize(codes, sort=True)

    largest_first = np.argsort(-np.bincount(regions), kind="stable")
    rank_by_size = np.argsort(largest_first)
    return np.minimum(rank_by_size[regions], _MOST_REGIONS - 1)
