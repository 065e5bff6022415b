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
from kacim.tables.cells import LARGEST_EXACT_INTEGER, ROWS_SAMPLED
from kacim.tables.numbers import decimal_mark, is_number, undecorated, with_point
from kacim.tables.reading import MissingColumn, Table, table_blocks
from kacim.tables.spelling import is_missing, label_key, spaced_at_capitals, text_key

MAX_PAIRS = 50_000
_ROWS_PER_BLOCK = 10_000

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A date is clear if its year comes first, or if its month has a name. 01/02/2024 could be either of two days.
_YEAR_FIRST = r"\d{4}[-/]\d\d?[-/]\d"
_MONTH_BY_NAME = rf"(\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?)\W+\d\d"
_CLEAR_DATE = re.compile(f"{_YEAR_FIRST}|{_MONTH_BY_NAME}", re.IGNORECASE)
# Such as "12 mg", "<5 °C" and "USD 1,200".
_QUANTITY = re.compile(r"[-+<>~]?\s?\d[\d.,]*\s?([^\W\d]|°)[\w/°.]{0,9}|[A-Z]{3} \d[\d.,]*")
# Doses and stages are written as quantities too, so this many distinct ones are still classes.
_MOST_CLASSES_WITH_UNITS = 10
# Digits with the punctuation of numbers, dates and times.
_FIGURES = re.compile(r"[-+(.,]?\d[-+\d.,:/)eETZ]*")

_NAME_OF_A_TOTAL = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|mean|average|avg|median")
# With fewer numbers above it, a last row may equal their sum by chance.
_FEWEST_NUMBERS_IN_A_TOTAL = 5


class TableColumns:
    """A table's file, from which chosen columns are read block by block.

    Args:
        path: The file.
        expected: Names of its columns, which help to find the header.
        decimal: The decimal mark, "." or ",". If it is None, the numbers show it.
    """

    def __init__(self, path: Path, expected: Collection[str], decimal: str | None = None) -> None:
        require_file(path)
        self.path = path
        self._expected = listed_names(expected)
        self._top = next(table_blocks(path, self._expected, ROWS_SAMPLED))
        self._stated_mark = decimal
        self._mark_at_top = decimal_mark(cell for row in self._top.rows for cell in row)

    def select(self, wanted: Iterable[str]) -> list[str]:
        """Return the columns that names and patterns stand for, as `select_columns` does."""
        return select_columns(self._top, wanted)

    def sides(self, x: Sequence[str], y: Sequence[str], apart: Collection[str] = ()) -> tuple[list[str], list[str]]:
        """Return the columns of two selections, without those in `apart`.

        A column that is in both stays with the narrower one, so that `--x '*' --y Class` works.
        """
        x_columns = [name for name in self.select(x) if name not in apart]
        y_columns = [name for name in self.select(y) if name not in apart]
        if len(x_columns) > len(y_columns):
            x_columns = [name for name in x_columns if name not in y_columns]
        elif len(y_columns) > len(x_columns):
            y_columns = [name for name in y_columns if name not in x_columns]
        return x_columns, y_columns

    @property
    def last(self) -> str:
        """The last column that has a name."""
        named_columns = [name for name in self._top.header if name]
        return named_columns[-1]

    def read(self, names: Sequence[str], labels: Collection[str] = (), gaps: bool = False) -> pd.DataFrame:
        """Return the columns `names` as a frame, whose index is the row number that a spreadsheet shows.

        Columns of text, and those in `labels`, are categoricals. A missing value is an error, unless `gaps` is true.
        """
        holds_text: dict[str, bool] = {}  # a column's first filled cells decide
        values_by_block: dict[str, list[np.ndarray]] = defaultdict(list)
        filled_row_numbers: dict[str, list[int]] = defaultdict(list)
        row_numbers: list[int] = []
        last_block = self._top
        for block in table_blocks(self.path, self._expected, _ROWS_PER_BLOCK):
            last_block = block
            row_numbers += block.row_numbers
            for name in names:
                filled = block
                if gaps:
                    filled = _filled_cells(block, name)
                    filled_row_numbers[name] += filled.row_numbers
                if not filled.rows:
                    continue
                if name not in holds_text:
                    holds_text[name] = name in labels or _is_text(filled.column(name)[:ROWS_SAMPLED])
                read_values = self._labels if holds_text[name] else self._numbers
                values_by_block[name].append(read_values(filled, name))

        # Each column's blocks are freed as soon as they are joined.
        arrays = {name: np.concatenate(values_by_block.pop(name)) for name in holds_text}
        refuse_totals(last_block, [values for name, values in arrays.items() if not holds_text[name]])

        columns = {}
        for name, values in arrays.items():
            column = pd.Categorical(values) if holds_text[name] else values
            if gaps:
                # The array types of pandas keep whole numbers whole beside a missing value.
                column = pd.Series(pd.array(column), index=filled_row_numbers[name])
            columns[name] = column
        return pd.DataFrame(columns, index=np.array(row_numbers), columns=list(names), copy=False)

    def _labels(self, block: Table, name: str) -> np.ndarray:
        """Return the `label_key` of each of a column's cells."""
        cells = block.column(name)
        key_of_cell = {cell: label_key(cell) for cell in set(cells)}
        keys = [key_of_cell[cell] for cell in cells]
        missing_keys = [key for key in key_of_cell.values() if is_missing(key)]
        if missing_keys:
            first_position = min(keys.index(key) for key in missing_keys)
            raise _cell_error(block, name, first_position, "a missing value")
        return np.array(keys, dtype=object)

    def _numbers(self, block: Table, name: str) -> np.ndarray:
        """Return a column as numbers. Dates become microseconds since 1970."""
        cells = block.column(name)
        if (self._stated_mark or self._mark_at_top) != ",":
            numbers = _plain_numbers(cells)
            if numbers is not None:
                return numbers
        if all(_CLEAR_DATE.match(cell) for cell in cells):
            times = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
            if not times.hasnans:
                return np.asarray(times.as_unit("us").asi8)
        return self._decorated_numbers(block, name)

    def _decorated_numbers(self, block: Table, name: str) -> np.ndarray:
        """Return a column whose numbers may have units, thousands marks or a decimal comma."""
        cells = [undecorated(cell) for cell in block.column(name)]
        mark = self._stated_mark or decimal_mark(cells) or self._mark_at_top
        for position, cell in enumerate(cells):
            if is_missing(cell):
                raise _cell_error(block, name, position, "a missing value")
            if not is_number(cell, mark or "."):
                remedy = "Leave out units, write dates as 2024-12-31, or name the column in --labels."
                raise _cell_error(block, name, position, "text among numbers", remedy)
            if mark is None and "," in cell:
                remedy = "Give --decimal , for a decimal comma, or --decimal . for thousands."
                raise _cell_error(block, name, position, "an ambiguous comma", remedy)

        plain_cells = [with_point(cell, mark) for cell in cells]
        numbers = _plain_numbers(plain_cells)
        if numbers is None:  # one of them is too large to be finite
            return np.array(plain_cells, dtype=float)
        return numbers


def require_file(path: Path) -> None:
    """Refuse a path that can't be a table's."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a table: CSV, TSV, xlsx or Parquet.")


def require_few_pairs(columns: int, with_target: bool) -> None:
    """Refuse to test so many columns against a target, or against each other, that it would not end in good time."""
    pairs = columns if with_target else columns * (columns - 1) // 2
    if pairs > MAX_PAIRS:
        raise UserError(f"{pairs:,} pairs are past the limit of {MAX_PAIRS:,}. Choose fewer columns, or a target.")


def listed_names(entries: Iterable[str]) -> list[str]:
    """Return the names in the entries of a flag, each of which may list several with commas."""
    return [name for entry in entries for name in entry.split(",")]


def select_columns(table: Table, wanted: Iterable[str]) -> list[str]:
    """Return the columns that names and patterns such as `V*` stand for. One entry may list several, with commas."""
    selected: list[str] = []
    for entry in wanted:
        named_column = table.find(entry) if entry else None
        matches = _matching_columns(table, entry)
        if named_column:
            selected.append(named_column)
        elif matches:
            selected += matches
        elif "," in entry:
            names = [name.strip() for name in entry.split(",") if name.strip()]
            selected += select_columns(table, names)
        else:
            raise MissingColumn(f"{table.path} has no column {entry!r}. {suggestion(entry, table.header)}", entry)
    return list(dict.fromkeys(selected))


def _matching_columns(table: Table, pattern: str) -> list[str]:
    """Return the columns that fit a pattern. If none does, any separator of words fits: `p_*` then takes `P Benign`."""
    named_columns = [column for column in table.header if column]
    for spelling_of in (text_key, _with_underscores):
        matches = [column for column in named_columns if fnmatchcase(spelling_of(column), spelling_of(pattern))]
        if matches:
            return matches
    return []


def _with_underscores(name: str) -> str:
    """Return a name in lower case, with an underscore between its words."""
    return re.sub(r"[\s_-]+", "_", text_key(spaced_at_capitals(name)))


def refuse_totals(last_block: Table, number_columns: list[np.ndarray]) -> None:
    """Refuse a row of totals at the end of a table: it is far from the rest in every column, which reads as dependence.

    It is known by its first cell, or by being the sum of the rows above it in all of `number_columns`.
    """
    first_cells = [next(cell for cell in row if cell) for row in last_block.rows[-_ROWS_PER_BLOCK:]]
    row_numbers = last_block.row_numbers[-_ROWS_PER_BLOCK:]
    row_names = [label_key(cell).rstrip(":") for cell in first_cells]
    total_positions = [
        position
        for position, name in enumerate(row_names)
        if _NAME_OF_A_TOTAL.fullmatch(name) and row_names.count(name) == 1  # a name that repeats is a label
    ]
    if number_columns and all(_ends_with_its_sum(column) for column in number_columns):
        total_positions.append(len(row_names) - 1)
    if total_positions:
        number = row_numbers[total_positions[0]]
        raise UserError(f"{last_block.path}, row {number} is a total of other rows. Delete it.")


def _ends_with_its_sum(values: np.ndarray) -> bool:
    """Return whether the last of a column's values is the sum of the others."""
    above = values[:-1].astype(float)
    if np.count_nonzero(above) < _FEWEST_NUMBERS_IN_A_TOTAL or values[-1] == 0:
        return False
    return math.isclose(values[-1], above.sum(), rel_tol=1e-4)


def _cell_error(
    block: Table, name: str, position: int, problem: str, remedy: str = "Delete the row or fill it in."
) -> UserError:
    """Return the error for one cell of the column `name`."""
    cell = block.column(name)[position]
    number = block.row_numbers[position]
    return UserError(f"{block.path}, row {number}, column {name!r} has {problem}: {cell!r}. {remedy}")


def _filled_cells(block: Table, name: str) -> Table:
    """Return a table of one column, without the rows in which that column has a missing value."""
    rows = []
    row_numbers = []
    for cell, number in zip(block.column(name), block.row_numbers, strict=True):
        if not is_missing(cell) and not is_missing(label_key(cell)):
            rows.append([cell])
            row_numbers.append(number)
    return Table(block.path, [name], rows, row_numbers)


def _plain_numbers(cells: list[str]) -> np.ndarray | None:
    """Return the cells as numbers, or None unless all are finite numbers as Python writes them.

    They are integers where all are whole, so that none loses a digit.
    """
    numbers = np.asarray(pd.to_numeric(cells, errors="coerce"))
    if not np.isfinite(numbers).all():
        return None
    are_whole_floats = numbers.dtype.kind == "f" and (numbers == numbers.round()).all()
    if not are_whole_floats:
        return numbers
    if np.abs(numbers).max() < LARGEST_EXACT_INTEGER:
        return numbers.astype(np.int64)
    if all(cell.lstrip("+-").isdigit() for cell in cells):
        return np.array([int(cell) for cell in cells])
    return numbers


def _is_text(cells: list[str]) -> bool:
    """Return whether most of a column's cells are words.

    Dates, times and quantities do not count as words: as labels they would give a wrong answer and no error.
    """
    filled = [cell for cell in cells if not is_missing(cell)]
    quantities = [cell for cell in filled if _QUANTITY.fullmatch(cell)]
    if len(quantities) > len(filled) / 2 and len(set(quantities)) > _MOST_CLASSES_WITH_UNITS:
        return False
    numeric = [cell for cell in filled if _CLEAR_DATE.match(cell) or _FIGURES.fullmatch(undecorated(cell))]
    return len(numeric) < len(filled) / 2
