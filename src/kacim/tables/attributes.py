"""A column that describes images, such as their site or the patient's age, and the subgroups that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kacim.plumbing.errors import UserError
from kacim.tables.frames import spelt_numbers
from kacim.tables.spelling import group_key, label_key, spellings

MISSING = "(missing)"
MAX_VALUES = 1000
_FEW_NUMBERS = 10  # are classes
_MOST_CODES = 50  # and so are this many that count from 0 or 1


class Subgroups(NamedTuple):
    names: list[str]
    indices: np.ndarray  # (n,)


@dataclass(frozen=True)
class Attribute:
    values: np.ndarray  # (n,) numbers with NaN, or indices of `names`
    names: list[str] | None  # of classes

    @classmethod
    def parse(cls, name: str, cells: Sequence[str]) -> Self:
        distinct, inverse = np.unique(np.array(cells, dtype=object), return_inverse=True)
        known = np.array([group_key(cell) is not None or label_key(cell) == "none" for cell in distinct])
        numbers = spelt_numbers(distinct.tolist())
        found = np.unique(numbers[np.isfinite(numbers)])
        is_code = len(found) <= _MOST_CODES and any(
            np.array_equal(found, first + np.arange(len(found))) for first in (0, 1)
        )
        if len(found) > max(_FEW_NUMBERS, known.sum() / 2) and not is_code:
            if len(text := distinct[known & ~np.isfinite(numbers)]):
                raise UserError(
                    f"The attribute {name!r} holds numbers, but also {text[0]!r}. Write a number there, or nothing."
                )
            return cls(numbers[inverse], None)
        spelt = spellings(distinct[inverse][known[inverse]].tolist())
        if len(spelt) > min(MAX_VALUES, max(_FEW_NUMBERS, 0.9 * known[inverse].sum())):
            raise UserError(
                f"The attribute {name!r} has {len(spelt)} values for {len(cells)} images, as an id has. "
                f"Its values must repeat, and the limit is {MAX_VALUES}. Leave it out."
            )
        index = {key: place for place, key in enumerate(spelt)}
        indices = np.array(
            [index[label_key(cell)] if has else len(index) for cell, has in zip(distinct, known, strict=True)]
        )
        return cls(indices[inverse], [*spelt.values(), *[MISSING] * (not known.all())])

    @classmethod
    def checked(cls, name: str, cells: Sequence[str], labels: np.ndarray) -> Self:
        """Refuses one that leaves nothing to compare."""
        attribute = cls.parse(name, cells)
        indices = attribute.subgroups().indices
        if (count := len(np.unique(indices))) < 2:
            raise UserError(f"The attribute {name!r} is the same for all images. Leave it out, or check its table.")
        if len(np.unique(indices * (labels.max() + 1) + labels)) == count:
            raise UserError(
                f"The attribute {name!r} is the label, or decides it: none of its values has two classes, "
                "so nothing can tell the two apart. Leave it out."
            )
        return attribute

    def __getitem__(self, rows: np.ndarray) -> "Attribute":
        return Attribute(self.values[rows], self.names)

    def subgroups(self) -> Subgroups:
        """Classes as they are, and numbers cut at their quartiles. Some may be empty."""
        if self.names is not None:
            return Subgroups(self.names, self.values)
        missing = np.isnan(self.values)
        low, middle, high = cuts = np.quantile(self.values[~missing] if not missing.all() else [0], [0.25, 0.5, 0.75])
        names = [
            f"up to {low:.6g}",
            f"over {low:.6g} to {middle:.6g}",
            f"over {middle:.6g} to {high:.6g}",
            f"over {high:.6g}",
        ]
        return Subgroups(
            [*names, *[MISSING] * bool(missing.any())], np.where(missing, 4, np.searchsorted(cuts, self.values))
        )
