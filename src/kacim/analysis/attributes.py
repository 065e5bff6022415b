"""`kacim report --attributes`: finding the columns to audit for a study that ran without them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from kacim.analysis.audits import StoredAttributes
from kacim.analysis.source import possible_sources
from kacim.data.sources import ham10000
from kacim.data.sources.folder import is_table_of_a_folder
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import say
from kacim.results.folder import ResultsFolder
from kacim.tables import NO_COLUMN
from kacim.tables.attributes import Attribute
from kacim.tables.groups import id_keys, linked_rows
from kacim.tables.joins import Joined, join
from kacim.tables.kinds import Kind, kind_of
from kacim.tables.reading import Table, read_table
from kacim.tables.roles import PATH_COLUMNS, doubt_on_ids, group_columns, listed_names
from kacim.tables.spelling import column_key


def choose_attributes(
    results: ResultsFolder,
    names: Sequence[str],
    metadata: str | None,
    labels: Sequence[str] = (),
    numbers: Sequence[str] = (),
) -> None:
    """Store the columns `names` in a results folder, in place of those it had, so that its report audits them.

    Each is looked for in the file `metadata`, then among those that the folder has, then in the study's own tables,
    and last in the others beside the images. `labels` and `numbers` are the flags of those names. With them alone,
    the folder keeps its columns. A column that they do not name is read as the folder has read it so far.
    """
    if list(names) == [NO_COLUMN]:
        StoredAttributes().save(results)
        return
    stored = StoredAttributes.read(results)
    images = _tested_images(results)
    paths = list(images.index)
    expected = [*names, *PATH_COLUMNS]
    second_tables = [read_table(Path(metadata), expected)] if metadata else []
    keeps_its_columns = not names and not second_tables
    names = names or (second_tables[0].present(ham10000.ATTRIBUTES) if second_tables else list(stored.columns))
    if not names:
        raise UserError(f"Say which columns of {metadata or 'a table'} to audit, with --attributes.")
    kinds = _kinds_of(names, listed_names(labels), listed_names(numbers), stored)

    stored_table = Table(results.path, pd.DataFrame({"path": stored.paths, **stored.columns}, dtype=object))
    source = possible_sources(results)[0]
    own_files = [Path(source[key]).expanduser() for key in ("metadata", "data") if source.get(key)]
    tables = [*second_tables, stored_table, *_tables_about(paths, own_files, expected)]
    other_tables = _tables_about(paths, sorted(Path(results.study.data.root).glob("*")), expected)
    columns = {}
    attributes = {}
    for name in names:
        joined = _joined_column(name, paths, tables, other_tables)
        columns[name] = joined.table.column(name)
        attributes[name] = Attribute.checked(name, columns[name], images["truth"].to_numpy(), kinds[name])
        if joined.unmatched:
            say(f"{joined.lack}, so {name} is missing there.", "yellow")

    if not keeps_its_columns:
        stored = StoredAttributes(
            paths, columns, _wider_groups(images, second_tables[0], names) if second_tables else None
        )
    stored.read_as(attributes).save(results)


def _tested_images(results: ResultsFolder) -> pd.DataFrame:
    """Return the `truth` and the `group` of each image that any run has tested, by its path."""
    all_predictions = [results.predictions(run) for run in results.scored_runs()]
    if not all_predictions:
        raise UserError(f"{results.path} has no predictions to audit yet.")
    frames = [pd.DataFrame({"truth": tested.truth, "group": tested.groups}, tested.ids) for tested in all_predictions]
    images = pd.concat(frames)
    return images[~images.index.duplicated()]


def _kinds_of(
    names: Sequence[str], labels: Sequence[str], numbers: Sequence[str], stored: StoredAttributes
) -> dict[str, Kind | None]:
    """Return what the flags say that each column holds, or else the folder. `--labels none` forgets the folder's."""
    for name in {*labels, *numbers} - {NO_COLUMN}:
        if column_key(name) not in map(column_key, names):
            flag = kind_of(name, labels, numbers)
            raise UserError(f"--{flag} {name!r} is not one of the attributes. {suggestion(name, names)}")
    earlier = {column_key(name): attribute.kind for name, attribute in stored.attributes.items()}
    if NO_COLUMN in labels:
        earlier = {}
    return {name: kind_of(name, labels, numbers) or earlier.get(column_key(name)) for name in names}


def _tables_about(paths: Sequence[str], files: Sequence[Path], expected: Sequence[str]) -> list[Table]:
    """Return the tables among `files` that name any of the images."""
    tables = []
    for file in files:
        if is_table_of_a_folder(file) or ham10000.is_metadata(file.name):
            with suppress(UserError):  # it is about something else
                table = read_table(file, expected)
                join(paths, table, [])
                tables.append(table)
    return tables


def _joined_column(name: str, paths: Sequence[str], tables: list[Table], other_tables: list[Table]) -> Joined:
    """Return the column `name` from the first of `tables` that has it, or else from `other_tables`, if those agree."""
    candidates = [table for table in tables if table.find(name)][:1]
    candidates = candidates or [table for table in other_tables if table.find(name)]
    if not candidates:
        all_columns = dict.fromkeys(column for table in tables + other_tables for column in table.header)
        advice = suggestion(name, all_columns)
        raise UserError(f"No table at hand has a column {name!r}. Give one with --metadata. {advice}")
    first, *others = [join(paths, table, [name]) for table in candidates]
    if any(other.table.column(name) != first.table.column(name) for other in others):
        files = short_list(table.path for table in candidates)
        raise UserError(f"{files} each have a column {name!r}, and they differ. Give the right one as --metadata.")
    return first


def _wider_groups(images: pd.DataFrame, second_table: Table, attributes: Sequence[str]) -> list[int] | None:
    """Return new groups if the ids in a second table link images that the study took as unrelated, or else None."""
    found = group_columns(second_table, named=(), taken=attributes)
    id_columns = [name for name in found if not doubt_on_ids(name, second_table.column(name))]
    ids = join(list(images.index), second_table, id_columns).table
    groups = linked_rows([images["group"], *(id_keys(ids.column(name)) for name in id_columns)], len(images))
    if len(set(groups)) >= images["group"].nunique():
        return None
    say("--metadata joins images that the study's splits kept apart, so its scores may be too high.", "yellow")
    return list(groups.tolist())
