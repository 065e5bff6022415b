"""Chosen columns of a table as a frame of numbers and labels, however the numbers are spelt."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.plumbing.errors import UserError, suggestion
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.reading import Table, table_blocks
from kacim.tables.spelling import is_missing, label_key, text_key

_BLOCK = 10_000
# Columns are standardised, so a unit changes nothing.
_NOISE = str.maketrans("−", "-", " \u00a0\u202f\u2009'’%$€£")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# The year comes first, or the month has its name. 01/02/2024 could be either of two days.
_CLEAR_DATE = re.compile(rf"\d{{4}}[-/]\d\d?[-/]\d|(\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?)\W+\d{{2}}", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[-+<>~]?\s?\d[\d.,]*\s?([^\W\d]|°)[\w/°.]{0,9}|[A-Z]{3} \d[\d.,]*")
_MOST_CLASSES_WITH_UNITS = 10  # doses and stages are written so too
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|mean|average|avg|median")
_NUMBER = {
    mark: re.compile(rf"[-+]?(([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}


class TableColumns:
    def __init__(self, path: Path, expected: Collection[str], decimal: str | None = None) -> None:
        """`expected` names help to find the header. `decimal` is "." or ",", or None to go by the numbers."""
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give a table: CSV, TSV or xlsx.")
        self.path = path
        self._expected = [part for name in expected for part in name.split(",")]
        self._top = next(table_blocks(path, self._expected, 200))
        self._given = decimal
        self._mark = _decimal_mark(cell for row in self._top.rows for cell in row)

    def select(self, wanted: Iterable[str]) -> list[str]:
        """The columns that names and patterns such as `V*` stand for. One entry may list several, with commas."""
        found: list[str] = []
        for name in wanted:
            matches = [column for column in self._top.header if column and fnmatchcase(*map(text_key, (column, name)))]
            if name and (exact := self._top.find(name)):
                found.append(exact)
            elif matches:
                found += matches
            elif "," in name:
                found += self.select(filter(None, map(str.strip, name.split(","))))
            else:
                raise UserError(f"{self.path} has no column {name!r}. {suggestion(name, self._top.header)}")
        return list(dict.fromkeys(found))

    def sides(self, x: Sequence[str], y: Sequence[str], apart: Collection[str] = ()) -> tuple[list[str], list[str]]:
        """Two selections, less those `apart`. A column in both stays with the narrower: `--x '*' --y Class`."""
        chosen = tuple([name for name in self.select(side) if name not in apart] for side in (x, y))
        narrow, wide = sorted(chosen, key=len)
        if len(narrow) < len(wide):
            wide[:] = [name for name in wide if name not in narrow]
        return chosen[0], chosen[1]

    @property
    def last(self) -> str:
        return next(filter(None, reversed(self._top.header)))

    def read(self, names: Sequence[str], labels: Collection[str] = (), gaps: bool = False) -> pd.DataFrame:
        """The index is the row number that a spreadsheet shows. Columns of text, and `labels`, are categoricals.

        A missing value is an error, unless `gaps` are allowed.
        """
        texts: dict[str, bool] = {}  # by a column's first filled cells
        filled: dict[str, list[int]] = defaultdict(list)
        parts, rows = defaultdict(list), []
        for block in table_blocks(self.path, self._expected, _BLOCK):
            rows += block.row_numbers
            for name in names:
                own = _filled_cells(block, name) if gaps else block
                if own.rows:
                    if name not in texts:
                        texts[name] = name in labels or _is_text(own.column(name)[:ROWS_SAMPLED])
                    parts[name].append(self._labels(own, name) if texts[name] else self._numbers(own, name))
                    filled[name] += own.row_numbers * gaps
        joined = {name: np.concatenate(parts.pop(name)) for name in texts}
        self._refuse_totals(block, [values for name, values in joined.items() if not texts[name]])
        columns = {name: pd.Categorical(values) if texts[name] else values for name, values in joined.items()}
        if gaps:  # pandas' own array types keep whole numbers whole
            columns = {name: pd.Series(pd.array(values), filled[name]) for name, values in columns.items()}
        return pd.DataFrame(columns, index=np.array(rows), columns=list(names), copy=False)

    def _refuse_totals(self, last: Table, columns: list[np.ndarray]) -> None:
        """One such row is far from the rest in every column, which reads as dependence."""
        firsts = [label_key(next(filter(None, row))).rstrip(":") for row in last.rows]
        found = [row for row, text in enumerate(firsts) if _SUMMARY.fullmatch(text) and firsts.count(text) == 1]
        if columns and all(map(_ends_with_its_sum, columns)):
            found.append(-1)
        if found:
            raise UserError(f"{self.path}, row {last.row_numbers[found[0]]} is a total of other rows. Delete it.")

    def _labels(self, block: Table, name: str) -> np.ndarray:
        cells = block.column(name)
        spellings = {cell: label_key(cell) for cell in set(cells)}
        for cell in filter(is_missing, spellings.values()):
            raise self._error(block, name, [spellings[each] for each in cells].index(cell), "a missing value")
        return np.array([spellings[cell] for cell in cells], dtype=object)

    def _numbers(self, block: Table, name: str) -> np.ndarray:
        cells = block.column(name)
        if (self._given or self._mark) != "," and (plain := _parsed(cells)) is not None:
            return plain
        if all(map(_CLEAR_DATE.match, cells)):
            times = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
            if not times.hasnans:
                return np.asarray(times.as_unit("us").asi8)
        cleaned = [cell.translate(_NOISE) for cell in cells]
        mark = self._given or _decimal_mark(cleaned) or self._mark
        for position, cell in enumerate(cleaned):
            if is_missing(cell):
                raise self._error(block, name, position, "a missing value")
            if not _NUMBER[mark or "."].fullmatch(cell):
                remedy = "Leave out units, write dates as 2024-12-31, or name the column in --labels."
                raise self._error(block, name, position, "text among numbers", remedy)
            if mark is None and "," in cell:
                remedy = "Give --decimal , for a decimal comma, or --decimal . for thousands."
                raise self._error(block, name, position, "an ambiguous comma", remedy)
        plain_cells = [_with_point(cell, mark) for cell in cleaned]
        numbers = _parsed(plain_cells)
        return np.array(plain_cells, dtype=float) if numbers is None else numbers

    def _error(
        self, block: Table, name: str, position: int, problem: str, remedy: str = "Delete the row or fill it in."
    ) -> UserError:
        cell = block.column(name)[position]
        return UserError(
            f"{self.path}, row {block.row_numbers[position]}, column {name!r} has {problem}: {cell!r}. {remedy}"
        )


def spelt_numbers(cells: Sequence[str]) -> np.ndarray:
    """Floats, with NaN for each cell that is not a number."""
    cleaned = [cell.translate(_NOISE) for cell in cells]
    mark = _decimal_mark(cleaned) or "."
    return np.array([_with_point(cell, mark) if _NUMBER[mark].fullmatch(cell) else "nan" for cell in cleaned], float)


def _with_point(cell: str, mark: str | None) -> str:
    return cell.replace(".", "").replace(",", ".") if mark == "," else cell.replace(",", "")


def _filled_cells(block: Table, name: str) -> Table:
    cells = block.column(name)
    kept = [place for place, cell in enumerate(cells) if not (is_missing(cell) or is_missing(label_key(cell)))]
    return Table(block.path, [name], [[cells[place]] for place in kept], [block.row_numbers[place] for place in kept])


def _parsed(cells: list[str]) -> np.ndarray | None:
    """Integers where all are whole, so that none loses a digit. None unless all are finite numbers."""
    numbers = pd.to_numeric(cells, errors="coerce")
    if not np.isfinite(numbers).all():
        return None
    if numbers.dtype.kind != "f" or (numbers != numbers.round()).any():
        return np.asarray(numbers)
    if np.abs(numbers).max() < 2**53:
        return np.asarray(numbers, np.int64)
    return np.array([int(cell) for cell in cells]) if all(cell.lstrip("+-").isdigit() for cell in cells) else numbers


def _ends_with_its_sum(values: np.ndarray) -> bool:
    above = values[:-1].astype(float)
    return bool(np.count_nonzero(above) > 4 and values[-1]) and math.isclose(values[-1], above.sum(), rel_tol=1e-4)


def _is_text(cells: list[str]) -> bool:
    """Dates, times and quantities do not count as text: as labels they would give a wrong answer without a word."""
    filled = [cell for cell in cells if not is_missing(cell)]
    quantities = list(filter(_WITH_UNIT.fullmatch, filled))
    if 2 * len(quantities) > len(filled) and len(set(quantities)) > _MOST_CLASSES_WITH_UNITS:
        return False
    figures = re.compile(r"[-+(.,]?\d[-+\d.,:/)eETZ]*")
    return 2 * sum(bool(_CLEAR_DATE.match(c) or figures.fullmatch(c.translate(_NOISE))) for c in filled) < len(filled)


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark with which more cells are numbers. None if both read the same cells, as with 1,234."""
    distinct = set(cells)
    dots, commas = (sum(bool(_NUMBER[mark].fullmatch(cell)) for cell in distinct) for mark in ".,")
    return None if dots == commas else "." if dots > commas else ","


MAX_PAIRS = 50_000


def require_few_pairs(columns: int, with_target: bool) -> None:
    if (count := columns if with_target else columns * (columns - 1) // 2) > MAX_PAIRS:
        raise UserError(f"{count:,} pairs are past the limit of {MAX_PAIRS:,}. Choose fewer columns, or a target.")
