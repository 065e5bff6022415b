"""A table's file (delimited text, xlsx, JSON Lines) → rows of text."""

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

from kacim.plumbing.checksums import check_zip
from kacim.plumbing.errors import UserError
from kacim.tables.spelling import column_key

ROWS_SAMPLED = 200
_SEPARATORS = "\t;|,"  # of equally regular ones the first wins: commas also stand in names and numbers


def read_cells(path: Path, expected: Collection[str]) -> tuple[Iterator[list[str]], str | None]:
    """The rows, and their separator if they have one."""
    if path.suffix.lower() in (".xlsx", ".jsonl"):
        return iter((_xlsx_cells if path.suffix.lower() == ".xlsx" else _json_cells)(path)), None
    samples = {mark: list(islice(_text_rows(path, mark), ROWS_SAMPLED)) for mark in _SEPARATORS}
    separator = max(samples, key=lambda mark: _regularity(samples[mark]))
    lines = {column_key(row[0]) for row in samples[separator] if row}
    if _usual_width(samples[separator]) == 1 and not lines & set(map(column_key, expected)):
        separator = " "  # as R and CelebA write them; a lone column with a known name may hold spaces
    width = _usual_width(list(islice(_text_rows(path, separator), ROWS_SAMPLED)))
    return _without_swallowed_rows(path, separator, width), separator


def _text_rows(path: Path, separator: str) -> Iterator[list[str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from csv.reader(file, delimiter=separator, skipinitialspace=True)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8 or as xlsx.") from None
    except csv.Error as error:
        raise UserError(f"{path} can't be read as a table ({error}). Look for an unclosed quote.") from None


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows share one width, and how many of those are filled. The header counts, so decimal commas lose."""
    width = _usual_width(rows)
    regular = [row for row in rows if len(row) == width > 1]
    return len(regular), sum(sum(bool(cell.strip()) for cell in row) > 1 for row in regular)


def _without_swallowed_rows(path: Path, separator: str, width: int) -> Iterator[list[str]]:
    """A stray quote makes one cell of the rows below it. A true cell's line breaks leave lines too short for rows."""
    for number, row in enumerate(_text_rows(path, separator), 1):
        if "\n" in (joined := separator.join(row)):
            lines = [line for line in joined.split("\n") if line.strip()]
            whole = sum(line.count(separator) >= width - 1 for line in lines)
            if whole > 1 or (whole and len(row) < width):
                raise UserError(
                    f"{path}, row {number} has a quote that is not closed on its line, and would hide rows. "
                    "Close or delete that quote."
                )
        yield row


def _json_cells(path: Path) -> list[list[str]]:
    records = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            records.append(dict(json.loads(line.strip() or "{}", parse_int=str, parse_float=str).items()))
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{path}, line {number} is not a JSON object. Mend or delete that line.") from None
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([_json_text(record.get(key)) for key in header] for record in records)]


def _json_text(value: Any) -> str:
    return "" if value is None else "|".join(map(str, value)) if isinstance(value, list) else str(value)


def _xlsx_cells(path: Path) -> list[list[str]]:
    import openpyxl

    content, sheets = io.BytesIO(path.read_bytes()), {}
    try:
        check_zip(zipfile.ZipFile(content), content=True)
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers record a wrong size, and rows would be lost
            sheets[sheet.title] = [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()]
    except Exception as error:  # the readers of zip and XML raise errors of many kinds
        raise UserError(f"{path} is not an xlsx workbook, or is damaged ({error}). Save it again.") from None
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
