"""`kacim report --attributes`: finding the columns to audit for a study that ran without them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kacim.audit.stored import as_in_predictions, save_attributes, stored_attributes
from kacim.data.sources import ham10000
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import say
from kacim.results.folder import ResultsFolder
from kacim.tables.attributes import Attribute
from kacim.tables.frames import listed_names
from kacim.tables.groups import linked_groups
from kacim.tables.metadata import GROUP_COLUMNS, Metadata
from kacim.tables.reading import TABLE_SUFFIXES, Table
from kacim.tables.spelling import column_key


@dataclass(frozen=True)
class TestedImages:
    """The n images that any run of a study has tested."""

    paths: list[str]  # as the study's source names them
    labels: np.ndarray  # (n,) class indices
    groups: list[str | int]


def choose_attributes(
    results: ResultsFolder, names: Sequence[str], metadata: str | None, labels: Sequence[str] = ()
) -> None:
    """Store the columns `names` in a results folder, in place of those it had, so that its report audits them.

    Each is looked for in the file `metadata`, then among those that the folder has, and then in the tables beside
    the images. The numbers in the columns `labels` are the names of classes. With `labels` alone, the folder keeps
    its columns.
    """
    if list(names) == ["none"]:
        save_attributes(results, [], {})
        return

    stored = stored_attributes(results)
    images = tested_images(results, stored["paths"])
    second_table = Metadata.read(Path(metadata), names) if metadata else None
    keeps_its_columns = not names and second_table is None
    if not names:
        names = _default_names(second_table, stored)
    label_names = _label_names(names, labels, stored)

    tables = [Metadata(_stored_table(results, stored)), *_tables_beside(Path(results.study.data.root), names)]
    if second_table is not None:
        tables.insert(0, second_table)
    columns = {}
    for name in names:
        joined = _first_with_column(tables, name).join(images.paths, [name])
        Attribute.checked(name, joined.cells[name], images.labels, as_labels=name in label_names)
        columns[name] = joined.cells[name]
        if joined.unmatched:
            examples = short_list(joined.unmatched, 3)
            say(f"Images with no row for {name}: {len(joined.unmatched)} ({examples}).", "yellow")

    if keeps_its_columns:
        save_attributes(results, stored["paths"], stored["columns"], stored["groups"], label_names)
    else:
        save_attributes(results, images.paths, columns, _wider_groups(images, second_table), label_names)


def tested_images(results: ResultsFolder, stored_paths: Sequence[str]) -> TestedImages:
    """Return the images in the predictions of all the runs. `stored_paths` are those of the stored attributes."""
    label_of: dict[str, int] = {}
    group_of: dict[str, str | int] = {}
    for record in results.records():
        if record.scored:
            predictions = results.predictions(record.run)
            label_of.update(zip(predictions.paths, predictions.truth.tolist(), strict=True))
            group_of.update(zip(predictions.paths, predictions.groups, strict=True))
    if not label_of:
        raise UserError(f"{results.path} has no predictions to audit yet.")

    source_path_of = {as_in_predictions(path): path for path in stored_paths}
    paths = [source_path_of.get(path) or _without_apostrophe(path) for path in label_of]
    return TestedImages(paths, np.array(list(label_of.values())), list(group_of.values()))


def _without_apostrophe(path: str) -> str:
    """Return a path of predictions.csv without the apostrophe, if any, that keeps a spreadsheet from running it."""
    if as_in_predictions(path[1:]) == path:
        return path[1:]
    return path


def _default_names(second_table: Metadata | None, stored: dict[str, Any]) -> list[str]:
    """Return the columns to audit where none is named: HAM10000's in a second table, or else the stored ones."""
    if second_table is None:
        if not stored["columns"]:
            raise UserError("This study has no attributes yet. Say which columns to audit, with --attributes.")
        return list(stored["columns"])
    names = second_table.present(ham10000.ATTRIBUTES)
    if not names:
        raise UserError(f"Say which columns of {second_table.table.path} to audit, with --attributes.")
    return names


def _label_names(names: Sequence[str], labels: Sequence[str], stored: dict[str, Any]) -> list[str]:
    """Return those of `names` whose numbers are the names of classes. Without `labels`, a column stays as it was."""
    if list(labels) == ["none"]:
        return []
    name_keys = {column_key(name) for name in names}
    for label in listed_names(labels):
        if column_key(label) not in name_keys:
            raise UserError(f"--labels {label!r} is not one of the attributes. {suggestion(label, names)}")
    label_keys = {column_key(label) for label in listed_names(labels) or stored["labels"]}
    return [name for name in names if column_key(name) in label_keys]


def _stored_table(results: ResultsFolder, stored: dict[str, Any]) -> Table:
    """Return the attributes that a results folder already has, as a table."""
    header = ["path", *stored["columns"]]
    rows = [list(row) for row in zip(stored["paths"], *stored["columns"].values(), strict=True)]
    return Table(results.path, header, rows, row_numbers=list(range(1, len(rows) + 1)))


def _tables_beside(root: Path, names: Sequence[str]) -> list[Metadata]:
    """Return the tables about images in the top folder of a study's source."""
    tables = []
    for file in sorted(root.glob("*")):
        if file.suffix.lower() in TABLE_SUFFIXES - {".txt"} or ham10000.is_metadata(file.name):
            with suppress(UserError):  # it is about something else
                tables.append(Metadata.read(file, names))
    return tables


def _first_with_column(tables: list[Metadata], name: str) -> Metadata:
    """Return the first of `tables` that has the column `name`."""
    for metadata in tables:
        if metadata.table.find(name):
            return metadata
    all_columns = dict.fromkeys(column for metadata in tables for column in metadata.table.header)
    raise UserError(
        f"No table at hand has a column {name!r}. Give one with --metadata. {suggestion(name, all_columns)}"
    )


def _wider_groups(images: TestedImages, second_table: Metadata | None) -> list[int] | None:
    """Return new groups if the ids in a second table link images that the study took as unrelated, or else None."""
    if second_table is None:
        return None
    id_columns = second_table.present(GROUP_COLUMNS)
    if not id_columns:
        return None
    ids = second_table.join(images.paths, [], id_columns).groups
    groups = linked_groups([images.groups, *ids.values()], len(images.paths))
    if len(set(groups)) >= len(set(images.groups)):
        return None
    say("--metadata joins images that the study's splits kept apart, so its scores may be too high.", "yellow")
    return groups
