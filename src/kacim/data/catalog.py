"""The one table that every source becomes: for each usable image its path, class and group."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kacim.config.settings import DataSettings
from kacim.data.classes import Classes, choose_classes, class_of, findings
from kacim.data.pixels import PixelCache, decode_all
from kacim.data.sources import ham10000
from kacim.data.sources.listing import Entry, Listing
from kacim.data.sources.resolve import list_source, list_test_source, source_name, with_metadata
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.process import in_parallel
from kacim.results.records import DataDescription
from kacim.tables.attributes import Attribute, Subgroups
from kacim.tables.spelling import column_key, group_key, is_missing, label_key, side_of, spellings

_SAMPLED_SIDE = 16  # rows of an image that are enough to tell whether it is dark


@dataclass(frozen=True)
class Catalog:
    """Rows are in order of content, so that moving, renaming or reordering files changes no split."""

    paths: list[str]
    digests: list[str]
    labels: np.ndarray  # (n,) class indices
    groups: np.ndarray  # (n,) each group's first row
    group_names: list[str]  # for each row
    fixed_test: np.ndarray  # (n,) true for the images of --test-data
    columns: dict[str, list[str]]  # further columns, by the names that they were asked for under
    attributes: dict[str, Attribute]  # those of them to audit
    source_labels: dict[str, int]  # counts before a binary task merged them
    description: DataDescription
    how: str  # the source was read

    def fingerprint(self, rows: np.ndarray, columns: Iterable[str] = ()) -> str:
        """A hash of these rows' images, classes, groups and `columns`."""
        hashed = hashlib.sha256(repr(list(self.description.classes)).encode())
        for row in rows:
            hashed.update(f"{self.digests[row]} {self.labels[row]} {self.groups[row]}\n".encode())
        for name in columns:
            hashed.update(repr([label_key(self.columns[name][row]) for row in rows]).encode())
        return hashed.hexdigest()[:16]

    def classes_of(self, column: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct values in order, and each row's index among them: −1 where it has none."""
        cells = self.columns[column]
        names = spellings(cell for cell in cells if not is_missing(cell))
        index = {key: position for position, key in enumerate(names)}
        return list(names.values()), np.array([index.get(label_key(cell), -1) for cell in cells])

    def nuisance(self, column: str) -> Subgroups:
        return self.attributes[column].subgroups()

    def values_of(self, column: str) -> np.ndarray:
        """A column of numbers as float32 with NaN where it has none, and any other as indices of its classes."""
        names, indices = self.classes_of(column)
        try:
            return np.array([*names, "nan"], np.float32)[indices]
        except ValueError:
            return indices


@dataclass(frozen=True, slots=True)
class _Image:
    entry: Entry
    digest: str
    fixed_test: bool


def inspect_data(settings: DataSettings) -> Catalog:
    """The catalog, with every image decoded to check it and none kept."""
    source, images = _read(settings)
    files = {image.digest: image.entry.file for image in images}
    decoded = decode_all(list(files.values()), _SAMPLED_SIDE)
    found = {digest: each if isinstance(each, str) else each.max() for digest, each in zip(files, decoded, strict=True)}
    return _catalog(source, images, found, settings)


def load_data(settings: DataSettings, attributes: Sequence[str] = ()) -> tuple[Catalog, PixelCache]:
    source, images = _read(settings, attributes)
    files = {image.digest: image.entry.file for image in images}
    cache = PixelCache(files, settings.image_size, Path(settings.cache_dir))
    step = max(1, settings.image_size // _SAMPLED_SIDE)
    brightest = np.asarray(cache.pixels)[:, ::step].max((1, 2, 3)) if files else []
    return _catalog(source, images, dict(zip(cache.slots, brightest, strict=True)) | cache.problems, settings), cache


def _read(settings: DataSettings, attributes: Sequence[str] = ()) -> tuple[Listing, list[_Image]]:
    attributes = list(dict.fromkeys([*attributes, *settings.audited]))
    columns = list(dict.fromkeys([*settings.columns().values(), *attributes]))
    source = with_metadata(partial(list_source, settings.data or "demo"), settings, columns)
    _check_cells(source, settings)
    entries = [(entry, False) for entry in source.entries]
    if settings.test_data:
        read = partial(list_test_source, settings.test_data, trained=source)
        test = with_metadata(read, settings, attributes, needed=False)
        prefix = settings.test_data.rstrip("/")
        entries += [(replace(entry, name=f"{prefix}/{entry.name}"), True) for entry in test.entries]
        source.how += f"; for testing, {test.how}"
        source.notes += [f"--test-data: {note}" for note in test.notes if "left out" in note]
        source.problems |= {f"{prefix}/{name}": why for name, why in test.problems.items()}
    if source.entries and not source.problems:
        _classes(source, source.entries, settings)  # a wrong flag is refused before the slow part

    images = []
    digests = in_parallel(_digest, [entry.file for entry, _ in entries], "Reading images")
    for (entry, fixed_test), digest in zip(entries, digests, strict=True):
        if isinstance(digest, OSError):
            source.problems[entry.name] = f"can't be read ({digest.strerror})"
        else:
            images.append(_Image(entry, digest, fixed_test))
    return source, images


def _check_cells(source: Listing, settings: DataSettings) -> None:
    """An image with no side or site can't be placed: it may be of the very one that is tested."""
    for column in filter(None, (settings.split_column, settings.leave_out)):
        for entry in source.entries:
            if is_missing(cell := dict(entry.cells)[column]):
                source.problems[entry.name] = f"has no value in the column {column!r}"
            elif column == settings.split_column and not side_of(cell):
                raise UserError(
                    f"--split-column {column} has the value {cell!r}, for {entry.name}. Write train, val or test, "
                    "or test each value in turn with --leave-out."
                )
        source.entries = [entry for entry in source.entries if entry.name not in source.problems]


def _digest(file: Path) -> str | OSError:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:32]
    except OSError as error:
        return error


def _classes(source: Listing, entries: Iterable[Entry], settings: DataSettings) -> Classes:
    labels = spellings(entry.label for entry in entries)
    return choose_classes(labels, settings.task, settings.positive, source.is_ham10000, settings.keep_labels)


def _catalog(source: Listing, images: list[_Image], decoded: dict[str, Any], settings: DataSettings) -> Catalog:
    """`decoded` has, by digest, each image's brightest value, or why it has none."""
    undecodable = {digest: why for digest, why in decoded.items() if isinstance(why, str)}
    problems = source.problems | {i.entry.name: undecodable[i.digest] for i in images if i.digest in undecodable}
    images = [image for image in images if image.digest not in undecodable]
    if problems and not (settings.skip_bad and images):
        lines = short_list((f"{name}: {why}" for name, why in sorted(problems.items())), 200, "\n  ")
        remedy = "Mend them, or leave them out with --skip-bad" if images else "None is left"
        raise UserError(f"Images that can't be used: {len(problems)}. {remedy}.\n  {lines}")

    images.sort(key=lambda i: (i.fixed_test, i.digest, label_key(i.entry.label), i.entry.groups, i.entry.name))
    classes = _classes(source, (image.entry for image in images if not image.fixed_test), settings)
    fixed_test = np.array([image.fixed_test for image in images])
    if settings.test_data and not fixed_test.any():
        raise UserError(f"--test-data {settings.test_data} has no usable image.")
    labels = np.array([_class_index(image.entry, classes) for image in images])
    groups = _connected([_group_keys(image, settings) for image in images])
    cells = [dict(image.entry.cells) for image in images]
    names = spellings(image.entry.label for image in images)
    counts = Counter(names[label_key(image.entry.label)] for image in images)
    entries, digests = [image.entry for image in images], [image.digest for image in images]
    columns = {name: [own.get(name, "") for own in cells] for name in cells[0]}
    description = DataDescription(
        name=source_name(settings.data or "demo"),
        images=len(images),
        groups=len(np.unique(groups)),
        classes=dict(zip(classes.names, np.bincount(labels).tolist(), strict=True)),
        positive=classes.positive,
        root=str(source.root),
        notes=source.notes
        + list(notes_on(source, entries, digests, labels, [decoded[digest] for digest in digests], classes)),
        skipped=dict(sorted(problems.items())),
        demo=settings.data in (None, "demo"),
    )
    return Catalog(
        paths=[image.entry.name for image in images],
        digests=digests,
        labels=labels,
        groups=groups,
        group_names=_group_names(images, groups),
        fixed_test=fixed_test,
        columns=columns,
        attributes=_attributes(columns, labels, settings, source.is_ham10000),
        source_labels=dict(counts.most_common()),
        description=description,
        how=source.how,
    )


def _attributes(
    columns: dict[str, list[str]], labels: np.ndarray, settings: DataSettings, is_ham10000: bool
) -> dict[str, Attribute]:
    found = {name: Attribute.checked(name, columns[name], labels) for name in settings.audited}
    if is_ham10000 and not settings.attributes:
        for name in ham10000.ATTRIBUTES:
            if name in columns and name not in map(column_key, found):
                with suppress(UserError):  # it was not asked for
                    found[name] = Attribute.checked(name, columns[name], labels)
    return found


def _class_index(entry: Entry, classes: Classes) -> int:
    key = label_key(entry.label)
    if key in classes.index:
        return classes.index[key]
    if len(findings(key)) > 1 and (index := class_of(key, classes.names)) is not None:
        return index
    merged = [label_key(name) for name in classes.names]  # a test set may say `malignant` where HAM10000 says `mel`
    if key not in merged:
        raise UserError(f"{entry.name} has the label {entry.label!r}, which the training data lacks. Relabel it.")
    return merged.index(key)


def _group_keys(image: _Image, settings: DataSettings) -> list[Hashable]:
    scope = None
    if settings.separate_groups:
        cell = dict(image.entry.cells).get(settings.split_column or settings.leave_out or "", "")
        scope = image.fixed_test, side_of(cell) if settings.split_column else label_key(cell)
    return [image.digest, *((scope, column, group_key(cell)) for column, cell in image.entry.groups)]


def linked_groups(columns: Sequence[Sequence[Any]], rows: int) -> list[int]:
    """Rows that share an id in any column are one group."""
    keys = [
        [row, *((place, key) for place, cells in enumerate(columns) if (key := group_key(str(cells[row]))) is not None)]
        for row in range(rows)
    ]
    return list(_connected(keys).tolist())


def _connected(keys: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """For each row, the first row that a chain of shared keys links it to."""
    first: dict[Hashable, int] = {}
    links = np.array([(row, first.setdefault(key, row)) for row, own in enumerate(keys) for key in own])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(keys), len(keys)))
    component = connected_components(graph, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def _group_names(images: list[_Image], groups: np.ndarray) -> list[str]:
    named: dict[int, str] = {}
    for image, group in zip(images, groups.tolist(), strict=True):
        if image.entry.groups:
            named.setdefault(group, "/".join(value for _, value in image.entry.groups))
    return [named.get(group, images[group].entry.name) for group in groups.tolist()]


_DARK = 64  # of 255: the most that 14 bits in a 16-bit file come to


def notes_on(
    source: Listing,
    entries: Sequence[Entry],
    digests: Sequence[str],
    labels: np.ndarray,
    brightest: Sequence[int],
    classes: Classes,
) -> Iterator[str]:
    if ungrouped := sum(not entry.groups for entry in entries):
        which = "The data has no groups" if ungrouped == len(entries) else f"{ungrouped} images have no group"
        yield (
            f"{which}, so each distinct image is its own group. If one lesion or patient has several images, "
            "splits leak and scores are too high: give a table with --group-column."
        )
    if copies := len(digests) - len(set(digests)):
        yield f"Byte-identical copies of other images: {copies}. Each shares its original's group."
    if conflicts := len(set(zip(digests, labels.tolist(), strict=True))) - len(set(digests)):
        yield f"Byte-identical images that have different classes: {conflicts}."
    texts = {
        "a label": [entry.label for entry in entries],
        "a group": [id for each in entries for _, id in each.groups],
    }
    for kind, written in texts.items():
        if merged := sorted(set(written) - set(spellings(written).values())):
            yield f"Read as other spellings of {kind}: {short_list(map(repr, merged))}."
    if classes.positive is None and (joined := [name for name in classes.names if len(findings(name)) > 1]):
        yield f"Each mix of findings, such as {joined[0]!r}, is a class of its own. For one finding, give --positive."
    if dark := sorted(entry.name for entry, value in zip(entries, brightest, strict=True) if value <= _DARK):
        yield (
            f"Images that are nearly black: {len(dark)} ({short_list(dark, 3)}). If they hold 10 to 14 bits in "
            "16-bit files, few grey levels are left: scale them to the full range first."
        )
    if source.is_ham10000 and len(source.entries) != ham10000.IMAGES:
        yield f"This copy of HAM10000 has {len(source.entries)} of its {ham10000.IMAGES} images."
