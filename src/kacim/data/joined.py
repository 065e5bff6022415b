"""A source's listing with the columns and groups of --metadata."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kacim.config.settings import DataSettings
from kacim.data import ham10000
from kacim.data.listing import Listing
from kacim.errors import UserError, listing, suggestion
from kacim.tables.metadata import GROUP_COLUMNS, Metadata
from kacim.tables.spelling import column_key, group_key


def with_metadata(
    read: Callable[[DataSettings, Sequence[str]], Listing],
    settings: DataSettings,
    columns: Sequence[str],
    needed: bool = True,
) -> Listing:
    """`read` lists the source with the columns that the metadata lacks. Unless `needed`, that may name no image."""
    if not settings.metadata:
        return read(settings, columns)
    metadata = Metadata.read(Path(settings.metadata), columns, settings.path_column)
    table = metadata.table
    groups = list(filter(table.find, [settings.group_column] if settings.group_column else GROUP_COLUMNS))
    own = list(filter(table.find, columns))
    others = [name for name in columns if name not in own]
    try:
        source = read(replace(settings, group_column=None) if groups else settings, others)
    except UserError as error:
        if unknown := [name for name in others if name in str(error)]:
            raise UserError(
                f"{error} Nor has {table.path} {unknown[0]!r}. {suggestion(unknown[0], table.header)}"
            ) from None
        raise
    if source.is_ham10000 and not settings.attributes:
        own += filter(table.find, ham10000.ATTRIBUTES)
    try:
        cells, unnamed = metadata.columns(list(dict.fromkeys(own + groups)), [entry.name for entry in source.entries])
    except UserError:
        if needed and source.entries:
            raise
        return read(settings, columns)
    for row, entry in enumerate(source.entries):
        known = set() if settings.group_column and groups else set(entry.groups)
        keys = {(column_key(name), group_key(cell)) for name, cell in known}
        more = [(name, cells[name][row]) for name in groups if group_key(cells[name][row]) is not None]
        source.entries[row] = replace(
            entry,
            groups=(
                *filter(known.__contains__, entry.groups),
                *(each for each in more if (column_key(each[0]), group_key(each[1])) not in keys),
            ),
            cells=tuple((dict(entry.cells) | {name: cells[name][row] for name in own}).items()),
        )
    source.how += f"; from {table.path.name}, {listing(map(repr, dict.fromkeys(own + groups))) or 'nothing'}"
    if unnamed:
        source.notes.append(f"Images that --metadata has no row for: {len(unnamed)} ({listing(unnamed, 3)}).")
    return source
