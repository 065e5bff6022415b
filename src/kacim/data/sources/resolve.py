"""The sources that the user names → listings of their images, with the columns of `--metadata` joined to them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from kacim.config.fields import FRAME_NAME, FrameSource
from kacim.config.named_sources import find_ham10000
from kacim.config.settings import NO_COLUMN, DataSettings, SourceSettings
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive, is_folder_or_archive, unpacked
from kacim.data.sources.columns import choose_group_columns
from kacim.data.sources.demo import demo_table
from kacim.data.sources.files import walk
from kacim.data.sources.folder import list_folder
from kacim.data.sources.listing import Cells, Entry, Listing, Named
from kacim.data.sources.table import NoImagesFound, images_in_table, list_table
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import say
from kacim.tables.metadata import IMAGE_SUFFIXES, Joined, Metadata
from kacim.tables.reading import TABLE_SUFFIXES, MissingColumn, Table
from kacim.tables.spelling import column_key, group_key, is_missing, label_key

_LONGEST_NAME = 40  # characters of a source's name that go into a results folder's
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_NUMBERED_SIDES = {"0": "train", "1": "val", "2": "test"}

# Lists one source, given the settings and the further columns that its entries are to carry.
_Lister = Callable[[DataSettings, Sequence[str]], Listing]


def list_training_images(settings: DataSettings, columns: Sequence[str]) -> Listing:
    """Return the images of `--data`, each with its cells of `columns`.

    An attribute that is only audited may be left to `--test-data`. Its cells here are then empty.
    """
    optional_columns = set()
    if settings.test_data:
        optional_columns = set(settings.attributes) - set(settings.columns().values())
    listing = _list_without_lacking(settings, columns, optional_columns)
    for name in listing.lacking_columns:
        listing.entries = [entry.with_cells({name: ""}) for entry in listing.entries]
        listing.notes.append(f"The attribute {name!r} comes from --test-data alone.")
    if settings.split_column:
        _name_numbered_sides(listing, settings.split_column)
    return listing


def list_test_images(settings: DataSettings, columns: Sequence[str], training: Listing) -> Listing:
    """Return the images of `--test-data`, each with its cells of `columns`."""
    assert settings.test_data
    list_images = partial(_list_test_source, settings.test_data, training=training)
    try:
        return _with_metadata(list_images, settings, columns, needed=False)
    except MissingColumn as error:
        if error.column not in training.lacking_columns:
            raise
        message = f"{training.lacking_columns[error.column]} The same goes for --test-data: {error}"
        raise MissingColumn(message, error.column) from None


def _list_without_lacking(settings: DataSettings, columns: Sequence[str], optional_columns: set[str]) -> Listing:
    """List `--data` with `columns`. An optional one that it turns out to lack is dropped, and it is listed again."""
    try:
        return _with_metadata(partial(_list_source, settings.data or "demo"), settings, columns)
    except MissingColumn as error:
        lacking = error
    if lacking.column not in optional_columns:
        raise lacking
    other_columns = [name for name in columns if name != lacking.column]
    listing = _list_without_lacking(settings, other_columns, optional_columns - {lacking.column})
    listing.lacking_columns[lacking.column] = str(lacking)
    return listing


def _name_numbered_sides(listing: Listing, column: str) -> None:
    """Turn a split column of exactly 0, 1 and 2 into train, val and test, and refuse one of other numbers.

    Waterbirds and CelebA number their sides so. Other numbers may be folds, or may mark either side with a 1.
    """
    cells = [dict(entry.cells).get(column, "") for entry in listing.entries]
    values = {label_key(cell) for cell in cells if not is_missing(cell)}
    if not values or not all(_NUMBER.fullmatch(value) for value in values):
        return
    if values != _NUMBERED_SIDES.keys():
        raise UserError(
            f"--split-column {column} gives the images the numbers {short_list(sorted(values), 6)}, and only exactly "
            "0, 1 and 2 are read as train, validation and test. Write train, val or test, or test each value in turn "
            "with --leave-out."
        )
    listing.entries = [
        entry.with_cells({column: _NUMBERED_SIDES.get(label_key(cell), cell)})
        for entry, cell in zip(listing.entries, cells, strict=True)
    ]
    listing.notes.append(f"In the column {column!r}, 0 is read as train, 1 as validation and 2 as test.")


def source_name(source: str | FrameSource) -> str:
    """Return a short name for a source, which is safe in a folder's name."""
    if isinstance(source, FrameSource):
        return FRAME_NAME.lower()
    file_name = source if source == "demo" else Path(source).expanduser().resolve().name
    stem = file_name.split(".")[0]
    safe_name = re.sub(r"[^\w-]+", "_", stem).strip("_-")
    return safe_name[:_LONGEST_NAME] or "data"


def _list_source(source: str | FrameSource, settings: SourceSettings, columns: Sequence[str] = ()) -> Listing:
    """Return the images of the demo, of HAM10000, or of a folder, archive or table, with their cells of `columns`."""
    if source == "demo":
        return _list_demo(settings, columns)
    table: Path | Table
    if isinstance(source, FrameSource):
        table = source.table
    else:
        path = _path_of(source)
        if path.is_dir() or is_archive(path.name):
            return list_folder(path, settings, columns)
        if not (_is_table(path) or ham10000.is_metadata(path.name)):
            raise UserError(
                f"{source} is not a folder, an archive (zip, tar) or a table (CSV, TSV, xlsx, JSON Lines, Parquet)."
            )
        table = path
    if settings.folder_labels:
        raise UserError(f"--folder-labels is for a folder or an archive, and {source} is a table. Leave it out.")
    return list_table(table, settings, columns)


def _list_demo(settings: SourceSettings, columns: Sequence[str]) -> Listing:
    table = demo_table(Path(settings.cache_dir))
    group_column = NO_COLUMN if settings.group_column == NO_COLUMN else None
    listing = list_table(table, SourceSettings(group_column=group_column, cache_dir=settings.cache_dir), columns)
    for flag in settings.column_flags() + settings.changed("image_root", "folder_labels"):
        listing.notes.append(f"{flag} has no effect on the demo. Name your own images with --data.")
    return listing


def _path_of(source: str) -> Path:
    """Return where a source lies. The name ham10000 stands for that set, unless a file or folder is called so."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if source == FRAME_NAME:  # as a data module's hyperparameters record one
        raise UserError("The images were given as a DataFrame, which a checkpoint does not hold. Pass it again.")
    if source.lower() != "ham10000":
        raise UserError(f"{source} does not exist. Give demo, ham10000, or a folder, archive or table.")
    ham10000_path = find_ham10000()
    if ham10000_path is None:
        raise UserError("HAM10000 is not in data/. Run `kacim fetch ham10000`, or give --data its folder.")
    return ham10000_path


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def _list_test_source(
    source: str | FrameSource, settings: SourceSettings, columns: Sequence[str], training: Listing
) -> Listing:
    """Return the images of a test set.

    A table's images lie under `--test-image-root`. Without that flag they lie beside the table, or under the training
    table's `--image-root`.
    """
    if isinstance(source, FrameSource):
        table_folder = Path()
    elif _is_table(Path(source)):
        table_folder = Path(source).expanduser().parent
    else:
        return _list_source(source, replace(settings, image_root=settings.test_image_root), columns)

    def list_under(root: str | None) -> Listing:
        return _list_source(source, replace(settings, image_root=root, folder_labels=False), columns)

    if settings.test_image_root or not settings.image_root:
        return list_under(settings.test_image_root)
    try:
        under_shared_root = list_under(settings.image_root)
    except UserError:
        return list_under(None)
    if not _may_be_other_files(under_shared_root, training, table_folder):
        return under_shared_root
    try:
        beside_table = list_under(None)
    except NoImagesFound:
        return under_shared_root
    return min(beside_table, under_shared_root, key=lambda listing: len(listing.problems))


def _may_be_other_files(test: Listing, training: Listing, table_folder: Path) -> bool:
    """Return whether the test images found under the training root may only share their names with the true ones."""
    if test.problems:
        return True
    training_files = {entry.file for entry in training.entries}
    return any(entry.file in training_files or (table_folder / entry.name).is_file() for entry in test.entries)


def _with_metadata(
    list_images: _Lister, settings: DataSettings, columns: Sequence[str], needed: bool = True
) -> Listing:
    """Return a source's listing, with the groups of `--metadata` and with those of `columns` that it has.

    The other columns come from the source itself. Metadata that does not fit the source is refused if it is `needed`,
    and passed over otherwise.
    """
    if not settings.metadata:
        return list_images(settings, columns)
    if isinstance(settings.metadata, FrameSource):
        metadata = Metadata(settings.metadata.table, settings.path_column)
    else:
        metadata = Metadata.read(Path(settings.metadata), columns, settings.path_column)
    group_columns = metadata.present(choose_group_columns(metadata.table, settings))
    joined_columns = metadata.present(columns)

    source_settings = replace(settings, group_column=None) if group_columns else settings
    source_columns = [name for name in columns if name not in joined_columns]
    try:
        listing = list_images(source_settings, source_columns)
    except MissingColumn as error:
        if error.column not in source_columns:
            raise
        near_names = suggestion(error.column, metadata.table.header)
        message = f"{error} Nor has {metadata.table.path} {error.column!r}. {near_names}"
        raise MissingColumn(message, error.column) from None
    if not listing.entries:  # the listing's problems say why
        return listing
    if listing.is_ham10000 and not settings.attributes:
        joined_columns += metadata.present(ham10000.ATTRIBUTES)

    try:
        joined = metadata.join([entry.name for entry in listing.entries], joined_columns, group_columns)
    except UserError:
        if needed:
            raise
        return list_images(settings, columns)

    # A column that --group-column names is the only one that groups the images.
    replaces_groups = bool(settings.group_column and group_columns)
    listing.entries = [_joined_entry(entry, joined, row, replaces_groups) for row, entry in enumerate(listing.entries)]
    used_columns = short_list(repr(metadata.table.find(name)) for name in joined.cells | joined.groups)
    listing.how += f"; from {metadata.table.path.name}, {used_columns or 'nothing'}"
    if joined.unmatched:
        examples = short_list(joined.unmatched, 3)
        listing.notes.append(f"Images that --metadata has no row for: {len(joined.unmatched)} ({examples}).")
    return listing


def _joined_entry(entry: Entry, joined: Joined, row: int, replaces_groups: bool) -> Entry:
    """Return the entry with its cells and groups from the metadata, which are in that `row` of `joined`."""
    entry = entry.with_cells({name: values[row] for name, values in joined.cells.items()})
    source_groups = () if replaces_groups else entry.groups
    metadata_groups = tuple((name, ids[row]) for name, ids in joined.groups.items() if group_key(ids[row]) is not None)
    return replace(entry, groups=_union_of_groups(source_groups, metadata_groups))


def _union_of_groups(first: Cells, second: Cells) -> Cells:
    """Return the groups of `first`, and those of `second` that are no other spelling of one of them."""
    known_keys = {(column_key(column), group_key(cell)) for column, cell in first}
    new_groups = [(column, cell) for column, cell in second if (column_key(column), group_key(cell)) not in known_keys]
    return (*first, *new_groups)


def named_images(sources: Sequence[str], settings: SourceSettings) -> tuple[Iterable[Named], list[str]]:
    """Return the images to predict, and the columns that their tables add to the predictions.

    A source is an image, a folder, an archive or a table. A missing image is named too, and fails when it is read.
    """
    images_by_table = {}
    for source in sources:
        path = Path(source).expanduser()
        if _is_table(path) and not path.is_dir():
            images_by_table[source] = images_in_table(path, settings)
    if settings.label_column and not images_by_table:
        raise UserError("--label-column is for a table. Give one in place of the images.")

    first_images = [images[0] for images in images_by_table.values()]
    columns = [name for image in first_images for name in image.ids]
    if any(image.label is not None for image in first_images):
        columns.append("truth")

    cache_dir = Path(settings.cache_dir)
    images_by_source = (images_by_table.get(source) or _images_at(source, cache_dir) for source in sources)
    return chain.from_iterable(images_by_source), list(dict.fromkeys(columns))


def _images_at(source: str, cache_dir: Path) -> Iterator[Named]:
    """Yield the images in a folder or an archive. Anything else is taken for a single image."""
    path = Path(source).expanduser()
    if not is_folder_or_archive(path):
        yield Named(source, path)
        return
    is_empty = True
    for name, file in walk(unpacked(path, cache_dir)):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            is_empty = False
            yield Named((Path(source) / name).as_posix(), file)
    if is_empty:
        say(f"{source} holds no images.", "yellow")
