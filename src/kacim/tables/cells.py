"""The cells of a table's file as rows of text, from delimited text, xlsx or JSON Lines."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from kacim.plumbing.checksums import check_zip
from kacim.plumbing.errors import UserError
from kacim.tables.spelling import column_key

# This many rows at the top of a file show its separator, its header and what its columns hold.
ROWS_SAMPLED = 200
# Of equally regular separators the first wins. The comma is last, as it also stands in names and numbers.
_SEPARATORS = ("\t", ";", "|", ",")


def read_cells(path: Path, expected: Collection[str]) -> tuple[Iterator[list[str]], str | None]:
    """Return the rows of a file, and their separator if the file is delimited text."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return iter(_xlsx_cells(path)), None
    if suffix == ".jsonl":
        return iter(_json_cells(path)), None
    separator = _choose_separator(path, expected)
    width = _usual_width(_top_rows(path, separator))
    return _without_swallowed_rows(path, separator, width), separator


# Delimited text


def _choose_separator(path: Path, expected: Collection[str]) -> str:
    """Return the separator that splits the top of the file into the most regular rows."""
    samples = {separator: _top_rows(path, separator) for separator in _SEPARATORS}
    separator = max(samples, key=lambda candidate: _regularity(samples[candidate]))
    rows = samples[separator]
    if _usual_width(rows) > 1:
        return separator

    # A lone column with a known name may hold spaces. Otherwise they separate columns, as R and CelebA write them.
    line_keys = {column_key(row[0]) for row in rows if row}
    if any(column_key(name) in line_keys for name in expected):
        return separator
    return " "


def _text_rows(path: Path, separator: str) -> Iterator[list[str]]:
    """Yield the rows of a text file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from csv.reader(file, delimiter=separator, skipinitialspace=True)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8 or as xlsx.") from None
    except csv.Error as error:
        raise UserError(f"{path} can't be read as a table ({error}). Look for an unclosed quote.") from None


def _top_rows(path: Path, separator: str) -> list[list[str]]:
    """Return the first rows of a text file."""
    return list(islice(_text_rows(path, separator), ROWS_SAMPLED))


def _usual_width(rows: list[list[str]]) -> int:
    """Return the commonest length of the rows that have several cells, or 1. The greater length wins a tie."""
    rows_by_width = Counter(len(row) for row in rows if len(row) > 1)
    return max(rows_by_width, key=lambda width: (rows_by_width[width], width), default=1)


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many rows have the usual width, and how many of those have several filled cells.

    The header counts as a row, so a decimal comma loses to the true separator.
    """
    width = _usual_width(rows)
    if width == 1:
        return 0, 0
    regular_rows = [row for row in rows if len(row) == width]
    filled_rows = [row for row in regular_rows if _has_several_values([cell.strip() for cell in row])]
    return len(regular_rows), len(filled_rows)


def _has_several_values(row: list[str]) -> bool:
    """Return whether more than one cell of a row is filled."""
    return len(row) - row.count("") > 1


def _without_swallowed_rows(path: Path, separator: str, width: int) -> Iterator[list[str]]:
    """Yield the rows of a text file, and refuse a stray quote, which makes one cell of the rows below it."""
    for number, row in enumerate(_text_rows(path, separator), 1):
        text = separator.join(row)
        if "\n" in text:
            # The line breaks of a true cell leave lines that are too short to be rows.
            lines = [line for line in text.split("\n") if line.strip()]
            lines_like_rows = [line for line in lines if line.count(separator) >= width - 1]
            if len(lines_like_rows) > 1 or (lines_like_rows and len(row) < width):
                raise UserError(
                    f"{path}, row {number} has a quote that is not closed on its line, and would hide rows. "
                    "Close or delete that quote."
                )
        yield row


# JSON Lines


def _json_cells(path: Path) -> list[list[str]]:
    """Return a header of all the keys in a JSON Lines file, and then a row for each line."""
    records = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number} is not a JSON object. Mend or delete that line.")
        records.append(record)

    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[value_text(record.get(key)) for key in header] for record in records]
    return [header, *rows]


def value_text(value: Any) -> str:
    """Return a Python value as a cell. The items of a list are joined by bars, as several labels are in a CSV file."""
    if value is None or isinstance(value, bytes | dict):  # an embedded file, such as an image, is left out
        return ""
    if isinstance(value, list | tuple | np.ndarray):
        return "|".join(map(str, value))
    return str(value)


# Excel workbooks


def _xlsx_cells(path: Path) -> list[list[str]]:
    """Return the rows of the one sheet of a workbook that holds a table."""
    sheets = _xlsx_sheets(path)
    titles_with_tables = [title for title, rows in sheets.items() if sum(map(_has_several_values, rows)) > 1]
    if len(titles_with_tables) > 1:
        raise UserError(f"{path} has tables on the sheets {titles_with_tables}. Save the one to use on its own.")
    if titles_with_tables:
        return sheets[titles_with_tables[0]]
    return max(sheets.values(), key=len, default=[])  # the table may be a single column


def _xlsx_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet of a workbook, by its title."""
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    sheets = {}
    try:
        check_zip(zipfile.ZipFile(content), content=True)
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers record a wrong size, and rows would be lost
            sheets[sheet.title] = [[_xlsx_text(cell) for cell in row] for row in sheet.iter_rows()]
    except Exception as error:  # the readers of zip and XML raise errors of many kinds
        raise UserError(f"{path} is not an xlsx workbook, or is damaged ({error}). Save it again.") from None
    return sheets


def _xlsx_text(cell: Any) -> str:
    """Return a workbook's cell as text, with the leading zeros that its format shows."""
    if cell.value is None:
        return ""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)
