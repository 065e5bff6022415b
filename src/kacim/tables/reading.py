"""Users' tables (CSV, TSV, xlsx) as people save them."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kacim.errors import UserError, suggestion
from kacim.tables.spelling import column_key

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".xlsx"}
_SEPARATORS = ",\t;|"
_ROWS_SAMPLED = 200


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
    cells = _xlsx_cells(path) if path.suffix.lower() == ".xlsx" else _text_cells(path)
    trimmed = ([unicodedata.normalize("NFC", cell).strip() for cell in row] for row in cells)
    filled = ((number, row) for number, row in enumerate(trimmed, 1) if any(row))
    if not (top := list(islice(filled, _ROWS_SAMPLED))):
        raise UserError(f"{path} is empty. It needs a header row and a row for each item.")
    start = _header_position([row for _, row in top], expected)
    header, rest = top[start][1], chain(top[start + 1 :], filled)
    if not (body := list(islice(rest, size))):
        raise UserError(f"{path} has a header but no rows below it.")
    width = len(header)
    while body:
        for number, row in body:
            if any(row[width:]):
                raise UserError(
                    f"{path}, row {number} has more cells than the header's {width}. "
                    "Put quotes around text that holds the separator."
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
    return next((i for i in range(first_full + 1) if named[i] and widths[i] > 1), first_full)


def _text_cells(path: Path) -> Iterator[list[str]]:
    def rows(separator: str) -> Iterator[list[str]]:
        with path.open(encoding="utf-8-sig") as file:
            yield from csv.reader(file, delimiter=separator, skipinitialspace=True)

    def regularity(separator: str) -> int:
        """How many rows share one width. The header counts, so decimal commas lose to semicolons."""
        widths = Counter(len(row) for row in islice(rows(separator), _ROWS_SAMPLED) if len(row) > 1)
        return max(widths.values(), default=0)

    try:
        yield from rows(max(_SEPARATORS, key=regularity))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8 or as xlsx.") from None
    except csv.Error as error:
        raise UserError(f"{path} can't be read as a table ({error}). Look for an unclosed quote.") from None


def _xlsx_cells(path: Path) -> list[list[str]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers record a wrong size, and rows would be lost
        sheets[sheet.title] = [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()]
    tables = [title for title, cells in sheets.items() if sum(sum(map(bool, row)) > 1 for row in cells) > 1]
    if len(tables) > 1:
        raise UserError(f"{path} has tables on the sheets {tables}. Save the one to use on its own.")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default=[])  # perhaps a single column


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)
