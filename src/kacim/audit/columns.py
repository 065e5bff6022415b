"""The columns that an audit uses: from the table of predictions, and from a second table that is joined to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.audit.table import AuditRequest, Notes
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.frames import listed_names, require_file, select_columns
from kacim.tables.metadata import GROUP_COLUMNS, PATH_COLUMNS, Joined, Metadata
from kacim.tables.reading import MissingColumn, Table, read_table
from kacim.tables.spelling import column_key, label_key

Cells = dict[str, list[str]]  # columns by their names


@dataclass(frozen=True)
class AuditColumns:
    """The cells of each role. Every column has a cell for each row of `table`."""

    table: Table  # the predictions
    truth_column: str
    truth: list[str]
    scores: Cells
    attributes: Cells
    ids: Cells  # the columns of --groups, or else those with a usual name for ids
    label_attributes: list[str]  # those whose numbers are names
    image_column: str | None

    def only(self, is_kept: np.ndarray) -> "AuditColumns":
        """Return the rows for which `is_kept`, (n,), is true."""

        def kept(columns: Cells) -> Cells:
            return {name: list(compress(cells, is_kept)) for name, cells in columns.items()}

        rows = list(compress(self.table.rows, is_kept))
        row_numbers = list(compress(self.table.row_numbers, is_kept))
        return replace(
            self,
            table=replace(self.table, rows=rows, row_numbers=row_numbers),
            truth=list(compress(self.truth, is_kept)),
            scores=kept(self.scores),
            attributes=kept(self.attributes),
            ids=kept(self.ids),
        )


def read_columns(source: Path | pd.DataFrame, request: AuditRequest, notes: Notes) -> AuditColumns:
    """Return the columns that `request` names.

    The scores come from `source`. Every other column comes from the second table if that has it.
    """
    expected = listed_names([request.truth, *request.score, *request.attributes, *request.groups])
    table = _open(source, expected, "The DataFrame")
    second = None
    if request.metadata is not None:
        second = _open(request.metadata, [*expected, *PATH_COLUMNS], "The metadata")
    both = _headers_of(table, second)

    truth_column = both.find(request.truth)
    if truth_column is None:
        advice = suggestion(request.truth, both.header)
        if second is None:
            advice += " If it is in another table, give that as --metadata."
        raise MissingColumn(f"{both.path} has no column {request.truth!r}. {advice}", request.truth)
    truth_is_joined = second is not None and second.find(truth_column) is not None

    # The two tables of a challenge often have one name for the truth and for its prediction.
    not_scores = [*request.attributes, *request.groups]
    if not truth_is_joined:
        not_scores.append(truth_column)
    score_columns = _selected(table, request.score, "--score", apart=not_scores)
    if truth_column in score_columns and not truth_is_joined:
        raise UserError(f"{truth_column} can't be both --truth and --score. Give the model's column as --score.")
    not_attributes = [truth_column, *score_columns, *request.groups]
    attribute_columns = _selected(both, request.attributes, "--attributes", apart=not_attributes)
    id_columns = _id_columns(both, request.groups, [truth_column, *score_columns], attribute_columns)

    names = list(dict.fromkeys([truth_column, *attribute_columns, *id_columns]))
    image_column = _image_column(table, request.path_column)
    joined_cells: Cells = {}
    if second is not None:
        joined_names = [name for name in names if second.find(name)]
        image_column, joined = _join(table, second, joined_names, request.path_column, score_columns)
        _describe_join(table, second, image_column, joined, score_columns, notes)
        if truth_is_joined and joined.unmatched and not request.skip_bad:
            raise UserError(
                f"{second.path} has no row for {len(joined.unmatched)} of the predictions "
                f"({short_list(joined.unmatched, 3)}). Add their rows, or leave them out with --skip-bad."
            )
        joined_cells = joined.cells
    cells = {name: joined_cells.get(name) or table.column(name) for name in names}

    return AuditColumns(
        table=table,
        truth_column=truth_column,
        truth=cells[truth_column],
        scores={name: table.column(name) for name in score_columns},
        attributes={name: cells[name] for name in attribute_columns},
        ids={name: cells[name] for name in id_columns},
        label_attributes=select_columns(both, request.labels),
        image_column=image_column,
    )


def asks_for_no_groups(groups: Sequence[str]) -> bool:
    """Return whether the flag is `--groups none`."""
    return [column_key(name) for name in groups] == ["none"]


def _open(source: Path | pd.DataFrame, expected: Collection[str], frame_name: str) -> Table:
    """Return a file or a DataFrame as a table."""
    if isinstance(source, pd.DataFrame):
        return Table.from_frame(source, frame_name)
    require_file(source)
    return read_table(source, expected)


def _headers_of(table: Table, second: Table | None) -> Table:
    """Return a table with no rows that has the columns of both, to look names up in."""
    if second is None:
        return Table(table.path, table.header, [], [])
    further_columns = [name for name in second.header if not table.find(name)]
    return Table(Path(f"{table.path}, joined to {second.path},"), [*table.header, *further_columns], [], [])


def _selected(table: Table, wanted: Sequence[str], flag: str, apart: Sequence[str]) -> list[str]:
    """Return the columns that `wanted` stands for. A pattern such as `*` passes over the columns in `apart`."""
    named = {table.find(name) for name in [*wanted, *listed_names(wanted)]}
    passed_over = {table.find(name) for name in [*apart, *listed_names(apart)]} - named
    selected = [name for name in select_columns(table, wanted) if name not in passed_over]
    if not selected:
        raise UserError(f"{flag} has no column, once those with another role are left out. Name its columns.")
    return selected


def _id_columns(table: Table, groups: Sequence[str], truth_and_scores: list[str], attributes: list[str]) -> list[str]:
    """Return the columns of --groups, or without that flag those that have a usual name and no other role."""
    if asks_for_no_groups(groups):
        return []
    if not groups:
        usual_columns = [table.find(name) for name in GROUP_COLUMNS]
        return [name for name in usual_columns if name and name not in (*truth_and_scores, *attributes)]

    id_columns = select_columns(table, groups)
    for name in id_columns:
        if name in truth_and_scores:
            raise UserError(
                f"{name} is the truth or a score, and can't be --groups too. Give the ids of patients or lesions, or "
                "--groups none."
            )
    return id_columns


def _image_column(table: Table, path_column: str | None) -> str | None:
    """Return the column of a table of predictions that names the images, if it has one."""
    if path_column is not None:
        return select_columns(table, [path_column])[0]
    usual_columns = [table.find(name) for name in PATH_COLUMNS]
    return next((name for name in usual_columns if name), None)


def _join(
    table: Table, second: Table, names: list[str], path_column: str | None, score_columns: list[str]
) -> tuple[str, Joined]:
    """Return the column of `table` that best names the rows of `second`, and the columns `names` joined by it."""
    if not names:
        raise UserError(
            f"{second.path} has neither the truth, nor an attribute, nor ids of groups. Its columns are "
            f"{short_list(second.header)}. Name one of them, or leave out --metadata."
        )
    keys = _possible_keys(table, second, path_column, score_columns)
    joins = {}
    errors = []
    for key in keys:
        # A column that has no usual name for images is looked up under its own name, if the second table has that.
        is_usual = any(column_key(key) == column_key(name) for name in PATH_COLUMNS)
        second_key = second.find(key) if path_column or not is_usual else None
        try:
            joins[key] = Metadata(second, key).join(table.column(key), names, key=second_key)
        except UserError as error:
            errors.append(error)
    if not joins:
        raise errors[0]

    best_key = min(joins, key=lambda key: len(joins[key].unmatched))
    best = joins[best_key]
    for key, joined in joins.items():
        if len(joined.unmatched) == len(best.unmatched) and joined.cells != best.cells:
            raise UserError(
                f"{second.path} can be joined by {best_key} or by {key}, and the results differ. Say which with "
                "--path-column."
            )
    return best_key, best


def _possible_keys(table: Table, second: Table, path_column: str | None, score_columns: list[str]) -> list[str]:
    """Return the columns of `table` that may name the rows of `second`."""
    if path_column is not None:
        return select_columns(table, [path_column])
    keys = [table.find(name) for name in PATH_COLUMNS]
    for name in table.header:
        if name and name not in score_columns and second.find(name):
            cells = second.column(name)
            if len(set(cells)) == len(cells):
                keys.append(name)
    if not any(keys):
        raise UserError(
            f"{table.path} has no column that names the images, so {second.path} can't be joined to it. Name one "
            "with --path-column."
        )
    return list(dict.fromkeys(key for key in keys if key))


def _describe_join(
    table: Table, second: Table, key: str, joined: Joined, score_columns: list[str], notes: Notes
) -> None:
    """Note what the second table gave, and warn of the rows that it lacks and of the columns that it overrules."""
    notes.reading.append(
        f"{second.path.name} gives {short_list(joined.cells)}. Its column {joined.key} is matched with the "
        f"predictions' column {key}."
    )
    if joined.unmatched:
        notes.warnings.append(
            f"{second.path.name} has no row for {len(joined.unmatched)} of the predictions "
            f"({short_list(joined.unmatched, 3)}), so its columns are missing there."
        )
    for name, cells in joined.cells.items():
        if table.find(name) and name not in score_columns:
            pairs = zip(table.column(name), cells, strict=True)
            differing = [cell for cell, joined_cell in pairs if label_key(cell) != label_key(joined_cell)]
            if differing:
                notes.warnings.append(
                    f"Both tables have {name}, and they differ in {len(differing)} rows. That of {second.path.name} "
                    "is used."
                )
