"""The columns that an audit uses: from the table of predictions, and from a second table that is joined to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.audit.table import AuditRequest, Notes
from kacim.config.settings import RIM
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.frames import listed_names, require_file, select_columns
from kacim.tables.metadata import GROUP_COLUMNS, PATH_COLUMNS, Joined, Metadata, column_of_file_names, image_names
from kacim.tables.reading import MissingColumn, Table, read_table
from kacim.tables.spelling import column_key, label_key, words

Cells = dict[str, list[str]]  # columns by their names

# A column such as `subject_id` is never taken for the groups unasked, but it is pointed out if its values repeat.
_OWNERS_OF_IMAGES = {"patient", "subject", "participant", "person", "pid", "case", "study", "exam", "lesion", "slide"}
_WORDS_FOR_ID = {"id", "uid", "instance", "no", "nr", "number", "name"}


@dataclass(frozen=True)
class AuditColumns:
    """The cells of each role. Every column has a cell for each row of `table`."""

    table: Table  # the predictions
    truth_column: str
    truth: list[str]
    scores: Cells
    attributes: Cells
    ids: Cells  # the columns of --groups, or else those with a usual name for ids
    possible_ids: Cells  # other columns that may hold ids, if --groups is not given
    label_attributes: list[str]  # those whose numbers are names
    images: list[str] | None  # each row's name for its image, if a column has one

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
            possible_ids=kept(self.possible_ids),
            images=None if self.images is None else list(compress(self.images, is_kept)),
        )


@dataclass(frozen=True)
class _Roles:
    """The columns of each role, as the headers spell them."""

    truth: str
    scores: list[str]
    attributes: list[str]
    ids: list[str]
    possible_ids: list[str]
    labels: list[str]

    @property
    def about_images(self) -> list[str]:
        """The columns that either table may have."""
        return list(dict.fromkeys([self.truth, *self.attributes, *self.ids, *self.possible_ids]))


def read_columns(source: Path | pd.DataFrame, request: AuditRequest, notes: Notes) -> AuditColumns:
    """Return the columns that `request` names.

    The scores come from `source`. Every other column comes from the second table if that has it.
    """
    expected = listed_names([request.truth, *request.score, *request.attributes, *request.groups])
    table = _open(source, expected, "The DataFrame")
    second = None
    if request.metadata is not None:
        second = _open(request.metadata, [*expected, *PATH_COLUMNS], "The metadata")
    roles = _choose_roles(table, second, request)

    joined_cells: Cells = {}
    if second is None:
        image_column = next(iter(_image_columns(table, request.path_column)), None)
    else:
        image_column, joined = _join(table, second, roles, request.path_column)
        if second.find(roles.truth) and joined.unmatched and not request.skip_bad:
            raise UserError(f"{_lack_of_rows(second, joined)}. Add their rows, or leave them out with --skip-bad.")
        _describe_join(table, second, image_column, joined, roles, notes)
        joined_cells = joined.cells
    cells = {name: joined_cells.get(name) or table.column(name) for name in roles.about_images}

    images = None if image_column is None else image_names(table, image_column)
    possible_ids = {name: cells[name] for name in roles.possible_ids}
    if image_column and images and image_column not in roles.about_images and not request.groups:
        possible_ids[image_column] = images  # the predictions of several folds or seeds may repeat an image
    return AuditColumns(
        table=table,
        truth_column=roles.truth,
        truth=cells[roles.truth],
        scores={name: table.column(name) for name in roles.scores},
        attributes={name: cells[name] for name in roles.attributes},
        ids={name: cells[name] for name in roles.ids},
        possible_ids=possible_ids,
        label_attributes=roles.labels,
        images=images,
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


# Which column has which role


def _choose_roles(table: Table, second: Table | None, request: AuditRequest) -> _Roles:
    """Return the columns that the flags stand for."""
    both = _headers_of(table, second)
    truth = both.find(request.truth)
    if truth is None:
        advice = suggestion(request.truth, both.header)
        if second is None:
            advice += " If it is in another table, give that as --metadata."
        raise MissingColumn(f"{both.path} has no column {request.truth!r}. {advice}", request.truth)

    # The two tables of a challenge often have one name for the truth and for its prediction.
    truth_is_joined = second is not None and second.find(truth) is not None
    not_scores = [*request.attributes, *request.groups]
    if not truth_is_joined:
        not_scores.append(truth)
    scores = _selected(table, request.score, "--score", apart=not_scores)
    if truth in scores and not truth_is_joined:
        raise UserError(f"{truth} can't be both --truth and --score. Give the model's column as --score.")

    wanted = list(request.attributes)
    if request.image_root is not None and not both.find(RIM):  # the name then stands for the images' own rims
        wanted = [name for name in wanted if column_key(name) != RIM]
    attributes = _selected(both, wanted, "--attributes", apart=[truth, *scores, *request.groups]) if wanted else []
    ids = _id_columns(both, request.groups, [truth, *scores], attributes)
    possible_ids = []
    if not request.groups:
        unused = [name for name in both.header if name not in (truth, *scores, *attributes, *ids)]
        possible_ids = [name for name in unused if _is_named_like_ids(name) and unused.count(name) == 1]
    return _Roles(truth, scores, attributes, ids, possible_ids, labels=select_columns(both, request.labels))


def _is_named_like_ids(column: str) -> bool:
    """Return whether a column's name is like `subject_id` or `Case`, and unlike `patient_age`."""
    telling_words = set(words(column)) - _WORDS_FOR_ID
    return len(telling_words) == 1 and telling_words <= _OWNERS_OF_IMAGES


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


def _image_columns(table: Table, path_column: str | None) -> list[str]:
    """Return the columns of a table of predictions that may name its images, the likeliest first."""
    if path_column is not None:
        return [table.find(path_column) or path_column]  # it may be a pattern of columns
    candidates = [*(table.find(name) for name in PATH_COLUMNS), column_of_file_names(table)]
    return list(dict.fromkeys(name for name in candidates if name is not None))


# The second table


def _join(table: Table, second: Table, roles: _Roles, path_column: str | None) -> tuple[str, Joined]:
    """Return the column of `table` that best names the rows of `second`, and the columns that are joined by it."""
    names = [name for name in roles.about_images if second.find(name)]
    if not names:
        raise UserError(
            f"{second.path} has neither the truth, nor an attribute, nor ids of groups. Its columns are "
            f"{short_list(second.header)}. Name one of them, or leave out --metadata."
        )
    joins = {}
    errors = []
    for key, second_key in _possible_keys(table, second, roles, path_column).items():
        keys_of_rows = image_names(table, key)
        try:
            joins[key] = Metadata(second, second_key).join(keys_of_rows, names, key=second_key)
        except UserError as error:
            errors.append(error)
    if not joins:
        raise UserError(f"{errors[0]} To match the tables by another column, name it with --path-column.")

    best_key = min(joins, key=lambda key: len(joins[key].unmatched))
    best = joins[best_key]
    for key, joined in joins.items():
        if len(joined.unmatched) == len(best.unmatched) and joined.cells != best.cells:
            raise UserError(
                f"{second.path} can be joined by {best_key} or by {key}, and the results differ. Say which with "
                "--path-column."
            )
    return best_key, best


def _possible_keys(table: Table, second: Table, roles: _Roles, path_column: str | None) -> dict[str, str | None]:
    """Return the columns of `table` that may name the rows of `second`, each with its counterpart there.

    The counterpart is None where any column of images may serve.
    """
    second_key = second.find(path_column) if path_column else None
    if path_column and (table.find(path_column) or second_key is None):
        return dict.fromkeys(_image_columns(table, path_column), second_key)

    keys: dict[str, str | None] = dict.fromkeys(_image_columns(table, None), second_key)
    if path_column is None:
        # Any other column that both tables have may serve, if it tells the rows of the second one apart.
        usual_columns = [table.find(name) for name in PATH_COLUMNS]
        shared_columns = [name for name in table.header if name and second.find(name)]
        for name in shared_columns:
            if name not in (*usual_columns, *roles.scores) and len(set(second.column(name))) == len(second.rows):
                keys[name] = second.find(name)
    if not keys:
        raise UserError(
            f"{table.path} has no column that names the images, so {second.path} can't be joined to it. Give the "
            "ids one name in both tables, or name their column with --path-column."
        )
    return keys


def _lack_of_rows(second: Table, joined: Joined) -> str:
    """Return the start of a sentence on the predictions that the second table has no row for."""
    examples = short_list(joined.unmatched, 3)
    return f"{second.path} has no row for {len(joined.unmatched)} of the predictions ({examples})"


def _describe_join(table: Table, second: Table, key: str, joined: Joined, roles: _Roles, notes: Notes) -> None:
    """Note what the second table gave, and warn of the rows that it lacks and of the columns that it overrules."""
    notes.reading.append(
        f"{second.path.name} gives {short_list(joined.cells)}. Its column {joined.key} is matched with the "
        f"predictions' column {key}."
    )
    if joined.unmatched:
        notes.warnings.append(f"{_lack_of_rows(second, joined)}, so its columns are missing there.")
    for name, cells in joined.cells.items():
        if table.find(name) and name not in (key, *roles.scores):
            pairs = zip(table.column(name), cells, strict=True)
            differing = [cell for cell, joined_cell in pairs if label_key(cell) != label_key(joined_cell)]
            if differing:
                notes.warnings.append(
                    f"Both tables have {name}, and they differ in {len(differing)} rows. That of {second.path.name} "
                    "is used."
                )
