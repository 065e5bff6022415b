"""The images that the settings name, from `--data` and `--test-data` together, before any is decoded."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kacim.config.settings import RIM, DataSettings
from kacim.data.classes import Classes, choose_classes
from kacim.data.sources.listing import Entry, Listing
from kacim.data.sources.resolve import list_test_images, list_training_images
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.process import in_parallel
from kacim.tables.reading import MissingColumn
from kacim.tables.spelling import column_key, is_missing, side_of, spellings

_DIGEST_DIGITS = 32
# Their columns say which side an image is on, and the images of --test-data have their side already.
_SETTINGS_THAT_PLACE = ("split_column", "leave_out")


@dataclass(frozen=True, slots=True)
class ListedImage:
    """An image whose file could be read."""

    entry: Entry
    digest: str  # a hash of the file's bytes
    fixed_test: bool  # whether it comes from --test-data


@dataclass(frozen=True)
class Inventory:
    # The listing of --data. Its `how`, `notes` and `problems` cover --test-data too, but its `entries` do not.
    source: Listing
    images: list[ListedImage]

    @property
    def files(self) -> dict[str, Path]:
        """Each distinct image's digest → its file."""
        return {image.digest: image.entry.file for image in self.images}


def take_inventory(settings: DataSettings, attributes: Sequence[str] = ()) -> Inventory:
    """List the images and hash their files. Entries have the cells of `attributes` and of the settings' columns."""
    attributes = _distinct([*attributes, *settings.audited])
    try:
        return _inventory_with(settings, attributes)
    except MissingColumn as error:
        if column_key(error.column) != RIM:
            raise
        if error.column == settings.nuisance:
            raise UserError(
                "--nuisance can't be the rim: the rim holds real signs too, and in our trial a model that was trained "
                "against it did worse on other images. Name a column, such as the site. The rim is audited anyway."
            ) from None
        if error.column not in settings.attributes or error.column in settings.columns().values():
            raise
        # The user has no column of that name, so `--attributes rim` means the images' own rims.
        return _inventory_with(settings, [name for name in attributes if name != error.column])


def _inventory_with(settings: DataSettings, attributes: list[str]) -> Inventory:
    columns = _distinct([*settings.columns().values(), *attributes])
    source = list_training_images(settings, columns)
    _refuse_unread_label_columns(source, settings)
    _set_aside_unplaced_images(source, settings)

    test_entries = []
    if settings.test_data:
        test_columns = _distinct([*columns_of_test_data(settings).values(), *attributes])
        test_source = list_test_images(settings, test_columns, source)
        test_entries = _join_test_source(source, test_source, prefix=str(settings.test_data).rstrip("/"))

    # A wrong flag or test label is refused before the slow part, unless missing images may be its true cause.
    if source.entries and (settings.skip_bad or not source.problems):
        class_indices(test_entries, classes_for(source, source.entries, settings))
    return Inventory(source, _hashed_images(source, test_entries))


def columns_of_test_data(settings: DataSettings) -> dict[str, str]:
    """Return the per-image columns that `--test-data` must have too, each under its setting's name."""
    return {name: column for name, column in settings.columns().items() if name not in _SETTINGS_THAT_PLACE}


def holds_labels(column: str, settings: DataSettings) -> bool:
    """Return whether `--labels` names the column, so that its numbers are the names of classes."""
    return column_key(column) in map(column_key, settings.labels)


def classes_for(source: Listing, entries: Iterable[Entry], settings: DataSettings) -> Classes:
    """Return the classes that the labels of these entries make."""
    labels = spellings(entry.label for entry in entries)
    return choose_classes(labels, settings.task, settings.positive, source.is_ham10000, settings.keep_labels)


def class_indices(entries: Sequence[Entry], classes: Classes) -> np.ndarray:
    """Return each entry's class, (n,). Refuse a label of the test set that belongs to no class."""
    indices = []
    for entry in entries:
        index = classes.index_of(entry.label)
        if index is None:
            raise UserError(
                f"{entry.name} has the label {entry.label!r}, which the training data lacks. "
                f"Relabel it as one of {short_list(map(repr, classes.names))}."
            )
        indices.append(index)
    return np.array(indices, np.int64)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _refuse_unread_label_columns(source: Listing, settings: DataSettings) -> None:
    if not source.entries:
        return
    read_keys = {column_key(column) for column, _ in source.entries[0].cells}
    for column in settings.labels:
        if column_key(column) not in read_keys:
            raise UserError(
                f"--labels {column} says that an attribute's numbers are names, but no attribute is called so. "
                "Name it in --attributes too. For the column of the classes, give --label-column."
            )


def _set_aside_unplaced_images(source: Listing, settings: DataSettings) -> None:
    """Move each image with no side or site to the source's problems: it may be of the very one that is tested."""
    for column in (settings.split_column, settings.leave_out):
        if not column:
            continue
        for entry in source.entries:
            cell = dict(entry.cells)[column]
            if is_missing(cell):
                source.problems[entry.name] = f"has no value in the column {column!r}"
            elif column == settings.split_column and not side_of(cell):
                raise UserError(
                    f"--split-column {column} has the value {cell!r}, for {entry.name}. Write train, val or test, "
                    "or test each value in turn with --leave-out."
                )
        source.entries = [entry for entry in source.entries if entry.name not in source.problems]


def _join_test_source(source: Listing, test_source: Listing, prefix: str) -> list[Entry]:
    """Add what is said of the test source to `source`, and return the test entries, named under `prefix`."""
    source.how += f"; for testing, {test_source.how}"
    source.notes += [f"--test-data: {note}" for note in test_source.notes if "left out" in note]
    for name, reason in test_source.problems.items():
        source.problems[f"{prefix}/{name}"] = reason
    return [replace(entry, name=f"{prefix}/{entry.name}") for entry in test_source.entries]


def _hashed_images(source: Listing, test_entries: list[Entry]) -> list[ListedImage]:
    """Return the images whose files can be read, and add the others to the source's problems."""
    entries = source.entries + test_entries
    digests = in_parallel(_digest, [entry.file for entry in entries], "Reading images")
    images = []
    for position, (entry, digest) in enumerate(zip(entries, digests, strict=True)):
        if isinstance(digest, OSError):
            source.problems[entry.name] = f"can't be read ({digest.strerror})"
        else:
            images.append(ListedImage(entry, digest, fixed_test=position >= len(source.entries)))
    return images


def digests_of(files: Sequence[Path]) -> list[str]:
    """Return a hash of each file's bytes. A file that can't be read raises its `OSError`."""
    digests = []
    for digest in in_parallel(_digest, files, "Reading images"):
        if isinstance(digest, OSError):
            raise digest
        digests.append(digest)
    return digests


def _digest(file: Path) -> str | OSError:
    """Return a hash of the file's bytes, or the error that kept it from being read."""
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:_DIGEST_DIGITS]
    except OSError as error:
        return error
