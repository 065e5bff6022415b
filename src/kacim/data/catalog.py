"""The one table that every source becomes: for each usable image its path, class and group."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kacim.config.settings import DataSettings
from kacim.data.classes import Classes
from kacim.data.inventory import Inventory, ListedImage, class_indices, classes_for, holds_labels, take_inventory
from kacim.data.notes import facts_on, notes_on
from kacim.data.pixels import PixelCache, decode_all
from kacim.data.sources import ham10000
from kacim.data.sources.resolve import source_name
from kacim.data.traits import load_traits
from kacim.plumbing.errors import UserError, short_list
from kacim.results.records import DataDescription
from kacim.tables.attributes import Attribute, Subgroups
from kacim.tables.groups import connected_rows
from kacim.tables.numbers import spelt_numbers
from kacim.tables.spelling import column_key, group_key, is_missing, label_key, side_of, spellings

_SAMPLED_SIDE = 16  # rows of an image that are enough to tell whether it is dark
_FINGERPRINT_DIGITS = 16
_MOST_PROBLEMS_LISTED = 200


@dataclass(frozen=True)
class Catalog:
    """A row for each usable image.

    Rows are in order of content, so that moving, renaming or reordering files changes no split.
    """

    paths: list[str]
    files: list[Path]
    digests: list[str]  # a hash of each file's bytes
    labels: np.ndarray  # (n,) class indices
    classes: Classes
    groups: np.ndarray  # (n,) the first row of each row's group
    group_names: list[str]  # the name of each row's group
    fixed_test: np.ndarray  # (n,) true for the images of --test-data
    columns: dict[str, list[str]]  # further columns, by the names that they were asked for under
    attributes: dict[str, Attribute]  # those of the columns that are audited
    label_columns: list[str]  # those of the columns whose numbers are names, as --labels says
    source_labels: dict[str, int]  # the images of each label, before a binary task merged labels
    description: DataDescription
    how: str  # says how the source was read

    def fingerprint(self, rows: np.ndarray, columns: Iterable[str] = ()) -> str:
        """Return a hash of these rows' images, classes, groups and `columns`."""
        hashed = hashlib.sha256(repr(list(self.description.classes)).encode())
        for row in rows:
            hashed.update(f"{self.digests[row]} {self.labels[row]} {self.groups[row]}\n".encode())
        for name in columns:
            keys = [label_key(self.columns[name][row]) for row in rows]
            hashed.update(repr(keys).encode())
        return hashed.hexdigest()[:_FINGERPRINT_DIGITS]

    def classes_of(self, column: str) -> tuple[list[str], np.ndarray]:
        """Return a column's distinct values in order, and each row's index among them, (n,), or −1 if it has none."""
        cells = self.columns[column]
        names = spellings(cell for cell in cells if not is_missing(cell))
        position_of = {key: position for position, key in enumerate(names)}
        indices = np.array([position_of.get(label_key(cell), -1) for cell in cells])
        return list(names.values()), indices

    def nuisance(self, column: str) -> Subgroups:
        """Return the subgroups that an audited column divides all rows into."""
        return self.attributes[column].subgroups()

    def values_of(self, column: str) -> np.ndarray:
        """Return a column, (n,): numbers as float32 with NaN for gaps, and anything else as indices of its classes."""
        names, indices = self.classes_of(column)
        numbers = _as_numbers(names)
        if numbers is None or column in self.label_columns:
            return indices
        return np.append(numbers, np.nan).astype(np.float32)[indices]  # the index −1 picks the NaN


def _as_numbers(texts: Sequence[str]) -> np.ndarray | None:
    """Return the texts as numbers, whether Python or a spreadsheet wrote them, or None if one is no number."""
    with suppress(ValueError):
        return np.array(texts, float)
    numbers = spelt_numbers(texts)
    return None if np.isnan(numbers).any() else numbers


def inspect_data(settings: DataSettings) -> Catalog:
    """Return the catalog. Every image is decoded to check it, and none is kept."""
    inventory = take_inventory(settings)
    files = inventory.files
    brightest = {}
    undecodable = {}
    for digest, pixels in zip(files, decode_all(list(files.values()), _SAMPLED_SIDE), strict=True):
        if isinstance(pixels, str):
            undecodable[digest] = pixels
        else:
            brightest[digest] = pixels.max()
    return _build_catalog(inventory, settings, undecodable, brightest)


def load_data(settings: DataSettings, attributes: Sequence[str] = ()) -> tuple[Catalog, PixelCache]:
    """Return the catalog, with the further columns `attributes`, and the cache of its decoded images."""
    inventory = take_inventory(settings, attributes)
    cache = PixelCache(inventory.files, settings.image_size, Path(settings.cache_dir))
    return _build_catalog(inventory, settings, cache.problems, _brightest_values(cache)), cache


def _brightest_values(cache: PixelCache) -> dict[str, int]:
    """Return each image's brightest value among a sample of its rows, by digest."""
    if not cache.slots:  # an empty file can't be mapped
        return {}
    side = cache.shape[1]
    sampled_rows = np.asarray(cache.pixels)[:, :: max(1, side // _SAMPLED_SIDE)]
    return dict(zip(cache.slots, sampled_rows.max(axis=(1, 2, 3)), strict=True))


def _build_catalog(
    inventory: Inventory, settings: DataSettings, undecodable: Mapping[str, str], brightest: Mapping[str, int]
) -> Catalog:
    """Return the catalog of the usable images.

    By digest, `undecodable` says why an image could not be decoded, and `brightest` has the others' brightest values.
    """
    source = inventory.source
    images, skipped = _usable_images(inventory, undecodable, settings.skip_bad)
    images.sort(key=_order_of_content)

    training_entries = [image.entry for image in images if not image.fixed_test]
    classes = classes_for(source, training_entries, settings)
    fixed_test = np.array([image.fixed_test for image in images])
    if settings.test_data and not fixed_test.any():
        raise UserError(f"--test-data {settings.test_data} has no usable image.")

    labels = class_indices([image.entry for image in images], classes)
    files = [image.entry.file for image in images]
    digests = [image.digest for image in images]
    groups = connected_rows([_group_keys(image, settings) for image in images])
    if settings.group_copies:
        groups = load_traits(files, digests, Path(settings.cache_dir)).groups_with_copies(groups)
    columns = _further_columns(images)
    description = DataDescription(
        name=source_name(settings.data or "demo"),
        images=len(images),
        groups=len(np.unique(groups)),
        classes=dict(zip(classes.names, np.bincount(labels).tolist(), strict=True)),
        positive=classes.positive,
        root=str(source.root),
        notes=notes_on(source, images, labels, groups, classes, brightest),
        facts=facts_on(source, images),
        skipped=skipped,
        demo=settings.data in (None, "demo"),
    )
    return Catalog(
        paths=[image.entry.name for image in images],
        files=files,
        digests=digests,
        labels=labels,
        classes=classes,
        groups=groups,
        group_names=_group_names(images, groups),
        fixed_test=fixed_test,
        columns=columns,
        attributes=_audited_attributes(columns, labels, settings, source.is_ham10000),
        label_columns=[name for name in columns if holds_labels(name, settings)],
        source_labels=_label_counts(images),
        description=description,
        how=source.how,
    )


def _usable_images(
    inventory: Inventory, undecodable: Mapping[str, str], skip_bad: bool
) -> tuple[list[ListedImage], dict[str, str]]:
    """Return the images that can be used, and the name of each other image → why it can't."""
    usable = []
    problems = dict(inventory.source.problems)
    for image in inventory.images:
        if image.digest in undecodable:
            problems[image.entry.name] = undecodable[image.digest]
        else:
            usable.append(image)
    problems = dict(sorted(problems.items()))

    can_go_on = skip_bad and usable
    if problems and not can_go_on:
        lines = [f"{name}: {reason}" for name, reason in problems.items()]
        listed = short_list(lines, _MOST_PROBLEMS_LISTED, "\n  ")
        remedy = "Mend them, or leave them out with --skip-bad" if usable else "None is left"
        raise UserError(f"Images that can't be used: {len(problems)}. {remedy}.\n  {listed}")
    return usable, problems


def _order_of_content(image: ListedImage) -> tuple[Any, ...]:
    """Return an image's place in the catalog. Its name decides only between images that are otherwise alike."""
    entry = image.entry
    return image.fixed_test, image.digest, label_key(entry.label), entry.groups, entry.name


def _label_counts(images: Sequence[ListedImage]) -> dict[str, int]:
    """Return the number of images with each label, the most common first."""
    spelling = spellings(image.entry.label for image in images)
    counts = Counter(spelling[label_key(image.entry.label)] for image in images)
    return dict(counts.most_common())


def _group_keys(image: ListedImage, settings: DataSettings) -> list[Hashable]:
    """Return what puts an image in one group with others: its bytes, and each of its ids."""
    scope = _scope_of_ids(image, settings) if settings.separate_groups else None
    ids = [(scope, column, group_key(cell)) for column, cell in image.entry.groups]
    return [image.digest, *ids]


def _scope_of_ids(image: ListedImage, settings: DataSettings) -> Hashable:
    """Return the source, and the side or site, within which `--separate-groups` takes equal ids for one group."""
    cells = dict(image.entry.cells)
    if settings.split_column:
        return image.fixed_test, side_of(cells.get(settings.split_column, ""))
    if settings.leave_out:
        return image.fixed_test, label_key(cells.get(settings.leave_out, ""))
    return image.fixed_test


def _group_names(images: Sequence[ListedImage], groups: np.ndarray) -> list[str]:
    """Return the name of each image's group: the first ids that it has, or else the path of its first image."""
    names: dict[int, str] = {}
    for image, group in zip(images, groups.tolist(), strict=True):
        if image.entry.groups:
            names.setdefault(group, "/".join(group_id for _, group_id in image.entry.groups))
    return [names.get(group, images[group].entry.name) for group in groups.tolist()]


def _further_columns(images: Sequence[ListedImage]) -> dict[str, list[str]]:
    """Return the images' cells by column. An image whose source lacks a column has an empty cell there."""
    rows = [dict(image.entry.cells) for image in images]
    return {name: [row.get(name, "") for row in rows] for name in rows[0]}


def _audited_attributes(
    columns: Mapping[str, list[str]], labels: np.ndarray, settings: DataSettings, is_ham10000: bool
) -> dict[str, Attribute]:
    """Return the attributes that were asked for, and by default those of HAM10000's own that can be audited."""

    def checked(name: str) -> Attribute:
        return Attribute.checked(name, columns[name], labels, as_labels=holds_labels(name, settings))

    attributes = {name: checked(name) for name in settings.audited if name in columns}  # the rim is no column
    if is_ham10000 and not settings.attributes:
        asked_for = {column_key(name) for name in attributes}
        for name in ham10000.ATTRIBUTES:
            if name in columns and name not in asked_for:
                with suppress(UserError):  # nobody asked for it, so it is no reason to stop
                    attributes[name] = checked(name)
    return attributes
