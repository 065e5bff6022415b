"""A study's manifest as arrays: for each usable image its path, class and group."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from kacim.config.fields import FRAME_NAME, FrameSource
from kacim.config.settings import DataSettings
from kacim.data.classes import Classes
from kacim.data.decoding import SMALL_SIDE, decode_manifest, hash_files
from kacim.data.formats.depth import Depth
from kacim.data.inventory import class_indices, classes_for, take_inventory
from kacim.data.manifest import PATIENT_IDS, Entry, Manifest
from kacim.data.notes import facts_on, warnings_on
from kacim.data.pixels import PixelCache
from kacim.data.sources.ids import groups_of
from kacim.data.traits import Traits, past_the_limit
from kacim.plumbing.errors import UserError
from kacim.results import migrations
from kacim.results.records import DataDescription
from kacim.tables.attributes import Attribute
from kacim.tables.kinds import content_of, kind_of
from kacim.tables.spelling import classes_in, column_key, label_key, side_of, spellings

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
    depth: Depth  # of the files that have more than 8 bits
    labels: np.ndarray  # (n,) class indices
    classes: Classes
    id_groups: np.ndarray  # (n,) the first row of each row's group, by ids and bytes alone
    ids: list[str]  # each row's ids as one text, without those from a DICOM header; it may be empty
    groups: np.ndarray  # (n,) like `id_groups`, but with copies joined if they are to stay together
    split_column: str | None  # that of the settings, or the source's own
    fixed_test: np.ndarray  # (n,) true for the images of --test-data
    columns: dict[str, list[str]]  # further columns, by the names that they were asked for under
    attributes: dict[str, Attribute]  # those of the columns that are audited
    label_columns: list[str]  # those of the columns whose numbers are names, as --labels says
    source_labels: dict[str, int]  # the images of each label, before a binary task merged labels
    description: DataDescription
    how: str  # says how the source was read
    earlier_flags: list[str]  # those that would read the source's ids and sides as a results folder of 0.2 did

    @cached_property
    def group_names(self) -> list[str]:
        """The name of each row's group: the first ids that it has, or else the path of its first image."""
        names: dict[int, str] = {}
        for ids, group in zip(self.ids, self.groups.tolist(), strict=True):
            if ids:
                names.setdefault(group, ids)
        return [names.get(group, self.paths[group]) for group in self.groups.tolist()]

    @property
    def joins_copies(self) -> bool:
        """Whether copies have made the groups wider than the ids do."""
        return not np.array_equal(self.groups, self.id_groups)

    def with_copies_together(self, copy_sets: np.ndarray | None = None) -> Self:
        """Return the catalog in groups that also keep sets of copies together: `copy_sets`, or else those found."""
        if self.traits is None:
            return self
        traits = self.traits if copy_sets is None else replace(self.traits, copy_sets=copy_sets)
        groups = traits.groups_with_copies(self.id_groups)
        description = replace(self.description, groups=len(np.unique(groups)))
        return replace(self, traits=traits, groups=groups, description=description)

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
        columns = replace(settings, split_column=self.split_column).columns()
        return {
            "data": self.fingerprint(np.flatnonzero(~self.fixed_test), columns.values()),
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
    catalog, _ = load_data(replace(settings, image_size=SMALL_SIDE), with_traits=True, to_split=False)
    return catalog


def load_data(
    settings: DataSettings, attributes: Sequence[str] = (), with_traits: bool = False, to_split: bool = True
) -> tuple[Catalog, PixelCache]:
    """Return the catalog, with the further columns `attributes`, and the cache of its decoded images."""
    named_split = settings.split_column
    manifest, settings = take_inventory(settings, attributes)
    earlier_flags = [] if settings.split_column == named_split else ["--split group"]
    if not settings.group_column:
        headers = [name for table in manifest.tables for name in table.header]
        earlier_flags += migrations.flags_for_earlier_ids(headers, manifest.id_origins())
    if to_split and settings.keeps_copies_together:
        _require_search_or_ids(manifest)
    hash_files(manifest)
    # An image's name decides its place only among images that are otherwise alike.
    manifest.entries.sort(
        key=lambda image: (image.fixed_test, image.digest, label_key(image.label), image.groups, image.name)
    )
    decoded = decode_manifest(manifest, settings, settings.image_size, with_traits or settings.keeps_copies_together)
    images, skipped, cache, traits, depth = decoded

    classes = classes_for(manifest, [image for image in images if not image.fixed_test], settings)
    if settings.test_data and not images[-1].fixed_test:
        raise UserError(f"--test-data {settings.test_data} has no usable image.")
    labels = class_indices(images, classes, settings.keep_labels)
    groups = groups_of(images, partial(_scope_of_ids, settings=settings) if settings.separate_groups else None)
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
        notes=manifest.notes.warnings + warnings_on(images, labels, groups, classes),
        facts=facts_on(images, labels, classes) + manifest.notes.facts,
        skipped=skipped,
        demo=settings.data in (None, "demo"),
        has_ids=bool(manifest.id_origins()),
    )
    catalog = Catalog(
        paths=[image.name for image in images],
        files=[image.file for image in images],
        digests=[image.digest for image in images],
        traits=traits,
        depth=depth,
        labels=labels,
        classes=classes,
        id_groups=groups,
        ids=["/".join(group_id for origin, group_id in image.groups if origin != PATIENT_IDS) for image in images],
        groups=groups,
        split_column=settings.split_column,
        fixed_test=np.array([image.fixed_test for image in images]),
        columns=columns,
        attributes=_audited_attributes(columns, labels, settings, manifest.default_attributes),
        label_columns=[name for name in columns if kind_of(name, settings.labels, settings.numbers) == "labels"],
        source_labels=_label_counts(images),
        description=description,
        how=manifest.how,
        earlier_flags=earlier_flags,
    )
    return catalog.with_copies_together() if settings.keeps_copies_together else catalog, cache


def _require_search_or_ids(manifest: Manifest) -> None:
    """Refuse so many images that their copies can't be found, unless most of them have ids."""
    too_many = past_the_limit(len(manifest.entries))
    if too_many and 2 * sum(bool(entry.groups) for entry in manifest.entries) < len(manifest.entries):
        raise UserError(
            f"{too_many} With no ids either, a split may leak. Give ids with --group-column, --group-pattern or "
            "--metadata, or accept that with --no-group-copies."
        )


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


def _scope_of_ids(image: Entry, settings: DataSettings) -> Hashable:
    """Return the source, and the side or site, within which `--separate-groups` takes equal ids for one group."""
    if settings.split_column:
        return image.fixed_test, side_of(image.cells.get(settings.split_column, ""))
    if settings.leave_out:
        return image.fixed_test, label_key(image.cells.get(settings.leave_out, ""))
    return image.fixed_test


def _audited_attributes(
    columns: Mapping[str, list[str]], labels: np.ndarray, settings: DataSettings, defaults: Sequence[str]
) -> dict[str, Attribute]:
    """Return the attributes that were asked for, and those of the source's `defaults` that can be audited."""

    def checked(name: str) -> Attribute:
        return Attribute.checked(name, columns[name], labels, kind_of(name, settings.labels, settings.numbers))

    attributes = {name: checked(name) for name in settings.audited if name in columns}  # the rim is no column
    for name in defaults:
        if name in columns and name not in map(column_key, attributes):
            with suppress(UserError):  # nobody asked for it, so it is no reason to stop
                attributes[name] = checked(name)
    return attributes
