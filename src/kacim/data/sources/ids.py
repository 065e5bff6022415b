"""The ids of patients and lesions in a source: in a table's columns, in the folders below the classes, or in paths."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from kacim.config.settings import SourceSettings
from kacim.data.manifest import FOLDER_IDS, PATIENT_FOLDER_IDS, PATTERN_IDS, Entry, Manifest
from kacim.plumbing.errors import UserError
from kacim.tables.groups import linked_rows
from kacim.tables.reading import Table
from kacim.tables.roles import doubt_on_ids, group_columns
from kacim.tables.spelling import column_key, group_key

_PATIENT_FOLDER = re.compile(r"(?:^|/)(patient[_ -]?\d+)/", re.IGNORECASE)  # as in CheXpert's paths


class NoPathFits(UserError):
    """--group-pattern finds an id in none of a source's paths."""


def id_columns_of(table: Table, settings: SourceSettings) -> tuple[list[str], dict[str, str]]:
    """Return the table's columns of ids, and a refusal for each of them that may hold something else."""
    taken = [settings.label_column or "", *settings.attributes, *settings.columns().values()]
    columns = group_columns(table, settings.named_groups, taken)
    if settings.named_groups:
        return columns, {}
    path_key = column_key(settings.path_column or "")  # a column that names the images holds no label
    doubts = {name: doubt_on_ids(name, table.column(name)) for name in columns if column_key(name) != path_key}
    clear_columns = [name for name in columns if not doubts.get(name)]
    refusals = {
        name: f"The column {table.find(name)!r} of {table.path} {doubts[name]}, so it may hold patients, or else a "
        f"label or a trial's arm. If it holds patients, give --group-column {','.join(columns)}. If not, give "
        f"--group-column {','.join(clear_columns) or 'none'}."
        for name in filter(doubts.get, columns)
    }
    return columns, refusals


def settle_ids(manifest: Manifest, settings: SourceSettings, trusted: Collection[str], to_predict: bool) -> None:
    """Refuse columns and folders that may not be patients, unless they are `trusted`, and add --group-pattern's ids.

    For images to predict, such columns and folders are only not used.
    """
    doubts = {origin: refusal for origin, refusal in manifest.doubts_on_ids.items() if origin not in trusted}
    unused = set(doubts)
    has_other_ids = manifest.id_origins() != [FOLDER_IDS]
    if settings.group_column or settings.group_pattern or (has_other_ids and FOLDER_IDS in doubts):
        unused.add(FOLDER_IDS)
        doubts.pop(FOLDER_IDS, None)
    if doubts and not to_predict:
        raise UserError(next(iter(doubts.values())))
    for entry in manifest.entries:
        entry.groups = tuple(pair for pair in entry.groups if pair[0] not in unused)
    if FOLDER_IDS in manifest.id_origins():
        manifest.how += f"; groups from {FOLDER_IDS}"
    if settings.group_pattern and manifest.entries:
        _add_ids_of_pattern(manifest, settings.group_pattern)
    elif not settings.group_column and not manifest.id_origins():
        _add_ids_of_patient_folders(manifest)


def _add_ids_of_patient_folders(manifest: Manifest) -> None:
    """Give each image whose path has a folder such as patient00042 that folder as its id."""
    for entry in manifest.entries:
        if match := _PATIENT_FOLDER.search(entry.name):
            entry.groups += ((PATIENT_FOLDER_IDS, match[1]),)
    if manifest.id_origins():
        manifest.how += f"; groups from {PATIENT_FOLDER_IDS}"


def _add_ids_of_pattern(manifest: Manifest, pattern: str) -> None:
    for entry in manifest.entries:
        match = re.search(pattern, entry.name)
        if match and (name := "/".join(filter(None, match.groups() or [match[0]]))):
            entry.groups += ((PATTERN_IDS, name),)
    if PATTERN_IDS not in manifest.id_origins():
        raise NoPathFits(f"--group-pattern {pattern} fits none of the paths, such as {manifest.entries[0].name!r}.")
    manifest.how += f"; groups from {PATTERN_IDS} {pattern}"


def groups_of(entries: Sequence[Entry], scope_of: Callable[[Entry], Hashable] | None = None) -> np.ndarray:
    """Return the first row of each hashed image's group, (n,). Images that share their bytes, or any id, are one.

    With `scope_of`, an id counts only among the images that it gives the same value.
    """
    # An image may have several ids, so each id gets a row of its own below the images', with its image's digest.
    digests = [entry.digest for entry in entries]
    ids: list[Hashable] = [None] * len(entries)
    for entry in entries:
        scope = scope_of(entry) if scope_of else None
        for origin, cell in entry.groups:
            digests.append(entry.digest)
            ids.append((scope, origin, group_key(cell)))
    return linked_rows([digests, ids], len(ids))[: len(entries)]
