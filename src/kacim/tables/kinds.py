"""Whether a column holds classes or amounts. Audits, batches and the measures all decide that here.

A column holds numbers if most of its distinct values are numbers. Those are the codes of classes if they are few, or
if they count up without a gap. Any other numbers are amounts.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from kacim.plumbing.errors import UserError
from kacim.tables.numbers import numbers_in
from kacim.tables.spelling import column_key, group_key

MAX_CLASSES = 1000
FEW_NUMBERS = 10  # so many distinct numbers, or fewer, are codes whatever their values

Kind = Literal["labels", "numbers"]  # each is also the flag that says so of a column


class Content(NamedTuple):
    """A column's cells, sorted into numbers and text. A missing value is neither."""

    numbers: pd.Series  # with a missing value for each cell that is no number
    texts: list[str]  # the distinct cells that are text

    @property
    def holds_numbers(self) -> bool:
        """Whether this is a column of numbers, in which any text is a fault."""
        return bool(self.numbers.nunique() > len(self.texts))


def kind_of(column: str, labels: Iterable[str], numbers: Iterable[str]) -> Kind | None:
    """Return what the columns of --labels and of --numbers say that a column holds, if they name it."""
    holds_labels = column_key(column) in map(column_key, labels)
    holds_numbers = column_key(column) in map(column_key, numbers)
    if holds_labels and holds_numbers:
        raise UserError(f"{column!r} is named in both --labels and --numbers. Keep one.")
    if holds_labels:
        return "labels"
    return "numbers" if holds_numbers else None


def content_of(column: pd.Series) -> Content:
    """Return the numbers and the texts in a column."""
    numbers = numbers_in(column)
    other_cells = map(str, column[numbers.isna()].dropna().unique())
    return Content(numbers, [cell for cell in other_cells if group_key(cell) is not None])


def are_codes(numbers: pd.Series, most: int = MAX_CLASSES) -> bool:
    """Return whether numbers name classes: there are few, or they count from 0 or 1 up to at most `most` values."""
    count = numbers.nunique()
    return bool(count <= FEW_NUMBERS or (count <= most and count_up(numbers)))


def count_up(numbers: pd.Series) -> bool:
    """Return whether numbers take every whole value from 0 or 1 up to their largest."""
    distinct = np.unique(numbers.dropna())
    return bool(distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())
