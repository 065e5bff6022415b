"""The groups in a table of predictions: the rows that share a patient or a lesion, and so are not independent."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from kacim.audit.columns import AuditColumns, Cells, asks_for_no_groups
from kacim.audit.table import Notes
from kacim.tables.attributes import Attribute
from kacim.tables.groups import linked_groups
from kacim.tables.spelling import column_key, group_key, label_key

# A column called `group` with fewer values is more often an arm of a trial, or a pair of label and site, than an id.
_FEWEST_GROUPS = 20
_VAGUE_ID_COLUMNS = ("group", "groupid")  # by `column_key`


def read_groups(
    columns: AuditColumns, named_groups: Sequence[str], attributes: Mapping[str, Attribute], notes: Notes
) -> np.ndarray:
    """Return each row's group, (n,), and note how the groups were formed. `named_groups` is the flag --groups."""
    ids = columns.ids if named_groups else _without_false_ids(columns, attributes, notes)
    groups = np.array(linked_groups(list(ids.values()), len(columns.truth)))
    group_count = len(np.unique(groups))
    if ids:
        notes.reading.append(f"The rows form {group_count} groups: those that share a {' or a '.join(ids)} are one.")
    elif asks_for_no_groups(named_groups):
        notes.reading.append("Each row is taken as independent, as --groups none asks.")
    else:
        notes.reading.append("Each row is taken as independent. If rows repeat a patient, give --groups.")

    for name, cells in ids.items():
        empty_cells = {cell for cell in set(cells) if group_key(cell) is None}
        empty_count = len([cell for cell in cells if cell in empty_cells])
        if empty_count:
            notes.warnings.append(f"{empty_count} rows have no {name}, so it links them to no other row.")
    if not named_groups and group_count < min(_FEWEST_GROUPS, len(groups)):
        notes.warnings.append(
            f"There are only {group_count} groups. If {' or '.join(ids)} does not hold the ids of patients or "
            "lesions, name the column that does with --groups, or give --groups none."
        )
    for name, cells in columns.possible_ids.items():
        if _links_groups(cells, groups):
            notes.warnings.append(
                f"Rows that are taken as independent share a value of {name}. If that makes them one patient or one "
                "image, the p-values are too small: name it with --groups."
            )
    return groups


def _links_groups(cells: list[str], groups: np.ndarray) -> bool:
    """Return whether any id in a column occurs in more than one of the groups, (n,)."""
    groups_per_cell = Counter(cell for cell, _ in set(zip(cells, groups.tolist(), strict=True)))
    return any(count > 1 and group_key(cell) is not None for cell, count in groups_per_cell.items())


def _without_false_ids(columns: AuditColumns, attributes: Mapping[str, Attribute], notes: Notes) -> Cells:
    """Return the columns with a usual name for ids, without one called `group` that holds something else."""
    ids = {}
    for name, cells in columns.ids.items():
        objection = None
        if column_key(name) in _VAGUE_ID_COLUMNS:
            objection = _objection_to(cells, columns.truth, attributes)
        if objection is None:
            ids[name] = cells
        else:
            notes.reading.append(
                f"The column {name} {objection}, so it is not taken for patients. If it holds their ids, name it "
                "with --groups."
            )
    return ids


def _objection_to(cells: list[str], truth: list[str], attributes: Mapping[str, Attribute]) -> str | None:
    """Return why a column does not look like ids, as a part of a sentence, or None."""
    keys = [group_key(cell) for cell in cells]
    id_count = len(set(keys) - {None})
    if id_count < _FEWEST_GROUPS:
        return f"has only {id_count} values"

    labels = [label_key(cell) for cell in truth]
    for name, attribute in attributes.items():
        if attribute.names is not None:
            pairs = list(zip(labels, attribute.values.tolist(), strict=True))
            pairs_with_ids = set(zip(pairs, keys, strict=True))
            if len(pairs_with_ids) == len(set(pairs)):
                return f"follows from the truth and {name}"
    return None
