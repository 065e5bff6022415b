"""Numbers as people write them: with a decimal point or comma, thousands marks, and signs such as % or €."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# A true minus and full-width marks become plain ones. Spaces, apostrophes and these units are dropped, as a unit only
# changes the scale.
_DECORATION = str.maketrans("−－．", "--.", " \u00a0\u202f\u2009'’%$€£")


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Return the pattern of a number that is written with these two marks."""
    point = re.escape(decimal_mark)
    whole_part = rf"[1-9]\d{{0,2}}({re.escape(thousands_mark)}\d{{3}})+|\d+"
    digits = rf"({whole_part})({point}\d*)?|{point}\d+"
    exponent = r"[eE][-+]?\d+"
    return re.compile(rf"[-+]?({digits})({exponent})?")


_NUMBER_WITH = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def undecorated(cell: str) -> str:
    """Return a cell without the spaces and units that may stand in a number."""
    return cell.translate(_DECORATION)


def is_number(cell: str, mark: str) -> bool:
    """Return whether an undecorated cell is a number whose decimal mark is `mark`."""
    return _NUMBER_WITH[mark].fullmatch(cell) is not None


def with_point(cell: str, mark: str | None) -> str:
    """Return an undecorated number as Python writes it: with a decimal point, and no thousands marks."""
    if mark == ",":
        return cell.replace(".", "").replace(",", ".")
    return cell.replace(",", "")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark with which more of the cells are numbers, or None if both read as many, as with 1,234."""
    distinct = set(cells)
    with_points = len([cell for cell in distinct if is_number(cell, ".")])
    with_commas = len([cell for cell in distinct if is_number(cell, ",")])
    if with_points > with_commas:
        return "."
    if with_commas > with_points:
        return ","
    return None


def spelt_numbers(cells: Sequence[str], mark: str | None = None) -> np.ndarray:
    """Return the cells as floats, (n,), with NaN for each that is no number. The cells show a `mark` that is None."""
    bare_cells = [undecorated(cell) for cell in cells]
    mark = mark or decimal_mark(bare_cells) or "."
    return np.array([with_point(cell, mark) if is_number(cell, mark) else "nan" for cell in bare_cells], float)
