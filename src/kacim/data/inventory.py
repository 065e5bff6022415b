"""The images of a study: those of `--data` and `--test-data` as one manifest, checked against the settings."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kacim.config.fields import FrameSource
from kacim.config.settings import DataSettings, is_rim
from kacim.data.classes import Classes, choose_classes, require_among, uncertain_keys, uncertain_labels
from kacim.data.manifest import SPLIT_COLUMN, Entry, Manifest
from kacim.data.sources.ids import NoPathFits
from kacim.data.sources.reading import is_table, read_manifest
from kacim.data.sources.sides import has_own_split, side_of_entry
from kacim.data.sources.table import NoImagesFound
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.joins import NoRowFits
from kacim.tables.kinds import kind_of
from kacim.tables.spelling import column_key, is_missing, label_key, side_of, spellings

_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_NUMBERED_SIDES = {"0": "train", "1": "val", "2": "test"}
# Their columns say which side an image is on, and the images of --test-data have their side already.
_SETTINGS_THAT_PLACE = ("split_column", "leave_out")


def take_inventory(settings: DataSettings, attributes: Sequence[str] = ()) -> tuple[Manifest, DataSettings]:
    """List the images. The entries have the cells of `attributes` and of the columns that the settings name.

    The settings come back too, with the source's own split as their `split_column` if it is to be used.
    """
    attributes = [*attributes, *settings.audited]
    needed = list(settings.columns().values())
    manifest = read_manifest(settings.data or "demo", settings, needed + attributes)
    # With no column of that name, `--attributes rim` means the images' own rims.
    attributes = [name for name in attributes if manifest.has_column(name) or not is_rim(name)]
    if settings.nuisance and settings.nuisance not in attributes:
        raise UserError(
            "--nuisance can't be the rim: the rim holds real signs too, and in our trial a model that was trained "
            "against it did worse on other images. Name a column, such as the site. The rim is audited anyway."
        )
    for name in needed + attributes:
        if settings.test_data and name not in needed and name in settings.attributes and not manifest.has_column(name):
            manifest.notes.warnings.append(f"The attribute {name!r} comes from --test-data alone.")
        else:
            _require_column(manifest, name, "--data")
    _require_read_labels([*needed, *attributes, *manifest.default_attributes], settings)
    settings = _with_own_split(manifest, settings)
    _place_images(manifest, settings)
    manifest.notes.warnings[:0] = manifest.unused_splits.values()

    test_entries = []
    if settings.test_data:
        test_entries = _test_entries(manifest, settings, [*columns_of_test_data(settings).values(), *attributes])
    manifest.entries += test_entries
    # A wrong flag or test label is refused before the slow part, unless missing images may be its true cause.
    if len(manifest.entries) > len(test_entries) and (settings.skip_bad or not manifest.problems):
        _leave_out_guesses(manifest, settings)
    return manifest, settings


def _with_own_split(manifest: Manifest, settings: DataSettings) -> DataSettings:
    """Return the settings with the source's own split, if it has one and they ask for no other."""
    if not has_own_split(manifest):
        return replace(settings, pool_sides=True)  # which refuses a flag that needs fixed sides
    manifest.unused_splits = {
        name: note for name, note in manifest.unused_splits.items() if column_key(name) != SPLIT_COLUMN
    }
    if not settings.takes_own_split:
        if column_key(settings.split_column or settings.leave_out or "") != SPLIT_COLUMN:
            manifest.notes.facts.append("The source's own sides are pooled, as another split was asked for.")
        return settings

    for entry in manifest.entries:
        entry.cells = {SPLIT_COLUMN: ""} | entry.cells
    tested = "test" if "test" in map(side_of_entry, manifest.entries) else "validation"
    manifest.notes.facts.append(
        f"The source's own split is used, and its {tested} side is tested. To split anew, give --split group."
    )
    return replace(settings, split_column=SPLIT_COLUMN)


def columns_of_test_data(settings: DataSettings) -> dict[str, str]:
    """Return the per-image columns that `--test-data` must have too, each under its setting's name."""
    return {name: column for name, column in settings.columns().items() if name not in _SETTINGS_THAT_PLACE}


def classes_for(manifest: Manifest, entries: Iterable[Entry], settings: DataSettings) -> Classes:
    """Return the classes that the labels of some of a manifest's entries make."""
    labels = spellings(entry.label for entry in entries)
    return choose_classes(labels, settings.task or manifest.default_task, settings.positive, settings.keep_labels)


def class_indices(entries: Sequence[Entry], classes: Classes, kept: Sequence[str]) -> np.ndarray:
    """Return each entry's class, (n,). Refuse a label of the test set that belongs to no class."""
    indices = [classes.index_of(entry.label, kept) for entry in entries]
    if None in indices:
        entry = entries[indices.index(None)]
        or_count = f", count it as {classes.names[0]!r} with --keep-labels {shlex.quote(entry.label)}"
        raise UserError(
            f"{entry.name} has the label {entry.label!r}, which the training data lacks. Relabel it as one of "
            f"{short_list(map(repr, classes.names))}{or_count if classes.positive else ''}, or leave it out with "
            "--skip-bad."
        )
    return np.array(indices, np.int64)


def _leave_out_guesses(manifest: Manifest, settings: DataSettings) -> None:
    """Refuse the labels whose class would be a guess, or with --skip-bad move their images to the problems."""
    spelling = spellings(manifest.distinct_labels())
    require_among(spelling, settings.keep_labels, "--keep-labels")

    def leave_out(is_a_guess: Callable[[Entry], bool], reason: str) -> None:
        guesses = {
            entry.name: f"has the label {entry.label!r}, {reason}" for entry in manifest.entries if is_a_guess(entry)
        }
        manifest.problems |= guesses
        manifest.entries = [entry for entry in manifest.entries if entry.name not in guesses]

    training_labels = {label_key(entry.label) for entry in manifest.entries if not entry.fixed_test}
    uncertain = uncertain_keys(training_labels, [*settings.positive, *settings.keep_labels])
    # Among several classes such a label is one of its own, which guesses nothing.
    if uncertain and (settings.positive or len(training_labels) == 2) and settings.task != "multiclass":
        if not settings.skip_bad:
            raise uncertain_labels([spelling[key] for key in sorted(uncertain)], "images")
        leave_out(lambda entry: label_key(entry.label) in uncertain, "which may mean that its class is not known")

    classes = classes_for(manifest, [entry for entry in manifest.entries if not entry.fixed_test], settings)
    if settings.skip_bad:
        leave_out(lambda entry: classes.index_of(entry.label, settings.keep_labels) is None, "which training lacks")
    class_indices(manifest.entries, classes, settings.keep_labels)


def _require_column(manifest: Manifest, name: str, flag: str) -> None:
    if manifest.has_column(name):
        return
    if not manifest.tables:
        raise UserError(
            f"The column {name!r} needs a table, and {flag} is read by its folders. Give one as --metadata."
        )
    tables = short_list(table.path for table in manifest.tables)
    near_names = suggestion(name, dict.fromkeys(column for table in manifest.tables for column in table.header))
    raise UserError(f"{flag} has no column {name!r} in {tables}. {near_names}")


def _require_read_labels(columns: Sequence[str], settings: DataSettings) -> None:
    for column in (*settings.labels, *settings.numbers):
        if column_key(column) not in map(column_key, columns):
            raise UserError(
                f"--{kind_of(column, settings.labels, settings.numbers)} {column} says what an attribute's numbers "
                "are, but no attribute is called so. Name it in --attributes too. For the column of the classes, give "
                "--label-column."
            )


def _place_images(manifest: Manifest, settings: DataSettings) -> None:
    """Check each image's side or site. One that has none is a problem: it may be of the very one that is tested."""
    if settings.split_column:
        _name_numbered_sides(manifest, settings.split_column)
    for column in filter(None, (settings.split_column, settings.leave_out)):
        for entry in manifest.entries:
            cell = entry.cells[column]
            if is_missing(cell):
                remedy = "; to split anew, give --split group" if column == SPLIT_COLUMN else ""
                manifest.problems[entry.name] = f"has no value in the column {column!r}{remedy}"
            elif column == settings.split_column and not side_of(cell):
                raise UserError(
                    f"The column {column!r} has the value {cell!r}, for {entry.name}. Write train, val or test, "
                    "test each value in turn with --leave-out, or split anew with --split group."
                )
        manifest.entries = [entry for entry in manifest.entries if entry.name not in manifest.problems]


def _name_numbered_sides(manifest: Manifest, column: str) -> None:
    """Turn a split column of exactly 0, 1 and 2 into train, val and test, and refuse one of other numbers.

    Waterbirds and CelebA number their sides so. Other numbers may be folds, or may mark either side with a 1.
    """
    values = {label_key(entry.cells[column]) for entry in manifest.entries if not is_missing(entry.cells[column])}
    if not values or not all(map(_NUMBER.fullmatch, values)):
        return
    if values != _NUMBERED_SIDES.keys():
        raise UserError(
            f"--split-column {column} gives the images the numbers {short_list(sorted(values), 6)}, and only exactly "
            "0, 1 and 2 are read as train, validation and test. Write train, val or test, or test each value in turn "
            "with --leave-out."
        )
    for entry in manifest.entries:
        entry.cells = entry.cells | {column: _NUMBERED_SIDES.get(label_key(entry.cells[column]), "")}
    manifest.notes.warnings.append(f"In the column {column!r}, 0 is read as train, 1 as validation and 2 as test.")


def _test_entries(training: Manifest, settings: DataSettings, columns: Sequence[str]) -> list[Entry]:
    """Return the entries of `--test-data`, named under its path, and add what is said of it to `training`."""
    try:
        test = _read_test_data(training, settings, columns)
    except NoRowFits:  # --metadata is about the training images alone
        return _test_entries(training, replace(settings, metadata=None), columns)
    except NoPathFits:  # and so is --group-pattern
        return _test_entries(training, replace(settings, group_pattern=None), columns)
    for name in columns:
        _require_column(test, name, "--test-data")
    prefix = os.fsencode(str(settings.test_data).rstrip("/")).decode(errors="backslashreplace")
    training.how += f"; for testing, {test.how}"
    training.notes.warnings += [f"--test-data: {warning}" for warning in test.notes.warnings]
    training.problems |= {f"{prefix}/{name}": reason for name, reason in test.problems.items()}
    return [replace(entry, name=f"{prefix}/{entry.name}", fixed_test=True) for entry in test.entries]


def _read_test_data(training: Manifest, settings: DataSettings, columns: Sequence[str]) -> Manifest:
    """Return the manifest of `--test-data`.

    A table's images lie under `--test-image-root`. Without that flag they lie beside the table, or under the training
    table's `--image-root`.
    """
    source = settings.test_data
    assert source
    is_a_table = isinstance(source, FrameSource) or is_table(source)

    def read_under(root: str | None) -> Manifest:
        folder_labels = settings.folder_labels and not is_a_table
        test_settings = replace(settings, image_root=root, folder_labels=folder_labels)
        return read_manifest(source, test_settings, columns, trusted_ids=training.id_origins())

    if not is_a_table or settings.test_image_root or not settings.image_root:
        return read_under(settings.test_image_root)
    try:
        under_shared_root = read_under(settings.image_root)
    except UserError:
        return read_under(None)

    # The images there may only share their names with the true ones.
    table_folder = under_shared_root.tables[0].path.parent
    training_files = {entry.file for entry in training.entries}
    may_be_others = under_shared_root.problems or any(
        entry.file in training_files or (table_folder / entry.name).is_file() for entry in under_shared_root.entries
    )
    if may_be_others:
        with suppress(NoImagesFound):
            return min(read_under(None), under_shared_root, key=lambda manifest: len(manifest.problems))
    return under_shared_root
