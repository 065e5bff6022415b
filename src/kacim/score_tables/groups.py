"""The groups in a table of scores: the rows that share a patient or a lesion, and so are not independent."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kacim.plumbing.notes import Notes
from kacim.tables.attributes import Attribute
from kacim.tables.groups import FEW_GROUPS, first_alike, id_keys, linked_rows
from kacim.tables.roles import doubt_on_ids, image_names
from kacim.tables.spelling import column_key, words

if TYPE_CHECKING:
    from kacim.score_tables.columns import Columns

# A column such as `study_id` may hold no patients. It links rows all the same, as that can only widen an interval.
_OWNERS_OF_IMAGES = {"patient", "subject", "participant", "person", "pid", "case", "study", "exam", "lesion", "slide"}
_WORDS_FOR_ID = {"id", "uid", "instance", "no", "nr", "number", "name"}


def is_named_like_ids(column: str) -> bool:
    """Return whether a column's name is like `subject_id` or `Case`, and unlike `patient_age`."""
    telling_words = set(words(column)) - _WORDS_FOR_ID
    return len(telling_words) == 1 and telling_words <= _OWNERS_OF_IMAGES


def read_groups(
    columns: "Columns", named_groups: Sequence[str], attributes: Mapping[str, Attribute], notes: Notes
) -> np.ndarray:
    """Return each row's group, (n,), and note how the groups were formed. `named_groups` is the flag --groups."""
    about = columns.about
    ids = {}
    for name in columns.ids:
        keys = id_keys(about.column(name))
        objection = doubt_on_ids(name, about.column(name))
        if column_key(name) in ("group", "groupid"):
            objection = objection or _objection_to(keys, about.column(columns.truth), attributes)
        if objection and not named_groups:
            notes.facts.append(_not_taken(name, objection))
            continue
        ids[name] = keys
        if None in keys:
            notes.warnings.append(f"{keys.count(None)} rows have no {name}, so it links them to no other row.")

    groups = linked_rows(ids.values(), len(about))
    possible_ids = {} if named_groups else _possible_ids(columns)
    for name, cells in possible_ids.items():
        keys = id_keys(cells)
        if (groups[first_alike(keys)] == groups).all():
            continue
        id_count = len(set(keys) - {None})
        if id_count < FEW_GROUPS and name != columns.image:
            notes.facts.append(_not_taken(name, f"has only {id_count} values"))
        else:
            ids[name] = keys
            groups = linked_rows(ids.values(), len(about))
    group_count = len(np.unique(groups))
    if ids:
        notes.facts.append(f"The rows form {group_count} groups: those that share a {' or a '.join(ids)} are one.")
    elif named_groups:
        notes.facts.append("Each row is taken as independent, as --groups none asks.")
    else:
        notes.facts.append("Each row is taken as independent. If rows repeat a patient, give --groups.")
    if not named_groups and group_count < min(FEW_GROUPS, len(groups)):
        notes.warnings.append(
            f"There are only {group_count} groups. If {' or '.join(ids)} does not hold the ids of patients, name the "
            "column that does with --groups, or give --groups none."
        )
    return groups


def _not_taken(name: str, objection: str) -> str:
    return (
        f"The column {name} {objection}, so it is not taken for patients. If it holds their ids, name it with --groups."
    )


def _possible_ids(columns: "Columns") -> dict[str, list[str]]:
    """Return the cells of the columns that have no role, and that may hold ids."""
    header = columns.about.header
    names = [name for name in header if is_named_like_ids(name) and header.count(name) == 1]
    cells = {name: columns.about.column(name) for name in names}
    if columns.image:  # the predictions of several folds or seeds may repeat an image
        cells[columns.image] = image_names(columns.table, columns.image)
    used = (columns.truth, *columns.scores, *columns.attributes, *columns.ids)
    return {name: cells[name] for name in cells if name not in used}


def _objection_to(keys: list[str | None], truth: list[str], attributes: Mapping[str, Attribute]) -> str | None:
    """Return why a column looks like the pairs of label and site that benchmarks call groups, or None."""
    id_count = len(set(keys) - {None})
    if id_count < FEW_GROUPS:
        return f"has only {id_count} values"
    for name, attribute in attributes.items():
        pairs = list(zip(id_keys(truth), attribute.values, strict=True))
        if attribute.names is not None and len(set(zip(pairs, keys, strict=True))) == len(set(pairs)):
            return f"follows from the truth and {name}"
    return None
