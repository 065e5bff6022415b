"""Users' tables as people save them: finding the header, and a column by its name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kacim.plumbing.errors import UserError, suggestion
from kacim.tables.cells import ROWS_SAMPLED, frame_cells, read_cells, read_parquet
from kacim.tables.spelling import column_key, words

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".xlsx", ".jsonl", ".parquet"}

# A row's number, as a spreadsheet shows it, and its cells.
_NumberedRow = tuple[int, list[str]]


class MissingColumn(UserError):
    """A table lacks a column that was asked for. `column` is the name that was asked for."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class Table:
    """A table whose cells are trimmed text, so that ids keep their leading zeros."""

    path: Path  # or the name of a DataFrame, which only messages use
    header: list[str]
    rows: list[list[str]]
    row_numbers: list[int]  # as a spreadsheet shows them, or as `iloc` counts the rows of a DataFrame

    @classmethod
    def from_frame(cls, frame: "pd.DataFrame", name: str | Path = "The DataFrame") -> Self:
        """Return a DataFrame as a table, which messages call `name`.

        A named index counts as a column, and a missing value is an empty cell. Floats keep every digit, and a column
        of whole numbers stays whole where a missing value has made floats of it.
        """
        header, rows = frame_cells(frame)
        filled_rows = list(_filled_rows(rows, first_number=0))
        if not filled_rows:
            raise UserError(f"{name} has no rows. It needs a row for each item.")
        return cls(
            Path(name),
            header=_trimmed(header),
            rows=[row for _, row in filled_rows],
            row_numbers=[number for number, _ in filled_rows],
        )

    def find(self, name: str) -> str | None:
        """Return the header's spelling of `name`, whatever its letter case and word separators, or None."""
        if name in self.header:
            return name
        for column in self.header:
            if column_key(column) == column_key(name):
                return column
        return None

    def column(self, name: str) -> list[str]:
        """Return the cells of the column called `name`. Several columns may have that name only if they are equal."""
        spelling = self.find(name)
        if spelling is None:
            raise MissingColumn(f"{self.path} has no column {name!r}. {suggestion(name, self.header)}", name)
        first, *repeats = (position for position, column in enumerate(self.header) if column == spelling)
        cells = [row[first] for row in self.rows]
        for repeat in repeats:
            if cells != [row[repeat] for row in self.rows]:
                raise UserError(f"{self.path} has several columns called {spelling!r}. Rename all but one.")
        return cells

    def blocks(self, size: int | None) -> Iterator["Table"]:
        """Yield the table in blocks of `size` rows, or whole if `size` is None."""
        if size is None:
            yield self
            return
        for start in range(0, len(self.rows), size):
            block = slice(start, start + size)
            yield Table(self.path, self.header, self.rows[block], self.row_numbers[block])


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Read the table in `path`. Column names in `expected` help to tell the header from a title above it."""
    return next(table_blocks(path, expected, None))


def table_blocks(path: Path, expected: Collection[str], size: int | None) -> Iterator[Table]:
    """Yield the table in `path` in blocks of `size` rows, so that a long one need not fit in memory as text."""
    if path.suffix.lower() == ".parquet":
        yield from Table.from_frame(read_parquet(path), path).blocks(size)
        return

    cells, separator = read_cells(path, expected)
    rows = _filled_rows(cells, first_number=1)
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


def _trimmed(cells: Iterable[str]) -> list[str]:
    """Return the cells without surrounding spaces, and with one Unicode spelling of each accented letter."""
    return [unicodedata.normalize("NFC", cell).strip() for cell in cells]


def _filled_rows(rows: Iterable[Iterable[str]], first_number: int) -> Iterator[_NumberedRow]:
    """Yield each row that is not blank, trimmed, with its number among all the rows."""
    for number, row in enumerate(rows, first_number):
        cells = _trimmed(row)
        if any(cells):
            yield number, cells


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
    return Table(path, header, rows, [number for number, _ in block])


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
