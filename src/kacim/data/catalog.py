"""A study's manifest as arrays: for each usable image its path, class and group."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.config.fields import FRAME_NAME, FrameSource
from kacim.config.settings import DataSettings
from kacim.data.classes import Classes
from kacim.data.decoding import SMALL_SIDE, decode_manifest, hash_files
from kacim.data.inventory import class_indices, classes_for, holds_labels, take_inventory
from kacim.data.manifest import Entry
from kacim.data.notes import facts_on, warnings_on
from kacim.data.pixels import PixelCache
from kacim.data.traits import Traits, past_the_limit
from kacim.plumbing.errors import UserError
from kacim.results.records import DataDescription
from kacim.tables.attributes import Attribute
from kacim.tables.groups import linked_rows
from kacim.tables.kinds import content_of
from kacim.tables.spelling import classes_in, column_key, group_key, label_key, side_of, spellings

_FINGERPRINT_DIGITS = 16
_LONGEST_NAME = 40  # characters of a source's name that go into a results folder's


@dataclass(frozen=True)
class Catalog:
    """A row for each usable image.

    Rows are in order of content, so that moving, renaming or reordering files changes no split.
    """

    paths: list[str]
    files: list[Path]
    digests: list[str]  # a hash of each file's bytes
    traits: Traits | None  # if they were wanted, and the images are not too many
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

    def fingerprints(self, settings: DataSettings) -> dict[str, str | None]:
        """Return the values that `data` and `test_data` have in a results folder's identity."""
        test_rows = np.flatnonzero(self.fixed_test)
        return {
            "data": self.fingerprint(np.flatnonzero(~self.fixed_test), settings.columns().values()),
            "test_data": self.fingerprint(test_rows) if len(test_rows) else None,
        }

    def classes_of(self, column: str) -> tuple[list[str], np.ndarray]:
        """Return a column's distinct values in order, and each row's index among them, (n,), or −1 if it has none."""
        return classes_in(self.columns[column])

    def values_of(self, column: str) -> np.ndarray:
        """Return a column, (n,): numbers as float32 with NaN for gaps, and anything else as indices of its classes."""
        content = content_of(pd.Series(self.columns[column]))
        if content.texts or column in self.label_columns:
            return self.classes_of(column)[1]
        return np.asarray(content.numbers, np.float32)


def inspect_data(settings: DataSettings) -> Catalog:
    """Return the catalog with its traits. Every image is decoded to check it, and only a tiny copy is kept."""
    catalog, _ = load_data(replace(settings, image_size=SMALL_SIDE), with_traits=True)
    return catalog


def load_data(
    settings: DataSettings, attributes: Sequence[str] = (), with_traits: bool = False
) -> tuple[Catalog, PixelCache]:
    """Return the catalog, with the further columns `attributes`, and the cache of its decoded images."""
    manifest = hash_files(take_inventory(settings, attributes))
    if settings.group_copies and (too_many := past_the_limit(len(manifest.entries))):
        raise UserError(f"{too_many} Give fewer images, or leave out --group-copies.")
    # An image's name decides its place only among images that are otherwise alike.
    manifest.entries.sort(
        key=lambda image: (image.fixed_test, image.digest, label_key(image.label), image.groups, image.name)
    )
    decoded = decode_manifest(manifest, settings, settings.image_size, with_traits or settings.group_copies)
    images, skipped, cache, traits = decoded

    classes = classes_for(manifest, [image for image in images if not image.fixed_test], settings)
    if settings.test_data and not images[-1].fixed_test:
        raise UserError(f"--test-data {settings.test_data} has no usable image.")
    labels = class_indices(images, classes)
    groups = _groups(images, settings)
    if settings.group_copies and traits:
        groups = traits.groups_with_copies(groups)
    # An image whose source lacks a column has an empty cell there.
    column_names = [*images[0].cells, *(name for name in settings.audited if name in images[-1].cells)]
    columns = {name: [image.cells.get(name, "") for image in images] for name in column_names}

    description = DataDescription(
        name=_source_name(settings.data or "demo"),
        images=len(images),
        groups=len(np.unique(groups)),
        classes=dict(zip(classes.names, np.bincount(labels).tolist(), strict=True)),
        positive=classes.positive,
        root=str(manifest.root),
        notes=manifest.notes.warnings + warnings_on(images, labels, groups, classes, cache),
        facts=facts_on(images) + manifest.notes.facts,
        skipped=skipped,
        demo=settings.data in (None, "demo"),
    )
    catalog = Catalog(
        paths=[image.name for image in images],
        files=[image.file for image in images],
        digests=[image.digest for image in images],
        traits=traits,
        labels=labels,
        classes=classes,
        groups=groups,
        group_names=_group_names(images, groups),
        fixed_test=np.array([image.fixed_test for image in images]),
        columns=columns,
        attributes=_audited_attributes(columns, labels, settings, manifest.default_attributes),
        label_columns=[name for name in columns if holds_labels(name, settings)],
        source_labels=_label_counts(images),
        description=description,
        how=manifest.how,
    )
    return catalog, cache


def _source_name(source: str | FrameSource) -> str:
    """Return a short name for a source, which is safe in a folder's name."""
    if isinstance(source, FrameSource):
        return FRAME_NAME.lower()
    file_name = source if source == "demo" else Path(source).expanduser().resolve().name
    stem = file_name.split(".")[0]
    safe_name = re.sub(r"[^\w-]+", "_", stem).strip("_-")
    return safe_name[:_LONGEST_NAME] or "data"


def _label_counts(images: Sequence[Entry]) -> dict[str, int]:
    """Return the number of images with each label, the most common first."""
    spelling = spellings(image.label for image in images)
    counts = Counter(spelling[label_key(image.label)] for image in images)
    return dict(counts.most_common())


def _groups(images: Sequence[Entry], settings: DataSettings) -> np.ndarray:
    """Return the first row of each image's group, (n,). Images that share their bytes, or any id, are one group."""
    # An image may have several ids, so each id gets a row of its own below the images', with its image's digest.
    digests = [image.digest for image in images]
    ids: list[Hashable] = [None] * len(images)
    for image in images:
        scope = _scope_of_ids(image, settings) if settings.separate_groups else None
        for column, cell in image.groups:
            digests.append(image.digest)
            ids.append((scope, column, group_key(cell)))
    return linked_rows([digests, ids], len(ids))[: len(images)]


def _scope_of_ids(image: Entry, settings: DataSettings) -> Hashable:
    """Return the source, and the side or site, within which `--separate-groups` takes equal ids for one group."""
    if settings.split_column:
        return image.fixed_test, side_of(image.cells.get(settings.split_column, ""))
    if settings.leave_out:
        return image.fixed_test, label_key(image.cells.get(settings.leave_out, ""))
    return image.fixed_test


def _group_names(images: Sequence[Entry], groups: np.ndarray) -> list[str]:
    """Return the name of each image's group: the first ids that it has, or else the path of its first image."""
    names: dict[int, str] = {}
    for image, group in zip(images, groups.tolist(), strict=True):
        if image.groups:
            names.setdefault(group, "/".join(group_id for _, group_id in image.groups))
    return [names.get(group, images[group].name) for group in groups.tolist()]


def _audited_attributes(
    columns: Mapping[str, list[str]], labels: np.ndarray, settings: DataSettings, defaults: Sequence[str]
) -> dict[str, Attribute]:
    """Return the attributes that were asked for, and those of the source's `defaults` that can be audited."""

    def checked(name: str) -> Attribute:
        return Attribute.checked(name, columns[name], labels, as_labels=holds_labels(name, settings))

    attributes = {name: checked(name) for name in settings.audited if name in columns}  # the rim is no column
    for name in defaults:
        if name in columns and name not in map(column_key, attributes):
            with suppress(UserError):  # nobody asked for it, so it is no reason to stop
                attributes[name] = checked(name)
    return attributes
