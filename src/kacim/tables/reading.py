"""Users' tables as people save them: finding the header, and a column by its name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from kacim.plumbing.errors import UserError, suggestion
from kacim.tables.cells import ROWS_SAMPLED, read_cells
from kacim.tables.spelling import column_key, words

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".xlsx", ".jsonl"}


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, so that ids keep their leading zeros."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    row_numbers: list[int]  # as a spreadsheet shows them

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its letter case and word separators."""
        if name in self.header:
            return name
        return next((column for column in self.header if column_key(column) == column_key(name)), None)

    def column(self, name: str) -> list[str]:
        found = self.find(name)
        if found is None:
            raise UserError(f"{self.path} has no column {name!r}. {suggestion(name, self.header)}")
        if self.header.count(found) > 1:
            raise UserError(f"{self.path} has several columns called {found!r}. Rename all but one.")
        index = self.header.index(found)
        return [row[index] for row in self.rows]


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Read the table in `path`. Column names in `expected` help to tell the header from a title above it."""
    return next(table_blocks(path, expected, None))


def table_blocks(path: Path, expected: Collection[str], size: int | None) -> Iterator[Table]:
    """The table in blocks of `size` rows, so that a long one need not fit in memory as text."""
    cells, separator = read_cells(path, expected)
    trimmed = ([unicodedata.normalize("NFC", cell).strip() for cell in row] for row in cells)
    filled = ((number, row) for number, row in enumerate(trimmed, 1) if any(row))
    if not (top := list(islice(filled, ROWS_SAMPLED))):
        raise UserError(f"{path} is empty. It needs a header row and a row for each item.")
    start = _header_position([row for _, row in top], expected)
    header, rest = top[start][1], chain(top[start + 1 :], filled)
    if not (body := list(islice(rest, size))):
        raise UserError(f"{path} has a header but no rows below it.")
    if separator == " " and not header[-1]:
        header.pop()
    # With commas, a cell too many in each row may as well be a decimal comma.
    if separator not in (",", None) and _has_row_names(header, [row for _, row in body[:ROWS_SAMPLED]]):
        header = ["", *header]
    width = len(header)
    while body:
        for number, row in body:
            if any(row[width:]):
                raise UserError(
                    f"{path}, row {number} has more cells than the header's {width}. "
                    "Put quotes around text that holds the separator, and a header over row names."
                )
        yield Table(path, header, [(row + [""] * width)[:width] for _, row in body], [number for number, _ in body])
        body = list(islice(rest, size))


def _header_position(rows: list[list[str]], expected: Collection[str]) -> int:
    keys = {column_key(name) for name in expected}
    widths = [sum(map(bool, row)) for row in rows]
    usual = Counter(widths).most_common(1)[0][0]
    # A data frame's index column has no name, so a header may be one cell short at its start.
    full = [widths[index] + (row[0] == "") >= usual for index, row in enumerate(rows)]
    named = [sum(column_key(cell) in keys for cell in row) for row in rows]
    first_full = full.index(True)
    if max(named) > 1:
        return named.index(max(named))
    start = first_full
    while start and _has_number(rows[start]) and widths[start - 1] > max(1, usual / 2):  # a header may have gaps
        start -= 1
    start = first_full if _has_number(rows[start]) else start
    return next((i for i in range(first_full + 1) if named[i] and widths[i] > 1), start)


def _has_number(row: list[str]) -> bool:
    return any(re.fullmatch(r"[-+]?\d[\d.,]*", cell) for cell in row)


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R writes no header over its row names, which are distinct. Ids under their own name are not those."""
    if {"id", "name"}.intersection(words(header[0])) and not all(row[0].isdigit() for row in rows):
        return False
    widths = {max(index for index, cell in enumerate(row, 1) if cell) for row in rows}
    return max(widths) == len(header) + 1 <= min(map(len, rows)) and len({row[0] for row in rows}) == len(rows)
