"""A column that describes images, such as their site or the patient's age, and the subgroups that it gives."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from kacim.plumbing.errors import UserError
from kacim.tables.kinds import FEW_NUMBERS, MAX_CLASSES, Kind, are_codes, content_of
from kacim.tables.reading import as_text
from kacim.tables.spelling import classes_in, group_key, label_key, words

MISSING = "(missing)"
# More codes than this would make subgroups that are too small. They are rather amounts, such as ages from 0 to 90.
_MOST_CODES = 50
# A column with more values than this share of its rows is an id.
_MOST_VALUES_PER_ROW = 0.9

Column: TypeAlias = Sequence[str] | pd.Series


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
    def parse(cls, name: str, cells: Column, kind: Kind | None = None) -> Self:
        """Return the attribute in the column `name`, as that `kind`, or else as its `usual_kind`."""
        column = pd.Series(cells)
        if (kind or usual_kind(column)) == "numbers":
            content = content_of(column)
            numbers = content.numbers.to_numpy(float, na_value=np.nan)
            faults = [*content.texts, *map(str, numbers[np.isinf(numbers)])]
            if faults:
                raise UserError(
                    f"The attribute {name!r} is read as numbers, but has {faults[0]!r}. Write a number there, or "
                    "nothing. If its numbers are codes, name it in --labels."
                )
            return cls(numbers, None)

        names, indices = classes_in(list(as_text(column)), _is_unknown)
        is_known = indices >= 0
        if len(names) > min(MAX_CLASSES, max(FEW_NUMBERS, _MOST_VALUES_PER_ROW * is_known.sum())):
            raise UserError(
                f"The attribute {name!r} has {len(names)} values for {len(cells)} images, as an id has. "
                f"Its values must repeat, and the limit is {MAX_CLASSES}. Leave it out."
            )
        if is_known.all():
            return cls(indices, names)
        return cls(np.where(is_known, indices, len(names)), [*names, MISSING])

    @classmethod
    def checked(cls, name: str, cells: Column, labels: np.ndarray, kind: Kind | None = None) -> Self:
        """Return the attribute as `parse` does, but refuse one of unclear kind, or that leaves nothing to compare.

        `labels` are the images' class indices, (n,).
        """
        attribute = cls.parse(name, cells, kind or clear_kind(name, cells))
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

    @property
    def kind(self) -> Kind:
        return "numbers" if self.names is None else "labels"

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


def usual_kind(cells: Column) -> Kind:
    """Return what a column's values suggest that it holds. A stored study that says nothing else has read it so."""
    content = content_of(pd.Series(cells))
    return "numbers" if content.holds_numbers and not are_codes(content.numbers, _MOST_CODES) else "labels"


def clear_kind(name: str, cells: Column) -> Kind:
    """Return the `usual_kind`, but refuse whole numbers that may as well be the codes of sites as amounts."""
    content = content_of(pd.Series(cells))
    numbers = content.numbers.dropna()
    count = numbers.nunique()
    may_be_either = FEW_NUMBERS < count <= min(_MOST_CODES, len(numbers) / 2) and (numbers % 1 == 0).all()
    if not (may_be_either and content.holds_numbers):
        return usual_kind(cells)
    if "age" in words(name):
        return "numbers"
    raise UserError(
        f"The attribute {name!r} has {count} whole numbers, from {numbers.min():g} to {numbers.max():g}. If they are "
        f"names, as the codes of sites are, give --labels {shlex.quote(name)}. If they are amounts, give --numbers "
        f"{shlex.quote(name)}."
    )


def _is_unknown(cell: str) -> bool:
    """Return whether a cell holds no value. "None" is one, as in a column of treatments, though it is no one's id."""
    return group_key(cell) is None and label_key(cell) != "none"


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
