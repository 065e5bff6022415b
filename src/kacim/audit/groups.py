"""The groups in a table of predictions: the rows that share a patient or a lesion, and so are not independent."""

import numpy as np

from kacim.audit.columns import AuditColumns, asks_for_no_groups
from kacim.audit.table import AuditRequest, Notes
from kacim.tables.groups import linked_groups
from kacim.tables.spelling import column_key, group_key, words

# A column called `group` with fewer values is more often an arm of a trial, or a pair of label and site, than an id.
_FEWEST_GROUPS = 20
_VAGUE_ID_COLUMNS = ("group", "groupid")  # by `column_key`
# A column with one of these words is never taken for the groups unasked, but it is pointed out if its values repeat.
_WORDS_OF_IDS = {"patient", "subject", "participant", "person", "pid", "case", "study", "exam", "lesion", "slide"}


def read_groups(columns: AuditColumns, request: AuditRequest, notes: Notes) -> np.ndarray:
    """Return each row's group, (n,), where rows that share any id are one group, and note how they were formed."""
    ids = dict(columns.ids)
    if not request.groups:
        for name, cells in columns.ids.items():
            id_count = len(_distinct_ids(cells))
            if column_key(name) in _VAGUE_ID_COLUMNS and id_count < _FEWEST_GROUPS:
                del ids[name]
                notes.reading.append(
                    f"The column {name} has only {id_count} values, so it is not taken for patients. If it holds "
                    "their ids, name it with --groups."
                )

    groups = np.array(linked_groups(list(ids.values()), len(columns.truth)))
    group_count = len(np.unique(groups))
    if ids:
        notes.reading.append(f"The rows form {group_count} groups: those that share a {' or a '.join(ids)} are one.")
    elif asks_for_no_groups(request.groups):
        notes.reading.append("Each row is taken as independent, as --groups none asks.")
    else:
        notes.reading.append("Each row is taken as independent. If rows repeat a patient, give --groups.")

    for name, cells in ids.items():
        empty_cells = {cell for cell in set(cells) if group_key(cell) is None}
        empty_count = len([cell for cell in cells if cell in empty_cells])
        if empty_count:
            notes.warnings.append(f"{empty_count} rows have no {name}, so it links them to no other row.")
    if not request.groups:
        if ids and group_count < min(_FEWEST_GROUPS, len(groups)):
            notes.warnings.append(
                f"There are only {group_count} groups. If {' or '.join(ids)} does not hold the ids of patients or "
                "lesions, name the column that does with --groups, or give --groups none."
            )
        _warn_of_unused_ids(columns, groups, notes)
    return groups


def _distinct_ids(cells: list[str]) -> set[str]:
    """Return the keys of the ids in a column."""
    keys = (group_key(cell) for cell in set(cells))
    return {key for key in keys if key is not None}


def _warn_of_unused_ids(columns: AuditColumns, groups: np.ndarray, notes: Notes) -> None:
    """Warn of each column that looks like ids and links rows of different groups, as a repeated image does."""
    used_columns = {columns.truth_column, *columns.scores, *columns.attributes, *columns.ids}
    for name in columns.table.header:
        looks_like_ids = name == columns.image_column or _WORDS_OF_IDS.intersection(words(name))
        names_something_else = set(words(name)) - _WORDS_OF_IDS - {"id", "uid", "no", "number", "name", "instance"}
        if name in used_columns or not looks_like_ids or columns.table.header.count(name) > 1:
            continue
        if names_something_else and name != columns.image_column:  # as `patient_age` does
            continue
        wider_groups = linked_groups([groups.tolist(), columns.table.column(name)], len(groups))
        if len(set(wider_groups)) < len(np.unique(groups)):
            notes.warnings.append(
                f"Rows that are taken as independent share a value of {name}. If that makes them one patient or one "
                "image, the p-values are too small: name it with --groups."
            )
