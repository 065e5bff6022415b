"""Numbers as people write them: with a decimal point or comma, thousands marks, and signs such as % or €."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

# Below this, a float holds every whole number exactly.
LARGEST_EXACT_INTEGER = 2**53

_CELLS_SAMPLED = 2000  # for the decimal mark

# A true minus and full-width marks become plain ones.
_PLAIN_MARKS = str.maketrans("−－．", "--.")
# A unit only changes the scale. A space or an apostrophe parts thousands before three digits, and so not in 5'11.
_DECORATION = re.compile(r"\s*[%$€£]\s*|(?<=[-+])\s|(?<=\d)[\s'’](?=\d{3}(?!\d))")


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Return the pattern of a number that is written with these two marks."""
    whole_part = rf"[1-9]\d{{0,2}}([{thousands_mark}]\d{{3}})+|\d+"
    digits = rf"({whole_part})([{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    return re.compile(rf"[-+]?(({digits})([eE][-+]?\d+)?|[iI]nf(inity)?)")


_NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def undecorated(cell: str) -> str:
    """Return a cell without the spaces and units that may stand in a number."""
    return _DECORATION.sub("", cell.translate(_PLAIN_MARKS))


def decimal_mark(cells: Iterable[object]) -> str | None:
    """Return the mark with which more of the cells are numbers, or None if both read as many, as with 1,234."""
    marked_cells = (undecorated(cell) for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell))
    sample = set(islice(marked_cells, _CELLS_SAMPLED))
    with_points, with_commas = (sum(bool(_NUMBER_WITH[mark].fullmatch(cell)) for cell in sample) for mark in ".,")
    if with_points == with_commas:
        return None
    return "." if with_points > with_commas else ","


def numbers_in(column: pd.Series, mark: str | None = None) -> pd.Series:
    """Return a column as numbers, with a missing value for each cell that is no number.

    A column of numbers stays as it is. In one of text, the cells show the decimal mark unless `mark` gives it.
    """
    if column.dtype.kind in "iuf":
        return column
    cells = column.fillna("").astype(str).astype(object)
    mark = mark or decimal_mark(cells) or "."
    if mark == "," or pd.to_numeric(cells, errors="coerce").hasnans:
        cells = cells.map({cell: _as_python_writes_it(cell, mark) for cell in cells.unique()})
    try:
        return cells.astype(np.int64)  # so that a long whole number loses no digit
    except (ValueError, OverflowError):
        return cells.astype(float)  # unlike `to_numeric`, this gives back exactly the float that was written


def _as_python_writes_it(cell: str, mark: str) -> str:
    """Return a number with a decimal point and no thousands marks, or "nan" for a cell that is no number."""
    cell = undecorated(cell)
    if not _NUMBER_WITH[mark].fullmatch(cell):
        return "nan"
    thousands_mark = "," if mark == "." else "."
    return cell.replace(thousands_mark, "").replace(mark, ".")


def whole_if_possible(column: pd.Series) -> pd.Series:
    """Return floats as integers if all are whole and no rounding has touched them. Missing values stay missing."""
    if column.dtype.kind != "f":
        return column
    values = column.dropna().to_numpy(float)
    are_whole = (values == values.round()).all() and (np.abs(values) < LARGEST_EXACT_INTEGER).all()
    return column.astype("Int64") if are_whole else column
