"""The rows of a table that have a truth and every score, and those scores as numbers."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from kacim.audit.columns import AuditColumns
from kacim.audit.scores.names import score_names
from kacim.audit.table import AuditRequest, Notes
from kacim.audit.truth import Truth, unknown_labels
from kacim.plumbing.errors import UserError
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.numbers import decimal_mark, is_number, spelt_numbers, undecorated
from kacim.tables.spelling import is_missing, label_key, spellings

_DECISIONS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def usable_rows(columns: AuditColumns, request: AuditRequest, notes: Notes) -> AuditColumns:
    """Refuse rows that lack a truth or a score, or with --skip-bad return the others."""
    lacking = {columns.truth_column: _lacks_truth(columns, request)}
    labels = spellings(columns.truth).keys()
    for name, cells in columns.scores.items():
        lacking[f"score in {name}"] = _lacks_score(columns, name, cells, labels, request.decimal)

    cells_of = dict(zip(lacking, [columns.truth, *columns.scores.values()], strict=True))
    for subject, is_lacking in lacking.items():
        if not is_lacking.any():
            continue
        first = int(is_lacking.argmax())
        first_row = f"row {columns.table.row_numbers[first]}"
        if cells_of[subject][first]:
            first_row += f", which has {cells_of[subject][first]!r}"
        problem = f"no {subject} in {is_lacking.sum()} of {len(is_lacking)} rows. The first is {first_row}."
        if is_lacking.all():
            raise UserError(f"{columns.table.path} has {problem} --truth must hold classes, and --score numbers.")
        if not request.skip_bad:
            raise UserError(f"{columns.table.path} has {problem} Fill them in, or leave them out with --skip-bad.")
        notes.warnings.append(f"Rows were left out, as there is {problem}")

    is_usable = ~np.any(list(lacking.values()), axis=0)
    if not is_usable.any():
        raise UserError(f"No row of {columns.table.path} has both a truth and every score. Give fewer --score columns.")
    return columns if is_usable.all() else columns.only(is_usable)


def _lacks_truth(columns: AuditColumns, request: AuditRequest) -> np.ndarray:
    """Return whether each row has no truth, (n,). With --skip-bad, a label such as `unknown` is none."""
    distinct_cells = set(columns.truth)
    lacking_cells = {cell for cell in distinct_cells if is_missing(cell)}
    if request.skip_bad:
        labels = sorted({label_key(cell) for cell in distinct_cells - lacking_cells})
        unknown = unknown_labels(labels, request.positive, score_names(columns.scores, labels))
        lacking_cells.update(cell for cell in distinct_cells if label_key(cell) in unknown)
    return np.array([cell in lacking_cells for cell in columns.truth])


def _lacks_score(
    columns: AuditColumns, name: str, cells: list[str], labels: Collection[str], decimal: str | None
) -> np.ndarray:
    """Return whether each row has no score in the column `name`, (n,)."""
    if _holds_decisions(cells, labels):
        return np.array([is_missing(cell) for cell in cells])
    numbers = _numbers(columns, name, decimal)
    if len(columns.scores) > 1:
        return np.asarray(np.isnan(numbers) | np.isposinf(numbers))  # a log-probability may be −∞
    return np.asarray(~np.isfinite(numbers))


def score_numbers(columns: AuditColumns, truth: Truth, decimal: str | None) -> dict[str, np.ndarray]:
    """Return each column of scores as floats, (n,). A predicted class, or True or False, becomes 1 or 0."""
    scores = {}
    for name, cells in columns.scores.items():
        keys = [label_key(cell) for cell in cells] if _holds_words(cells) else None
        if keys is None:
            scores[name] = _numbers(columns, name, decimal)
        elif set(keys) <= _DECISIONS.keys() and not set(keys) <= truth.labels.keys():
            scores[name] = np.array([_DECISIONS[key] for key in keys])
        else:
            positive_labels = truth.labels.keys() - truth.negative_labels
            scores[name] = np.array([key in positive_labels for key in keys], dtype=float)
    return scores


def _holds_words(cells: list[str]) -> bool:
    """Return whether no cell of a column is a number."""
    return not any(is_number(undecorated(cell), ".") or is_number(undecorated(cell), ",") for cell in cells)


def _holds_decisions(cells: list[str], labels: Collection[str]) -> bool:
    """Return whether a column of scores holds words that are predicted classes, or True and False."""
    if not _holds_words(cells):
        return False
    keys = {label_key(cell) for cell in set(cells) if not is_missing(cell)}
    return keys <= _DECISIONS.keys() or keys <= set(labels)


def _numbers(columns: AuditColumns, name: str, decimal: str | None) -> np.ndarray:
    """Return a column of scores as floats, (n,), with NaN for each cell that is no number."""
    cells = columns.scores[name]
    if decimal is None and any("," in cell for cell in cells):
        decimal = _decimal_mark_of(columns, name)
    if decimal != ",":
        with suppress(ValueError):  # the usual case is quick
            return np.array(cells, dtype=float)
    numbers = spelt_numbers(cells, decimal)
    numbers[[undecorated(cell).lower() in ("-inf", "-infinity") for cell in cells]] = -np.inf
    return numbers


def _decimal_mark_of(columns: AuditColumns, name: str) -> str:
    """Return the decimal mark of a column of scores that has commas, as it or the top of its table shows it."""
    cells = [undecorated(cell) for cell in columns.scores[name]]
    top_cells = (cell for row in columns.table.rows[:ROWS_SAMPLED] for cell in row)
    mark = decimal_mark(cells) or decimal_mark(top_cells)
    ambiguous_cells = [cell for cell in cells if "," in cell and is_number(cell, ",")]
    if mark is None and ambiguous_cells:
        raise UserError(
            f"{columns.table.path}, column {name!r} has an ambiguous comma: {ambiguous_cells[0]!r}. Give --decimal , "
            "for a decimal comma, or --decimal . for thousands."
        )
    return mark or "."
