"""`read_manifest`: the one way from what a user names to a `Manifest`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kacim.config.fields import FRAME_NAME, FrameSource
from kacim.config.named_sources import find_ham10000
from kacim.config.settings import SourceSettings
from kacim.data.manifest import SPLIT_COLUMN, Entry, Manifest
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_folder_or_archive
from kacim.data.sources.columns import expected_columns
from kacim.data.sources.demo import demo_table
from kacim.data.sources.files import Finder
from kacim.data.sources.folder import list_folder
from kacim.data.sources.ids import id_columns_of, settle_ids
from kacim.data.sources.scans import add_headers
from kacim.data.sources.table import list_table
from kacim.plumbing.errors import UserError, short_list
from kacim.tables import NO_COLUMN
from kacim.tables.joins import join
from kacim.tables.reading import TABLE_SUFFIXES, Table, read_table
from kacim.tables.roles import PATH_COLUMNS, columns_behind, image_columns
from kacim.tables.spelling import column_key, group_key

Source = str | FrameSource | Table


def read_manifest(
    source: Source,
    settings: SourceSettings,
    columns: Sequence[str] = (),
    to_predict: bool = False,
    trusted_ids: Sequence[str] = (),
) -> Manifest:
    """Return the images of the demo, of HAM10000, or of a folder, an archive, a table or a DataFrame.

    Args:
        source: What the user named.
        settings: How it is read. The columns and the groups of `metadata` are joined to it.
        columns: The further columns that the entries carry, where the source or the metadata has them.
        to_predict: List every image as the user names it, also one with no label and one that comes twice. The source
            may then be a single image, and the further columns are a table's ids.
        trusted_ids: The origins of ids that are known to be patients, however few they are in this source.
    """
    if settings.metadata:
        manifest = _with_metadata(source, settings, columns, to_predict)
    else:
        manifest = _list_source(source, settings, columns, to_predict)
    add_headers(manifest, settings, columns)
    settle_ids(manifest, settings, trusted_ids, to_predict)
    return manifest


def _with_metadata(source: Source, settings: SourceSettings, columns: Sequence[str], to_predict: bool) -> Manifest:
    if isinstance(settings.metadata, FrameSource):
        metadata = settings.metadata.table
    else:
        metadata = read_table(Path(str(settings.metadata)), [*columns, *PATH_COLUMNS])
    id_columns, doubts = id_columns_of(metadata, settings)
    id_columns = metadata.present(id_columns)
    source_settings = settings
    if id_columns and settings.group_column:  # a column that the flag names is the only one that groups images
        source_settings = replace(settings, group_column=NO_COLUMN)
    manifest = _list_source(source, source_settings, [name for name in columns if not metadata.find(name)], to_predict)
    manifest.doubts_on_ids |= doubts
    if manifest.entries:  # otherwise its problems say why it has none
        wanted = dict.fromkeys([*columns, *manifest.default_attributes, SPLIT_COLUMN])
        _join(manifest, metadata, metadata.present(wanted), id_columns, settings)
    return manifest


def is_table(source: str) -> bool:
    """Return whether a source is called as a table's file is."""
    return Path(source).suffix.lower() in TABLE_SUFFIXES or ham10000.is_metadata(Path(source).name)


def _list_source(source: Source, settings: SourceSettings, columns: Sequence[str], to_predict: bool) -> Manifest:
    if isinstance(source, str):
        if source == "demo" and not to_predict:
            return _list_demo(settings, columns)
        path = Path(source).expanduser() if to_predict else _path_of(source)
        if is_folder_or_archive(path):
            finder = Finder(path, Path(settings.cache_dir))
            if to_predict:
                return _folder_to_predict(source, finder, settings)
            return list_folder(finder, settings, columns)
        if is_table(source):
            table = read_table(path, expected_columns(settings))
        elif to_predict:
            return Manifest(path, entries=[Entry(source, path)], why_unlabelled=f"{source} is no table and no folder.")
        else:
            raise UserError(
                f"{source} is not a folder, an archive (zip, tar) or a table (CSV, TSV, xlsx, JSON Lines, Parquet)."
            )
    else:
        table = source.table if isinstance(source, FrameSource) else source
    if settings.folder_labels and not to_predict:
        raise UserError(f"--folder-labels is for a folder or an archive, and {source} is a table. Leave it out.")
    return list_table(table, settings, columns, to_predict=to_predict)


def _list_demo(settings: SourceSettings, columns: Sequence[str]) -> Manifest:
    table = read_table(demo_table(Path(settings.cache_dir)))
    group_column = NO_COLUMN if settings.group_column == NO_COLUMN else None
    manifest = list_table(table, SourceSettings(group_column=group_column, cache_dir=settings.cache_dir), columns)
    for flag in settings.column_flags() + settings.changed("image_root", "folder_labels"):
        manifest.notes.warnings.append(f"{flag} has no effect on the demo. Name your own images with --data.")
    return manifest


def _path_of(source: str) -> Path:
    """Return where a source lies. The name ham10000 stands for that set, unless a file or folder is called so."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if source == FRAME_NAME:  # as a data module's hyperparameters and a results folder record one
        raise UserError("The images were given as a DataFrame, which is not stored. Pass it again.")
    if source.lower() != "ham10000":
        raise UserError(f"{source} does not exist. Give demo, ham10000, or a folder, archive or table.")
    ham10000_path = find_ham10000()
    if ham10000_path is None:
        raise UserError("HAM10000 is not in data/. Run `kacim fetch ham10000`, or give --data its folder.")
    return ham10000_path


def _folder_to_predict(source: str, finder: Finder, settings: SourceSettings) -> Manifest:
    """Return every image of a folder or an archive, with the label that a study would give it, if any."""
    try:
        manifest = list_folder(finder, settings)
    except UserError as error:
        manifest = Manifest(finder.root, why_unlabelled=str(error))
    entries = {file: Entry(name, file) for name, file in finder.images.items()}
    entries |= {entry.file: Entry(entry.name, entry.file, entry.label, entry.groups) for entry in manifest.entries}
    named = [replace(entry, name=(Path(source) / entry.name).as_posix()) for entry in entries.values()]
    manifest = Manifest(
        manifest.root, manifest.how, named, tables=manifest.tables, why_unlabelled=manifest.why_unlabelled
    )
    if not named:
        manifest.notes.warnings.append(f"{source} holds no images.")
    return manifest


def _join(
    manifest: Manifest, metadata: Table, columns: list[str], id_columns: list[str], settings: SourceSettings
) -> None:
    """Give the entries their cells of the metadata's `columns`, and add its ids to their groups."""
    keys = image_columns(metadata)
    if settings.path_column and all(map(metadata.find, columns_behind(metadata, settings.path_column))):
        keys.insert(0, settings.path_column)
    joined = join([entry.name for entry in manifest.entries], metadata, [*columns, *id_columns], keys)
    cells = {name: joined.table.column(name) for name in joined.table.header}
    for row, entry in enumerate(manifest.entries):
        entry.cells = entry.cells | {name: cells[name][row] for name in columns}
        if settings.group_column and id_columns:
            entry.groups = ()  # the named column replaces the ids that the source has
        known_ids = {(column_key(name), group_key(cell)) for name, cell in entry.groups}
        for name in id_columns:
            key = group_key(cells[name][row])
            if key is not None and (column_key(name), key) not in known_ids:
                entry.groups += ((name, cells[name][row]),)

    manifest.tables.append(metadata)
    joined_columns = short_list(repr(metadata.find(name)) for name in cells)
    manifest.how += f"; from {metadata.path.name}, {joined_columns or 'nothing'}"
    if joined.unmatched:
        examples = short_list(joined.unmatched, 3)
        manifest.notes.warnings.append(f"Images that --metadata has no row for: {len(joined.unmatched)} ({examples}).")
