"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any


def spreadsheet_text(text: str) -> str:
    """`text` with a leading apostrophe where a spreadsheet would run it. Distinct texts stay distinct."""
    return "'" + text if re.match(r"'*(\s*[=+\-@]|[\t\r])", text) else text


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """CSV with None as an empty cell, floats in full and every text safe in a spreadsheet."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows)
    )
    return buffer.getvalue()
