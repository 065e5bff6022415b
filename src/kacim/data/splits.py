"""Splits that keep each group on one side: stratified at random, in folds, or as the user's columns say."""

import hashlib
import heapq
from dataclasses import dataclass, replace

import numpy as np

from kacim.config.settings import SplitSettings
from kacim.data.catalog import Catalog
from kacim.plumbing.errors import UserError
from kacim.tables.spelling import side_of

_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Split:
    train: np.ndarray  # rows of the catalog
    validation: np.ndarray
    test: np.ndarray
    labels: np.ndarray  # for every row of the catalog; --label-noise leaves the test side alone
    dropped: int = 0  # images on no side, because they share a group with another side
    left_out: str | None = None  # the value of --leave-out that is tested


def make_split(catalog: Catalog, settings: SplitSettings, seed: int) -> Split:
    labels = catalog.labels
    groups = catalog.groups if settings.split == "group" else np.arange(len(labels))
    is_test, is_validation, left_out = _sides(catalog, groups, settings, seed)
    untested = ~np.isin(groups, groups[is_test])
    train, test = np.flatnonzero(untested & ~is_validation), np.flatnonzero(is_test)
    validation = np.flatnonzero(untested & is_validation & ~np.isin(groups, groups[train]))
    dropped = len(labels) - len(train) - len(validation) - len(test)
    if settings.explore and len(validation):
        test, validation = validation, _NO_ROWS
    elif settings.explore:
        held = stratified_sample(labels[train], catalog.groups[train], settings.validation_fraction, "explore", seed)
        train, test = train[~held], train[held]
    if settings.trap is not None and settings.nuisance:
        train = _trapped(catalog, settings.nuisance, train, settings.trap, seed)
    if settings.train_fraction < 1:
        train = train[~stratified_sample(labels[train], groups[train], 1 - settings.train_fraction, "thin", seed)]
    if len(np.unique(labels[train])) < 2 or (not len(test) and (settings.test_fraction or settings.explore)):
        raise UserError(
            f"{len(labels)} images in {len(np.unique(groups))} groups leave no test image, or fewer than two classes "
            f"to train on{f' without {left_out!r}' if left_out else ''}. Add images, or check --group-column."
            + f" {dropped} share a group with the test side: if not truly, give --separate-groups."
            * bool(dropped)
        )

    noisy, known = labels.copy(), np.concatenate([train, validation])
    wrong = shuffled("noise", seed, known)[: round(settings.label_noise * len(known))]
    classes = len(catalog.description.classes)
    shift = 1 + draws("wrong class", seed, wrong) % np.uint64(classes - 1)
    noisy[wrong] = (labels[wrong] + shift.astype(np.int64)) % classes
    split = Split(train, validation, test, noisy, dropped, left_out)
    return with_validation(split, catalog.groups, settings.validation_fraction, seed) if settings.validate else split


def counts_by_nuisance(catalog: Catalog, nuisance: str, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(values, classes), of those rows."""
    names, values = catalog.nuisance(nuisance)
    shape = len(names), len(catalog.description.classes)
    return np.bincount(values[rows] * shape[1] + labels[rows], minlength=shape[0] * shape[1]).reshape(shape)


def _trapped(catalog: Catalog, nuisance: str, rows: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Keep `share` of each pair of value and label that is rarer than independence predicts."""
    counts, values = counts_by_nuisance(catalog, nuisance, rows, catalog.labels), catalog.nuisance(nuisance).indices
    kept = np.ones(len(values), bool)
    for value, label in np.argwhere(counts * len(rows) < np.outer(counts.sum(1), counts.sum(0))):
        own = shuffled("trap", seed, rows[(values[rows] == value) & (catalog.labels[rows] == label)])
        kept[own[round(share * len(own)) :]] = False
    return rows[kept[rows]]


def _sides(
    catalog: Catalog, groups: np.ndarray, settings: SplitSettings, seed: int
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Masks of the test side and of a validation part that the user gave, and the value that is left out."""
    labels, nothing = catalog.labels, np.zeros(len(catalog.labels), bool)
    if column := settings.split_column:
        sides = np.array([side_of(cell) for cell in catalog.columns[column]])
        if (sides == "test").any() == catalog.fixed_test.any():
            raise UserError(f"Exactly one of --split-column {column} and --test-data must have test images.")
        if (sides == "val").any() and settings.changed("validation_fraction"):
            raise UserError(f"--split-column {column} has the validation images. Leave out --validation-fraction.")
        return (sides == "test") | catalog.fixed_test, sides == "val", None
    if settings.leave_out:
        names, values = catalog.classes_of(settings.leave_out)
        if len(names) < 2:
            raise UserError(f"--leave-out {settings.leave_out} has the single value {names[0]!r}. It needs two.")
        return values == seed % len(names), nothing, names[seed % len(names)]
    if settings.folds:
        repeat, fold = divmod(seed, settings.folds)
        for label, name in enumerate(catalog.description.classes):
            if (count := len(np.unique(groups[labels == label]))) < settings.folds:
                remedy = f"Give --folds {count}" if count > 1 else "Add images, or leave that class out"
                raise UserError(f"--folds {settings.folds} is more than the {count} groups of {name!r}. {remedy}.")
        return stratified_folds(labels, groups, settings.folds, repeat) == fold, nothing, None
    if catalog.fixed_test.any() or not settings.test_fraction:
        return catalog.fixed_test, nothing, None
    return stratified_sample(labels, groups, settings.test_fraction, "test", seed), nothing, None


def with_validation(split: Split, groups: np.ndarray, share: float, seed: int) -> Split:
    """A part of the training side validates, unless one does already. Its labels may be wrong ones too."""
    if not len(split.validation):
        held = stratified_sample(split.labels[split.train], groups[split.train], share, "validation", seed)
        split = replace(split, train=split.train[~held], validation=split.train[held])
    if min(len(np.unique(split.labels[rows])) for rows in (split.train, split.validation)) < 2:
        raise UserError(
            f"{len(split.train)} training and {len(split.validation)} validation images leave fewer than two classes "
            "on one side. Add images, or do without validation and --tune."
        )
    return split


def stratified_folds(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Rare classes first, each group in a random order joins the fold with the least of its class.

    scikit-learn's StratifiedGroupKFold gives other folds from version to version, and a results folder must not.
    """
    ids, group_of = np.unique(groups, return_inverse=True)
    fold_of, order = np.full(len(ids), -1), np.argsort(draws("folds", seed, ids), kind="stable")
    for label in np.argsort(np.bincount(labels), kind="stable"):
        sizes = np.bincount(group_of[labels == label], minlength=len(ids))
        placed = fold_of[group_of]
        heap = sorted((int(sizes[fold_of == fold].sum()), int((placed == fold).sum()), fold) for fold in range(folds))
        for group in order[((fold_of < 0) & (sizes > 0))[order]]:
            own, whole, fold_of[group] = heap[0]
            heapq.heapreplace(heap, (own + sizes[group], whole + sizes[group], fold_of[group]))
    return fold_of[group_of]


def stratified_sample(labels: np.ndarray, groups: np.ndarray, share: float, purpose: str, seed: int) -> np.ndarray:
    """A mask that takes whole groups at random, until it has about `share` of each class.

    Rare classes choose first. A class in two or more groups lands on both sides, as far as groups that it
    shares with rarer classes allow; a class in one group is not taken.
    """
    ids, group_of = np.unique(groups, return_inverse=True)
    taken = np.zeros(len(ids), bool)
    undecided = np.ones(len(ids), bool)
    order = np.argsort(draws(purpose, seed, ids), kind="stable")
    for label in np.argsort(np.bincount(labels), kind="stable"):
        sizes = np.bincount(group_of[labels == label], minlength=len(ids))
        candidates = order[(undecided & (sizes > 0))[order]]
        reached = sizes[taken].sum() + np.concatenate([[0], np.cumsum(sizes[candidates])])
        whole = sizes.sum()
        miss = np.abs(reached - share * whole) + whole * (reached == 0) + 3 * whole * (reached == whole)
        taken[candidates[: np.argmin(miss)]] = True
        undecided[candidates] = False
    return taken[group_of]


def draws(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    """A uint64 for each whole number in `items`: SplitMix64's output at that position."""
    start = int.from_bytes(hashlib.sha256(f"{purpose} {seed} {epoch}".encode()).digest()[:8], "big")
    mixed = np.uint64(start) + items.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def shuffled(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    return items[np.argsort(draws(purpose, seed, items, epoch), kind="stable")]
