"""`kacim report --attributes`: finding the columns to audit for a study that ran without them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from kacim.audit.stored import as_in_predictions, save_attributes, stored_attributes
from kacim.data.catalog import linked_groups
from kacim.data.sources import ham10000
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import say
from kacim.results.folder import ResultsFolder
from kacim.tables.attributes import Attribute
from kacim.tables.metadata import GROUP_COLUMNS, Metadata
from kacim.tables.reading import TABLE_SUFFIXES, Table


def choose_attributes(results: ResultsFolder, names: Sequence[str], metadata: str | None) -> None:
    """Look for each in `metadata`, among those that the folder has, and in the tables beside the images."""
    if list(names) == ["none"]:
        return save_attributes(results, [], {})
    tested: dict[str, tuple[int, str | int]] = {}
    for p in (results.predictions(record.run) for record in results.records() if record.scored):
        tested.update(zip(p.paths, zip(p.truth.tolist(), p.groups, strict=True), strict=True))
    if not tested:
        raise UserError(f"{results.path} has no predictions to audit yet.")
    stored = stored_attributes(results)
    known = {as_in_predictions(path): path for path in stored["paths"]}
    paths = [known.get(path) or (path[1:] if as_in_predictions(path[1:]) == path else path) for path in tested]
    own = Table(
        results.path,
        ["path", *stored["columns"]],
        [list(row) for row in zip(stored["paths"], *stored["columns"].values(), strict=True)],
        [],
    )
    tables = [Metadata.read(Path(metadata), names)] if metadata else []
    if not names and not (names := list(filter(tables[0].table.find, ham10000.ATTRIBUTES))):
        raise UserError(f"Say which columns of {metadata} to audit, with --attributes.")
    tables += [Metadata(own), *_tables_beside(Path(results.study.data.root), names)]
    labels, groups = (list(each) for each in zip(*tested.values(), strict=True))
    columns: dict[str, list[str]] = {}
    for name in names:
        if (source := next((each for each in tables if each.table.find(name)), None)) is None:
            near = suggestion(name, dict.fromkeys(column for each in tables for column in each.table.header))
            raise UserError(f"No table at hand has a column {name!r}. Give one with --metadata. {near}")
        cells, unnamed = source.columns([name], paths)
        Attribute.checked(name, cells[name], np.array(labels))
        columns |= cells
        if unnamed:
            say(f"Images with no row for {name}: {len(unnamed)} ({short_list(unnamed, 3)}).", "yellow")
    ids = list(filter(tables[0].table.find, GROUP_COLUMNS)) if metadata else []
    joined = linked_groups([groups, *tables[0].columns(ids, paths)[0].values()], len(paths)) if ids else None
    if joined and len(set(joined)) < len(set(groups)):
        say("--metadata joins images that the study's splits kept apart, so its scores may be too high.", "yellow")
        return save_attributes(results, paths, columns, joined)
    return save_attributes(results, paths, columns)


def _tables_beside(root: Path, names: Sequence[str]) -> list[Metadata]:
    found = []
    for file in sorted(root.glob("*")):
        if file.suffix.lower() in TABLE_SUFFIXES - {".txt"} or ham10000.is_metadata(file.name):
            with suppress(UserError):  # it is about something else
                found.append(Metadata.read(file, names))
    return found
