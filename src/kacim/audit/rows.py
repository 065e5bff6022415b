"""The rows of a table that have a truth and every score, and those scores as numbers."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from kacim.audit.columns import AuditColumns
from kacim.audit.scores.names import score_names
from kacim.audit.table import AuditRequest, Notes
from kacim.audit.truth import Truth, unknown_labels
from kacim.plumbing.errors import UserError
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.numbers import decimal_mark, is_number, spelt_numbers, undecorated
from kacim.tables.reading import Table
from kacim.tables.spelling import is_missing, label_key

_DECISIONS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def usable_rows(
    columns: AuditColumns, request: AuditRequest, notes: Notes
) -> tuple[AuditColumns, dict[str, np.ndarray]]:
    """Return the rows that have a truth and every score, and those scores. Other rows need --skip-bad.

    A column of scores, (n,), has floats, or else the `label_key` of each word such as `True` or a predicted class.
    """
    labels = {label_key(cell) for cell in set(columns.truth) if not is_missing(cell)}
    is_usable = ~_lacks_truth(columns, labels, request)
    _report_gaps(columns.table, columns.truth_column, columns.truth, ~is_usable, request.skip_bad, notes)

    scores = {}
    for name, cells in columns.scores.items():
        scores[name] = _parsed_scores(columns, name, labels, request.decimal)
        is_lacking = pd.isna(scores[name])
        _report_gaps(columns.table, f"score in {name}", cells, is_lacking, request.skip_bad, notes)
        is_usable &= ~is_lacking

    if not is_usable.any():
        raise UserError(f"No row of {columns.table.path} has both a truth and every score. Give fewer --score columns.")
    return columns.only(is_usable), {name: values[is_usable] for name, values in scores.items()}


def score_numbers(scores: Mapping[str, np.ndarray], truth: Truth) -> dict[str, np.ndarray]:
    """Return the scores of `usable_rows` as floats. A predicted class, or True or False, becomes 1 or 0."""
    number_of_word = _DECISIONS | truth.classes.index
    numbers = {}
    for name, values in scores.items():
        if values.dtype == object:
            # A predicted class whose own rows were all left out is not the positive one.
            numbers[name] = np.array([number_of_word.get(word, 0) for word in values], dtype=float)
        else:
            numbers[name] = values
    return numbers


def _lacks_truth(columns: AuditColumns, labels: Collection[str], request: AuditRequest) -> np.ndarray:
    """Return whether each row has no truth, (n,). With --skip-bad, a label such as `unknown` is none."""
    unknown = set()
    if request.skip_bad:
        unknown = unknown_labels(labels, request.positive, score_names(columns.scores, sorted(labels)))
    lacking_cells = {cell for cell in set(columns.truth) if is_missing(cell) or label_key(cell) in unknown}
    return np.array([cell in lacking_cells for cell in columns.truth])


def _report_gaps(
    table: Table, subject: str, cells: list[str], is_lacking: np.ndarray, skip_bad: bool, notes: Notes
) -> None:
    """Refuse the rows that lack `subject`, or with `skip_bad` warn that they are left out."""
    if not is_lacking.any():
        return
    first = int(is_lacking.argmax())
    first_row = f"row {table.row_numbers[first]}"
    if cells[first]:
        first_row += f", which has {cells[first]!r}"
    problem = f"no {subject} in {is_lacking.sum()} of {len(is_lacking)} rows. The first is {first_row}."

    if is_lacking.all():
        raise UserError(f"{table.path} has {problem} --truth must hold classes, and --score numbers.")
    if not skip_bad:
        raise UserError(f"{table.path} has {problem} Fill them in, or leave them out with --skip-bad.")
    notes.warnings.append(f"Rows were left out, as there is {problem}")


def _parsed_scores(columns: AuditColumns, name: str, labels: Collection[str], decimal: str | None) -> np.ndarray:
    """Return a column of scores as `usable_rows` does, with NaN or None where a cell holds no score."""
    cells = columns.scores[name]
    numbers = _numbers(cells, decimal or _decimal_mark_of(columns, name))
    if np.isnan(numbers).all():
        word_of = {cell: label_key(cell) for cell in set(cells) if not is_missing(cell)}
        words = set(word_of.values())
        if words <= _DECISIONS.keys() or words <= set(labels):
            return np.array([word_of.get(cell) for cell in cells], dtype=object)

    # Of a model's columns for its classes, the logarithm of a probability of 0 is a score.
    is_faulty = np.isposinf(numbers) if len(columns.scores) > 1 else np.isinf(numbers)
    return np.where(is_faulty, np.nan, numbers)


def _numbers(cells: list[str], mark: str) -> np.ndarray:
    """Return cells with the decimal mark `mark` as floats, (n,), with NaN for each that is no number."""
    with suppress(ValueError):  # plain numbers are read at once
        if mark == ".":
            return np.array(cells, dtype=float)
        if not any("." in cell for cell in cells):
            return np.array([cell.replace(",", ".") for cell in cells], dtype=float)
    numbers = spelt_numbers(cells, mark)
    numbers[[cell.lower() in ("-inf", "-infinity") for cell in cells]] = -np.inf
    return numbers


def _decimal_mark_of(columns: AuditColumns, name: str) -> str:
    """Return the decimal mark of a column of scores, as the column or the top of its table shows it."""
    marked_cells = [cell for cell in columns.scores[name] if "," in cell or "." in cell]
    sample = [undecorated(cell) for cell in marked_cells[:ROWS_SAMPLED]]
    if not any("," in cell and is_number(cell, ",") for cell in sample):
        return "."
    top_cells = (cell for row in columns.table.rows[:ROWS_SAMPLED] for cell in row)
    mark = decimal_mark(sample) or decimal_mark(top_cells)
    if mark is None:
        raise UserError(
            f"{columns.table.path}, column {name!r} has an ambiguous comma, as in {marked_cells[0]!r}. Give "
            "--decimal , for a decimal comma, or --decimal . for thousands."
        )
    return mark
