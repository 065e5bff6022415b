"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

# A spreadsheet runs a cell that begins so. Leading apostrophes are part of the pattern, so that the text `'=1` is
# not written as `=1` is.
_FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def spreadsheet_text(text: str) -> str:
    """Return `text` with a leading apostrophe where a spreadsheet would run it. Distinct texts stay distinct."""
    if _FORMULA_START.match(text):
        return "'" + text
    return text


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return a table as CSV, with None as an empty cell, floats in full and every text safe in a spreadsheet."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in (header, *rows):
        writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()
