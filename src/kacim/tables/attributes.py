"""A column that describes images, such as their site or the patient's age, and the subgroups that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kacim.plumbing.errors import UserError
from kacim.tables.numbers import spelt_numbers
from kacim.tables.spelling import group_key, label_key, spellings

MISSING = "(missing)"
MAX_VALUES = 1000
# This many distinct numbers, or fewer, are classes.
_FEW_NUMBERS = 10
# So are this many, if they count up from 0 or 1 without a gap.
_MOST_CODES = 50
# A column with more values than this share of its rows is an id.
_MOST_VALUES_PER_ROW = 0.9


class Subgroups(NamedTuple):
    """A division of n images into named subgroups."""

    names: list[str]
    indices: np.ndarray  # (n,) each image's position in `names`


@dataclass(frozen=True)
class Attribute:
    """What one column says of n images: either a class or a number for each."""

    values: np.ndarray  # (n,) indices of `names`, or numbers with NaN where one is missing
    names: list[str] | None  # the classes, or None for numbers

    @classmethod
    def parse(cls, name: str, cells: Sequence[str], as_labels: bool = False) -> Self:
        """Return the attribute in the column `name`. With `as_labels`, its numbers are the names of classes."""
        # Each distinct cell is looked at once, and `distinct[positions]` are the cells again.
        distinct, positions = np.unique(np.array(cells, dtype=object), return_inverse=True)
        is_known = np.array([_is_known(cell) for cell in distinct])
        numbers = spelt_numbers(distinct.tolist())

        if not as_labels and _are_quantities(numbers, known_count=int(is_known.sum())):
            texts = distinct[is_known & ~np.isfinite(numbers)]
            if len(texts) > 0:
                raise UserError(
                    f"The attribute {name!r} holds numbers, but also {texts[0]!r}. Write a number there, or nothing. "
                    "If its numbers are codes, name it in --labels."
                )
            return cls(numbers[positions], None)

        known_cells = distinct[positions][is_known[positions]].tolist()
        class_spellings = spellings(known_cells)
        most_classes = min(MAX_VALUES, max(_FEW_NUMBERS, _MOST_VALUES_PER_ROW * len(known_cells)))
        if len(class_spellings) > most_classes:
            raise UserError(
                f"The attribute {name!r} has {len(class_spellings)} values for {len(cells)} images, as an id has. "
                f"Its values must repeat, and the limit is {MAX_VALUES}. Leave it out."
            )

        names = list(class_spellings.values())
        index_of_key = {key: index for index, key in enumerate(class_spellings)}
        indices = np.full(len(distinct), len(names))  # the missing values are one more class, which comes last
        indices[is_known] = [index_of_key[label_key(cell)] for cell in distinct[is_known]]
        if not is_known.all():
            names.append(MISSING)
        return cls(indices[positions], names)

    @classmethod
    def checked(cls, name: str, cells: Sequence[str], labels: np.ndarray, as_labels: bool = False) -> Self:
        """Return the attribute as `parse` does, but refuse one that leaves nothing to compare.

        `labels` are the images' class indices, (n,).
        """
        attribute = cls.parse(name, cells, as_labels)
        subgroup_indices = attribute.subgroups().indices
        subgroup_count = len(np.unique(subgroup_indices))
        if subgroup_count < 2:
            raise UserError(f"The attribute {name!r} is the same for all images. Leave it out, or check its table.")

        subgroup_and_label = subgroup_indices * (labels.max() + 1) + labels  # one number for each pair
        if len(np.unique(subgroup_and_label)) == subgroup_count:
            raise UserError(
                f"The attribute {name!r} is the label, or decides it: none of its values has two classes, "
                "so nothing can tell the two apart. Leave it out."
            )
        return attribute

    def __getitem__(self, rows: np.ndarray) -> "Attribute":
        """Return the attribute of some of the images."""
        return Attribute(self.values[rows], self.names)

    def subgroups(self) -> Subgroups:
        """Return the classes as they are, or the numbers cut at their quartiles. Some subgroups may be empty."""
        if self.names is not None:
            return Subgroups(self.names, self.values)

        is_missing = np.isnan(self.values)
        cuts = _quartiles(self.values[~is_missing])
        low, middle, high = cuts
        names = [
            f"up to {low:.6g}",
            f"over {low:.6g} to {middle:.6g}",
            f"over {middle:.6g} to {high:.6g}",
            f"over {high:.6g}",
        ]
        indices = np.searchsorted(cuts, self.values)
        if is_missing.any():
            indices[is_missing] = len(names)
            names.append(MISSING)
        return Subgroups(names, indices)


def _is_known(cell: str) -> bool:
    """Return whether a cell holds a value. "None" is one, as in a column of treatments, though it is no one's id."""
    return group_key(cell) is not None or label_key(cell) == "none"


def _are_quantities(numbers: np.ndarray, known_count: int) -> bool:
    """Return whether a column's distinct cells are amounts, and not the codes of classes.

    `numbers` has NaN for each cell that is no number, and `known_count` of the cells hold a value of any kind.
    """
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) <= max(_FEW_NUMBERS, known_count / 2):
        return False
    counts_up = any(np.array_equal(distinct, first + np.arange(len(distinct))) for first in (0, 1))
    return not (counts_up and len(distinct) <= _MOST_CODES)


def _quartiles(numbers: np.ndarray) -> np.ndarray:
    """Return the three points at which numbers are cut into subgroups. A number at a cut belongs below it."""
    if len(numbers) == 0:
        return np.zeros(3)
    cuts = np.quantile(numbers, [0.25, 0.5, 0.75])
    below_top = numbers[numbers < numbers.max()]
    if cuts[0] == numbers.max() and len(below_top) > 0:
        # Over three quarters of the numbers equal the largest, so the quartiles would leave a single subgroup.
        return np.full(3, below_top.max())
    return cuts
