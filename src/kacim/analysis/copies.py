"""A study's sets of copies: those that study.json stores for its splits, and their list in copies.csv."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from kacim.data.catalog import Catalog
from kacim.plumbing.errors import short_list
from kacim.results.folder import ResultsFolder
from kacim.tables.groups import first_alike
from kacim.tables.writing import csv_text, read_back

_FILE = "copies.csv"
_HEADER = ("set", "path", "label")
_HASH_DIGITS = 16
_MOST_SETS_NAMED = 10
_MOST_PATHS_OF_A_SET = 4


class Copy(NamedTuple):
    """An image that has a copy."""

    path: str
    label: str

    def __str__(self) -> str:
        return f"{self.path} ({self.label})"


def copies_in(catalog: Catalog) -> list[list[Copy]]:
    """Return each of the catalog's sets of copies."""
    sets = catalog.traits.sets_of_copies(catalog.paths) if catalog.traits else []
    return [[Copy(catalog.paths[row], catalog.classes.names[catalog.labels[row]]) for row in rows] for rows in sets]


def copies_to_store(catalog: Catalog) -> list[list[str]]:
    """Return the catalog's sets as `Study.copies` has them."""
    sets = catalog.traits.sets_of_copies(catalog.digests) if catalog.traits else []
    return [[catalog.digests[row][:_HASH_DIGITS] for row in rows] for rows in sets]


def with_stored_copies(catalog: Catalog, results: ResultsFolder) -> Catalog:
    """Return the catalog with the sets that a folder's splits keep together, if it has any such."""
    if results.study.copies is not None:
        return _with_sets(catalog, results.study.copies, [digest[:_HASH_DIGITS] for digest in catalog.digests])
    if results.study.settings.group_copies:  # a folder of 0.2 has them only in its list
        paths = [[copy.path for copy in copies] for copies in listed_copies(results)]
        return _with_sets(catalog, paths, catalog.paths)
    return catalog


def _with_sets(catalog: Catalog, sets: Sequence[Sequence[str]], names: Sequence[str]) -> Catalog:
    """Return the catalog with `sets`, whose members are called as in `names`, which has a name for each row."""
    numbers = {name: number for number, members in enumerate(sets) for name in members}
    return catalog.with_copies_together(first_alike([numbers.get(name, np.nan) for name in names]))


def list_copies(results: ResultsFolder, catalog: Catalog) -> None:
    """Write copies.csv, which has a row for each image that has a copy, unless the images are too many to tell."""
    if catalog.traits is not None:
        rows = [[number, *copy] for number, copies in enumerate(copies_in(catalog), start=1) for copy in copies]
        results.output.write(_FILE, csv_text(_HEADER, rows))


def listed_copies(results: ResultsFolder) -> list[list[Copy]]:
    """Return the sets in a folder's copies.csv. There are none if it is missing or damaged."""
    sets: dict[str, list[Copy]] = {}
    with suppress(FileNotFoundError, ValueError):
        for number, path, label in read_back(results.path / _FILE, _HEADER).itertuples(index=False):
            sets.setdefault(number, []).append(Copy(path, label))
    return list(sets.values())


def first_of_each_set(sets: Sequence[Sequence[Copy]]) -> Mapping[str, str]:
    """Return, for the path of each image that has a copy, the first path of its set."""
    return {copy.path: copies[0].path for copies in sets for copy in copies}


def lines_on_conflicts(sets: Sequence[Sequence[Copy]]) -> list[str]:
    """Return a count of the sets whose images have different labels and a line for each of the first, or nothing."""
    conflicting = [_with_labels_first(copies) for copies in sets if len({copy.label for copy in copies}) > 1]
    if not conflicting:
        return []
    return [f"Sets of copies that have different labels: {len(conflicting)}.", *lines_of_sets(conflicting)]


def _with_labels_first(copies: Sequence[Copy]) -> list[Copy]:
    """Return a set with one image of each label at its start, so that a short list shows the conflict."""
    of_each_label = {copy.label: copy for copy in reversed(copies)}.values()
    return sorted(copies, key=lambda copy: copy not in of_each_label)


def lines_of_sets(sets: Sequence[Sequence[object]]) -> list[str]:
    """Return a line for each of the first sets, and one that counts the rest."""
    lines = [short_list(members, _MOST_PATHS_OF_A_SET) for members in sets[:_MOST_SETS_NAMED]]
    if len(sets) > _MOST_SETS_NAMED:
        lines.append(f"and {len(sets) - _MOST_SETS_NAMED} more sets")
    return lines
