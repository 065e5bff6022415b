"""CSV that is safe to open in a spreadsheet, and that reads back as it was written."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

# A spreadsheet runs a cell that begins so. Leading apostrophes are part of the pattern, so that the text `'=1` is
# not written as `=1` is.
_FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def spreadsheet_text(text: str) -> str:
    """Return `text` with a leading apostrophe where a spreadsheet would run it. Distinct texts stay distinct."""
    if _FORMULA_START.match(text):
        return "'" + text
    return text


def original_text(cell: str) -> str:
    """Return the text of which `spreadsheet_text` made this cell."""
    if cell.startswith("'") and _FORMULA_START.match(cell):
        return cell[1:]
    return cell


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return a table as CSV, with None as an empty cell, floats in full and every text safe in a spreadsheet."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in (header, *rows):
        writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()


def read_back(file: Path | io.BytesIO, text_columns: Iterable[str]) -> pd.DataFrame:
    """Return a file that `csv_text` made. The `text_columns` are as they were given, and the others hold numbers."""
    converters = dict.fromkeys(text_columns, original_text)
    # Only an empty cell is missing, since a class may be called None or NA.
    return pd.read_csv(file, converters=converters, keep_default_na=False, na_values=[""])


def csv_header(file: Path) -> list[str]:
    """Return the header that a file has if `csv_text` made it. Any other file gives cells of no meaning."""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return next(csv.reader([text.readline(csv.field_size_limit())]))


def shortest_floats(probabilities: Iterable[float]) -> list[float]:
    """Return probabilities with nine digits, which give back a float32 exactly."""
    return [float(f"{probability:.9g}") for probability in probabilities]
