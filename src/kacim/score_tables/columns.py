"""The columns that an audit uses: from the table of scores, and from a second table that is joined to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.config.settings import RIM, is_rim
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.notes import Notes
from kacim.score_tables.groups import is_named_like_ids
from kacim.score_tables.request import AuditRequest
from kacim.tables.joins import Joined, NoRowFits, join
from kacim.tables.kinds import Kind, kind_of
from kacim.tables.reading import Table, read_table
from kacim.tables.roles import PATH_COLUMNS, group_columns, image_columns, image_names, listed_names, select_columns
from kacim.tables.spelling import label_key


@dataclass(frozen=True)
class Columns:
    """The tables, and the names of their columns in each role."""

    table: Table  # it has the scores, and names the images
    about: Table  # the same rows, with every other column, from the second table wherever that has it
    truth: str
    scores: list[str]
    attributes: list[str]
    kinds: dict[str, Kind | None]  # of the attributes, as --labels and --numbers say
    ids: list[str]
    image: str | None  # the column or the pattern that names the images, if there is one

    def __getitem__(self, rows: np.ndarray) -> "Columns":
        """Return the rows of a mask."""
        return replace(self, table=self.table[rows], about=self.about[rows])


def read_columns(source: Path | pd.DataFrame, request: AuditRequest, notes: Notes) -> Columns:
    """Return the columns that `request` names."""
    expected = listed_names([request.truth, *request.score, *request.attributes, *request.groups])
    table = _open(source, expected, "The DataFrame")
    second = None if request.metadata is None else _open(request.metadata, [*expected, *PATH_COLUMNS], "The metadata")
    header = table.header + [name for name in (second.header if second else []) if not table.find(name)]
    both = Table(table.path, pd.DataFrame(columns=header))  # to look names up in
    truth = both.find(request.truth)
    if truth is None:
        advice = suggestion(request.truth, header)
        raise UserError(f"{table.path} has no column {request.truth!r}. {advice} Or give its table as --metadata.")

    # The two tables of a challenge often have one name for the truth and for its prediction.
    own_truth = [] if second and second.find(truth) else [truth]
    scores = _selected(table, request.score, "--score", apart=[*own_truth, *request.attributes, *request.groups])
    if set(own_truth) & set(scores):
        raise UserError(f"{truth} can't be both --truth and --score. Give the model's column as --score.")
    # Unless a column is called so, the rim stands for the images' own.
    wanted = [name for name in request.attributes if not (request.image_root and is_rim(name)) or both.find(RIM)]
    attributes = _selected(both, wanted, "--attributes", apart=[truth, *scores, *request.groups]) if wanted else []

    ids = select_columns(both, group_columns(both, request.groups, taken=[truth, *scores, *attributes]))
    if {truth, *scores}.intersection(ids):
        raise UserError("The truth and the scores can't be --groups too. Give the ids of patients, or --groups none.")

    image = request.path_column or next(iter(image_columns(table)), None)
    labels = select_columns(both, request.labels)
    numbers = select_columns(both, request.numbers)
    kinds = {name: kind_of(name, labels, numbers) for name in attributes}
    columns = Columns(table, table.with_clear_numbers, truth, scores, attributes, kinds, ids, image)
    return columns if second is None else _with_second_table(columns, second, request, notes)


def _open(source: Path | pd.DataFrame, expected: Collection[str], frame_name: str) -> Table:
    return Table.from_frame(source, frame_name) if isinstance(source, pd.DataFrame) else read_table(source, expected)


def _selected(table: Table, wanted: Sequence[str], flag: str, apart: Sequence[str]) -> list[str]:
    """Return the columns that `wanted` stands for. A pattern such as `*` passes over the columns in `apart`."""
    passed_over = [table.spelling_of(name) for name in table.present([*apart, *listed_names(apart)])]
    selected = select_columns(table, wanted, passed_over)
    if not selected:
        raise UserError(f"{flag} has no column, once those with another role are left out. Name its columns.")
    return selected


def _with_second_table(columns: Columns, second: Table, request: AuditRequest, notes: Notes) -> Columns:
    """Return the columns with those of the second table, and warn of the rows that it lacks or overrules."""
    table = columns.table
    possible_ids = [] if request.groups else filter(is_named_like_ids, second.header)
    names = second.present(dict.fromkeys([columns.truth, *columns.attributes, *columns.ids, *possible_ids]))
    if not names:
        raise UserError(
            f"{second.path} has neither the truth, nor an attribute, nor ids of groups. Its columns are "
            f"{short_list(second.header)}. Name one of them, or leave out --metadata."
        )
    key, joined = _best_join(columns, second, names, request.path_column)
    if joined.unmatched and columns.truth in names and not request.skip_bad:
        raise UserError(f"{joined.lack}. Add their rows, or leave them out with --skip-bad.")

    notes.facts.append(
        f"{second.path.name} gives {short_list(names)}. Its column {joined.key} is matched with the predictions' "
        f"column {key}."
    )
    if joined.unmatched:
        notes.warnings.append(f"{joined.lack}, so its columns are missing there.")
    for name in table.present(names):
        cells = zip(columns.about.column(name), joined.table.column(name), strict=True)
        differing = sum(label_key(cell) != label_key(joined_cell) for cell, joined_cell in cells)
        if differing and name not in (key, *columns.scores):
            notes.warnings.append(
                f"Both tables have {name}, and they differ in {differing} rows. That of {second.path.name} is used."
            )

    own_frame = columns.about.frame.drop(columns=map(table.spelling_of, table.present(names)))
    about = pd.concat([own_frame, joined.table.frame.set_axis(table.frame.index)], axis=1)
    return replace(columns, about=Table(table.path, about), image=key)


def _best_join(columns: Columns, second: Table, names: list[str], path_column: str | None) -> tuple[str, Joined]:
    """Return the column of the predictions that best names the rows of `second`, and the join by it."""
    table = columns.table
    # Each column that may serve, with its counterpart. Without one, any column of images in `second` is tried.
    counterparts = second.present([path_column] if path_column else [])
    keys = dict.fromkeys(image_columns(table), counterparts)
    if path_column is None:
        for name in second.present(filter(None, table.header)):
            if name not in columns.scores and second.values(name).is_unique:
                keys[name] = [name, *image_columns(second)] if name in keys else [name]
    elif table.find(path_column) or not counterparts:
        keys = {path_column: counterparts}

    joins = {}
    causes = [f"{table.path} has no column that names the images, so {second.path} can't be joined to it."]
    for key, second_keys in keys.items():
        try:
            joins[key] = join(image_names(table, key), second, names, second_keys)
        except NoRowFits as error:
            causes.insert(-1, str(error))
    if not joins:
        raise UserError(f"{causes[0]} Name the column that matches the two tables with --path-column.")

    best_key = min(joins, key=lambda key: len(joins[key].unmatched))
    best = joins[best_key]
    for key, joined in joins.items():
        cells_differ = any(joined.table.column(name) != best.table.column(name) for name in names)
        if len(joined.unmatched) == len(best.unmatched) and cells_differ:
            raise UserError(
                f"{second.path} can be joined by {best_key} or by {key}, and the results differ. Say which with "
                "--path-column."
            )
    return best_key, best
