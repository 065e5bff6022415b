"""Users' tables as people save them, each read once into a `Table`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import pandas as pd

from kacim.plumbing.errors import UserError, require_extra, suggestion
from kacim.tables.cells import ROWS_SAMPLED, read_cells, value_text
from kacim.tables.numbers import decimal_mark, numbers_in, whole_if_possible
from kacim.tables.spelling import column_key, is_missing, words
from kacim.tables.writing import original_text

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".xlsx", ".jsonl", ".parquet"}

# A row's number, as a spreadsheet shows it, and its cells.
_NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose columns are found by name, in any letter case.

    The numbers of a DataFrame or a Parquet file stay numbers. All other cells are trimmed text, so that ids keep their
    leading zeros.
    """

    path: Path  # or the name of a DataFrame, which only messages use
    frame: pd.DataFrame  # Its index numbers the rows as a spreadsheet does, or as `iloc` counts those of a DataFrame.

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str | Path) -> Self:
        """Return a copy of a DataFrame as a table, which messages call `name`. A named index counts as a column."""
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        frame = frame.reset_index(levels).reset_index(drop=True)
        typed = pd.DataFrame({position: _typed(column) for position, (_, column) in enumerate(frame.items())})
        typed.columns = [_tidied(str(title)) for title in frame.columns]
        is_blank = (typed.isna() | typed.astype(object).isin([""])).all(axis=1)
        if is_blank.all():
            raise UserError(f"{name} has no rows. It needs a row for each item.")
        return cls(Path(name), typed[~is_blank])

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Any) -> "Table":
        """Return some of the rows, chosen by a mask or a slice."""
        return Table(self.path, self.frame.iloc[rows])

    @cached_property
    def header(self) -> list[str]:
        """The names of the columns."""
        return list(self.frame.columns)

    def find(self, name: str) -> str | None:
        """Return the header's spelling of `name`, whatever its letter case and word separators, or None."""
        if name in self.header:
            return name
        return next((column for column in self.header if column_key(column) == column_key(name)), None)

    def present(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the table has a column for."""
        return [name for name in names if self.find(name)]

    def spelling_of(self, name: str) -> str:
        """Return what `find` does, but refuse a name that no column has."""
        spelling = self.find(name)
        if spelling is None:
            raise UserError(f"{self.path} has no column {name!r}. {suggestion(name, self.header)}")
        return spelling

    def values(self, name: str) -> pd.Series:
        """Return the column called `name` in its own type. Several may have that name only if they are equal."""
        spelling = self.spelling_of(name)
        first, *repeats = (column for _, column in self.frame[[spelling]].items())
        if not all(map(first.equals, repeats)):
            raise UserError(f"{self.path} has several columns called {spelling!r}. Rename all but one.")
        return first

    def column(self, name: str) -> list[str]:
        """Return a column of names, such as labels or ids, as text."""
        return list(as_text(self.values(name)))

    def numbers(self, name: str, decimal: str | None = None) -> pd.Series:
        """Return a column as `numbers_in` does. The decimal mark is `decimal`, or else the column's or the table's."""
        column = self.values(name)
        mark = decimal or decimal_mark(column) or self._decimal_mark
        numbers = numbers_in(column, mark)
        if mark is None and column.dtype == object:
            remedy = "Give --decimal , for a decimal comma, or --decimal . for thousands."
            self.refuse_cells(name, numbers.notna() & column.str.contains(","), "an ambiguous comma", remedy)
        return numbers

    @cached_property
    def with_clear_numbers(self) -> "Table":
        """The table for taking attributes from, whose columns are later read on their own.

        A column such as 21.432 does not show its decimal mark, and would then be read with a point. So where the
        rest of the table has decimal commas, it is turned into numbers here.
        """

        def cleared(column: pd.Series) -> pd.Series:
            if column.dtype != object or decimal_mark(column) or not column.str.contains(r"\d[.,]\d").any():
                return column
            numbers = numbers_in(column, ",")
            return whole_if_possible(numbers) if column[numbers.isna()].map(is_missing).all() else column

        return Table(self.path, self.frame.apply(cleared)) if self._decimal_mark == "," else self

    @cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark(self.frame.head(ROWS_SAMPLED).to_numpy().ravel())

    def refuse_cells(self, name: str, is_bad: pd.Series, problem: str, remedy: str) -> None:
        """Raise an error that names the first cell of a column for which `is_bad` holds, if there is one."""
        if is_bad.any():
            number = is_bad.idxmax()
            cell = as_text(self.values(name))[number]
            raise UserError(f"{self.path}, row {number}, column {name!r} has {problem}: {cell!r}. {remedy}")


def as_text(column: pd.Series) -> pd.Series:
    """Return a table's column as text, with an empty cell for each missing value. Floats keep every digit."""
    return column.astype(str).astype(object).where(column.notna(), "")


def _typed(column: pd.Series) -> pd.Series:
    """Return a DataFrame's column as a `Table` holds it."""
    if column.dtype.kind in "iu":
        return column.convert_dtypes()  # this type keeps them whole beside the missing values that a join may add
    if column.dtype.kind == "f":
        return whole_if_possible(column) if column.hasnans else column  # pandas may have made floats only for those
    values = column.astype(object).where(column.notna(), None)
    return pd.Series([_tidied(value_text(value)) for value in values], dtype=object)


def _tidied(cell: str) -> str:
    """Return a cell without surrounding spaces or a spreadsheet's apostrophe, and with one spelling of each accent."""
    return original_text(unicodedata.normalize("NFC", cell).strip())


def read_table(path: Path, expected: Collection[str] = (), rows: int | None = None) -> Table:
    """Read the table in `path`, or its first `rows`. Names in `expected` help to tell the header from a title."""
    return next(table_blocks(path, expected, rows))


def table_blocks(path: Path, expected: Collection[str], size: int | None) -> Iterator[Table]:
    """Yield the table in `path` in blocks of `size` rows, or whole if `size` is None."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a table: CSV, TSV, xlsx, JSON Lines or Parquet.")
    if path.suffix.lower() == ".parquet":
        yield Table.from_frame(_read_parquet(path), path)  # its numbers are no text, so it is small enough whole
        return

    cells, separator = read_cells(path, expected)
    tidied_rows = (list(map(_tidied, row)) for row in cells)
    rows = ((number, row) for number, row in enumerate(tidied_rows, start=1) if any(row))
    top_rows = list(islice(rows, ROWS_SAMPLED))
    if not top_rows:
        raise UserError(f"{path} is empty. It needs a header row and a row for each item.")
    header_position = _header_position([row for _, row in top_rows], expected)
    _, header = top_rows[header_position]

    rows_below = chain(top_rows[header_position + 1 :], rows)
    block = list(islice(rows_below, size))
    if not block:
        raise UserError(f"{path} has a header but no rows below it.")
    header = _header_over(header, [row for _, row in block[:ROWS_SAMPLED]], separator)
    while block:
        yield _as_wide_as_header(path, header, block)
        block = list(islice(rows_below, size))


def _read_parquet(path: Path) -> pd.DataFrame:
    require_extra("parquet", "pyarrow")
    try:
        # With nullable types, long integer ids keep their last digits beside a missing value.
        return pd.read_parquet(path, engine="pyarrow", dtype_backend="numpy_nullable")
    except Exception as error:  # Arrow and pandas raise errors of many kinds
        raise UserError(f"{path} is not a Parquet file, or is damaged ({error}). Save it again.") from None


def _as_wide_as_header(path: Path, header: list[str], block: list[_NumberedRow]) -> Table:
    """Return a table of these rows, with the short ones padded. A filled cell beyond the header is refused."""
    width = len(header)
    rows = []
    for number, row in block:
        if any(row[width:]):
            raise UserError(
                f"{path}, row {number} has more cells than the header's {width}. "
                "Put quotes around text that holds the separator, and a header over row names."
            )
        padding = [""] * (width - len(row))
        rows.append(row[:width] + padding)
    return Table(path, pd.DataFrame(rows, [number for number, _ in block], header, dtype=object))


def _header_position(rows: list[list[str]], expected: Collection[str]) -> int:
    """Return the position of the header among a file's first rows, which may begin with a title or notes."""
    expected_keys = {column_key(name) for name in expected}
    expected_counts = [sum(column_key(cell) in expected_keys for cell in row) for row in rows]
    if max(expected_counts) > 1:
        return expected_counts.index(max(expected_counts))

    widths = [len([cell for cell in row if cell]) for row in rows]
    usual_width, _ = Counter(widths).most_common(1)[0]
    first_full = next(position for position, row in enumerate(rows) if _is_full(row, usual_width))

    # One expected name is enough in a row of several cells, unless a full row stands above it.
    for position in range(first_full + 1):
        if expected_counts[position] > 0 and widths[position] > 1:
            return position

    # A header with gaps is not full. It then stands above the rows of numbers, and is wider than a title.
    position = first_full
    while position > 0 and _has_number(rows[position]) and widths[position - 1] > max(1, usual_width / 2):
        position -= 1
    if _has_number(rows[position]):
        return first_full
    return position


def _is_full(row: list[str], usual_width: int) -> bool:
    """Return whether a row has as many filled cells as most rows have."""
    width = len([cell for cell in row if cell])
    if row[0] == "":
        width += 1  # a data frame's index column has no name, so a header may be one cell short at its start
    return width >= usual_width


def _has_number(row: list[str]) -> bool:
    """Return whether any cell of a row is a number."""
    return any(re.fullmatch(r"[-+]?\d[\d.,]*", cell) for cell in row)


def _header_over(header: list[str], rows: list[list[str]], separator: str | None) -> list[str]:
    """Return the header with one cell for each column of the rows below it."""
    if separator == " " and not header[-1]:
        header = header[:-1]  # the line ended in a space
    # With commas, a cell too many in each row may as well be a decimal comma.
    if separator not in (",", None) and _has_row_names(header, rows):
        return ["", *header]
    return header


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether each row begins with a distinct name that has no header, as R writes its row names."""
    first_cells = [row[0] for row in rows]
    first_column_is_id = bool({"id", "name"}.intersection(words(header[0])))
    if first_column_is_id and not all(cell.isdigit() for cell in first_cells):
        return False  # they are ids under their own name

    width_with_names = len(header) + 1
    last_filled_column = max(number for row in rows for number, cell in enumerate(row, 1) if cell)
    return (
        last_filled_column == width_with_names
        and all(len(row) >= width_with_names for row in rows)
        and len(set(first_cells)) == len(rows)
    )
