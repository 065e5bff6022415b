"""Chosen columns of a table's file as a frame of numbers and labels, for `kacim measure` and `kacim extract`."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.plumbing.errors import UserError
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.kinds import FEW_NUMBERS, content_of, kind_of
from kacim.tables.numbers import undecorated, whole_if_possible
from kacim.tables.reading import Table, as_text, table_blocks
from kacim.tables.spelling import is_missing, label_key

MAX_PAIRS = 50_000
_ROWS_PER_BLOCK = 10_000

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A date is clear if its year comes first, or if its month has a name. 01/02/2024 could be either of two days.
_YEAR_FIRST = r"\d{4}[-/]\d\d?[-/]\d"
_MONTH_BY_NAME = rf"(\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?)\W+\d\d"
_CLEAR_DATE = re.compile(f"{_YEAR_FIRST}|{_MONTH_BY_NAME}", re.IGNORECASE)
# Such as "12 mg", "<5 °C" and "USD 1,200".
_QUANTITY = re.compile(r"[-+<>~]?\s?\d[\d.,]*\s?([^\W\d]|°)[\w/°.]{0,9}|[A-Z]{3} \d[\d.,]*")
# Digits with the punctuation of numbers, dates and times.
_FIGURES = re.compile(r"[-+(.,]?\d[-+\d.,:/)eETZ ]*")

_NAME_OF_A_TOTAL = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|mean|average|avg|median")
# With fewer numbers above it, a last row may equal their sum by chance.
_FEWEST_NUMBERS_IN_A_TOTAL = 5


def read_typed(
    path: Path,
    names: Sequence[str],
    expected: Collection[str],
    labels: Collection[str] = (),
    decimal: str | None = None,
    gaps: Collection[str] = (),
    numbers: Collection[str] = (),
) -> pd.DataFrame:
    """Return the columns `names` as a frame, whose index is the row number that a spreadsheet shows.

    The file is read block by block, so that a long one need not fit in memory as text. `expected` helps to find its
    header. Columns of text, and those in `labels`, are categoricals, and those in `numbers` are floats. A missing
    value is an error outside `gaps`.
    """
    # Of the other columns, the first filled cells decide.
    holds_labels = {name: kind_of(name, labels, numbers) == "labels" for name in (*labels, *numbers)}
    blocks = []
    for block in table_blocks(path, expected, _ROWS_PER_BLOCK):
        columns = {}
        for name in names:
            filled = _filled_cells(block, name, name in gaps)
            if filled.empty:
                continue
            if name not in holds_labels:
                holds_labels[name] = _is_text(filled.head(ROWS_SAMPLED))
            if holds_labels[name]:
                columns[name] = as_text(filled).map(label_key)
            else:
                columns[name] = _amounts(block, name, filled, decimal)
        blocks.append(pd.DataFrame(columns, index=block.frame.index))

    frame = pd.concat(blocks)
    refuse_totals(block, [frame[name].dropna() for name in frame if not holds_labels[name]])
    frame = frame.reindex(columns=names)
    for name in names:
        if holds_labels.get(name):
            frame[name] = frame[name].astype("category")
        else:
            frame[name] = frame[name].astype(float) if name in numbers else whole_if_possible(frame[name])
    return frame


def _filled_cells(block: Table, name: str, gaps: bool) -> pd.Series:
    """Return the cells of a column that hold a value. Any other is refused, unless `gaps` are allowed."""
    column = block.values(name)
    is_empty = column.isna()
    if column.dtype == object:
        is_empty |= column.isin([cell for cell in column.unique() if is_missing(cell)])
    if not gaps:
        block.refuse_cells(name, is_empty, "a missing value", "Delete the row or fill it in.")
    return column[~is_empty]


def _is_text(column: pd.Series) -> bool:
    """Return whether a column holds words.

    Dates, times and quantities do not count as words: as labels they would give a wrong answer and no error.
    """
    content = content_of(column)
    if content.holds_numbers:
        return False
    # Doses and stages are written as quantities too, so a few distinct ones are still classes.
    quantities = [cell for cell in content.texts if _QUANTITY.fullmatch(cell) and len(content.texts) > FEW_NUMBERS]
    figures = [cell for cell in content.texts if _CLEAR_DATE.match(cell) or _FIGURES.fullmatch(undecorated(cell))]
    return len(quantities + figures) <= len(content.texts) / 2


def _amounts(block: Table, name: str, filled: pd.Series, decimal: str | None) -> pd.Series:
    """Return the `filled` cells of a column as numbers. Dates become microseconds since 1970."""
    if filled.dtype == object and all(map(_CLEAR_DATE.match, filled)):
        times = pd.to_datetime(filled, format="mixed", utc=True, errors="coerce")
        if not times.hasnans:
            return times.dt.as_unit("us").astype(np.int64)
    numbers = block.numbers(name, decimal)[filled.index]
    remedy = "Leave out units, write dates as 2024-12-31, or name the column in --labels."
    block.refuse_cells(name, numbers.isna(), "text among numbers", remedy)
    return numbers


def require_few_pairs(columns: int, with_target: bool) -> None:
    """Refuse to test so many columns against a target, or against each other, that it would not end in good time."""
    pairs = columns if with_target else columns * (columns - 1) // 2
    if pairs > MAX_PAIRS:
        raise UserError(f"{pairs:,} pairs are past the limit of {MAX_PAIRS:,}. Choose fewer columns, or a target.")


def refuse_totals(table: Table, number_columns: Iterable[np.ndarray | pd.Series]) -> None:
    """Refuse a row of totals at the end of a table: it is far from the rest in every column, which reads as dependence.

    It is known by its first cell, or by being the sum of the rows above it in all of `number_columns`.
    """
    last_rows = table.frame.tail(_ROWS_PER_BLOCK)
    first_cells = [next(filter(None, map(str, row)), "") for row in last_rows.itertuples(index=False)]
    names = pd.Series([label_key(cell).rstrip(":") for cell in first_cells], last_rows.index)
    lone_names = names.drop_duplicates(keep=False)  # a name that repeats is a label
    totals = [number for number, name in lone_names.items() if _NAME_OF_A_TOTAL.fullmatch(name)]
    ends_with_sums = [_ends_with_its_sum(np.asarray(column, float)) for column in number_columns]
    if ends_with_sums and all(ends_with_sums):
        totals.append(last_rows.index[-1])
    if totals:
        raise UserError(f"{table.path}, row {totals[0]} is a total of other rows. Delete it.")


def _ends_with_its_sum(values: np.ndarray) -> bool:
    """Return whether the last of a column's values is the sum of the others."""
    above = values[:-1]
    if np.count_nonzero(above) < _FEWEST_NUMBERS_IN_A_TOTAL or values[-1] == 0:
        return False
    return math.isclose(values[-1], above.sum(), rel_tol=1e-4)
