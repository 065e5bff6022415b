"""Drawing from the null hypothesis: which rows may change places, or share a random sign."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.independence.conditioning import Design, Residuals

_LEAST_IN_BIN = 6
_LEAST_FOR_BLOCKS = 400  # groups
_LEAST_IN_BLOCK = 16  # groups of one bin
_PAIRINGS = 1024  # of all blocks together
_LEAST_PAIRINGS = 32  # of one block
_MOST_PARTS = 6


class Block(NamedTuple):
    rows: Tensor
    orders: Tensor  # (pairings, rows): the partner of each row. The first pairing is the observed one.
    signs: Tensor | None  # likewise, where exchanging is not exact


class Exchange:
    """Whole groups change places within a bin: groups of one class and one size.

    Many groups are cut into blocks, each with some pairings of its own, and a draw picks a pairing for each block.
    That is still exact, and passes over the rows once for each pairing, not for each draw.
    """

    def __init__(
        self, design: Design, most_rows: int, permutations: int, generator: torch.Generator, like: Tensor
    ) -> None:
        """`design` is of rows in random order."""
        self.rows, bins, sizes = _binned_groups(design, most_rows)
        design = design[self.rows]
        count, pairings = 1, 1 + permutations
        if len(bins) >= _LEAST_FOR_BLOCKS:
            total = min(_PAIRINGS, max(_PAIRINGS // 4, pairings))
            count = min(total // _LEAST_PAIRINGS, max(8, len(self.rows) // 125))
            pairings = total // count
        self.picks = torch.randint(pairings, (1 + permutations, count), generator=generator)
        self.picks[0] = 0

        cells = pd.factorize(bins[design.groups] * len(design) + design.classes)[0]
        self.residuals = Residuals(design, like, cells)
        # Between counting each row and each group once: rows of a group may be anything from copies to independent.
        self.weights = torch.from_numpy(sizes[design.groups] ** -0.25).to(like)
        self.parts = torch.from_numpy(_parts(design)).to(like.device)
        self.exact = design.exact
        amplitude = 0.0 if self.exact else self._amplitude(design, generator)

        place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
        block_of = (bins + place // np.maximum(_LEAST_IN_BLOCK, -(-np.bincount(bins)[bins] // count))) % count
        self.blocks = []
        for index in range(count):
            own = block_of == index
            rows = torch.from_numpy(np.flatnonzero(own[design.groups]))
            orders, signs = _draws(bins[own], sizes[own], pairings, amplitude, generator)
            signs = None if signs is None else signs.to(like)
            self.blocks.append(Block(rows.to(like.device), orders.to(like.device), signs))

    def _amplitude(self, design: Design, generator: torch.Generator) -> float:
        """Residuals are smaller than the errors that they stand for, so signs are made larger than 1 to match."""
        noise = _signs((int(design.groups.max()) + 1, 64), generator)[design.groups].to(self.weights)
        return float((noise * self.residuals(noise)).mean().clamp(min=0.1).rsqrt())


def _binned_groups(design: Design, most_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to use, group after group in order of their bins; and each of those groups' bin and size.

    A size that few groups have is cut down to the next smaller one.
    """
    sizes = np.bincount(design.groups)[:most_rows]
    if len(sizes) < _LEAST_FOR_BLOCKS:
        most_rows = max(1000, most_rows // 32)
    if sizes.sum() > most_rows:
        sizes = np.minimum(sizes, most_rows // len(sizes))
    classes = design.classes[design.first_rows[: len(sizes)]] * design.constant_in_groups(design.classes)
    order = np.lexsort((-sizes, classes))
    sizes, classes = sizes[order], classes[order]
    bins, start = np.zeros(len(order), dtype=np.int64), 0
    for end in [*(1 + np.flatnonzero(np.diff(classes) | np.diff(sizes))), len(order)]:
        if end - start >= _LEAST_IN_BIN or end == len(order) or classes[end] != classes[start]:
            bins[start:end], sizes[start:end], start = bins[start - 1] + (start > 0), sizes[end - 1], end
    by_group = np.argsort(design.groups, kind="stable")
    starts = np.searchsorted(design.groups[by_group], order)
    return by_group[np.repeat(starts, sizes) + _places(sizes)], bins, sizes


def _places(sizes: np.ndarray) -> np.ndarray:
    """0, 1, … within each group."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)


def _parts(design: Design) -> np.ndarray:
    """A coarse index of what is given. Dependence may have opposite signs in two parts, and cancel in the whole."""
    numbers = design.numbers[:, :2]
    cuts = [1 / 3, 2 / 3] if numbers.shape[1] == 1 and not design.classes.any() else [1 / 2]
    parts = design.classes
    for column in numbers.T:
        parts = 3 * parts + np.searchsorted(np.quantile(column, cuts), column)
    parts = pd.factorize(parts, sort=True)[0]
    by_size = np.argsort(np.argsort(-np.bincount(parts), kind="stable"))
    return np.minimum(by_size[parts], _MOST_PARTS - 1)


def _signs(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    return 2.0 * torch.randint(2, shape, generator=generator) - 1


def _draws(
    bins: np.ndarray, sizes: np.ndarray, count: int, amplitude: float, generator: torch.Generator
) -> tuple[Tensor, Tensor | None]:
    keys = bins + torch.rand(count, len(bins), generator=generator, dtype=torch.float64).numpy()
    partners = keys.argsort(1)
    partners[0] = np.arange(len(bins))
    group = np.repeat(np.arange(len(bins)), sizes)
    orders = torch.from_numpy((sizes.cumsum() - sizes)[partners][:, group] + _places(sizes)).int()
    if not amplitude:
        return orders, None
    signs = amplitude * _signs((count, len(bins)), generator)
    signs[0] = 1
    return orders, signs[:, group]
