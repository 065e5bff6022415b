"""Stratified splits that keep each group on one side."""

from dataclasses import dataclass

import numpy as np

from kacim.config.settings import SplitSettings
from kacim.data.catalog import Catalog
from kacim.data.draws import draws, shuffled
from kacim.errors import UserError


@dataclass(frozen=True)
class Split:
    train: np.ndarray  # rows of the catalog
    test: np.ndarray
    labels: np.ndarray  # for every row of the catalog; --label-noise changes training rows only


def make_split(catalog: Catalog, settings: SplitSettings, seed: int) -> Split:
    labels = catalog.labels
    groups = catalog.groups if settings.split == "group" else np.arange(len(labels))
    if catalog.fixed_test.any():
        is_test = catalog.fixed_test
    elif settings.test_fraction:
        is_test = stratified_sample(labels, groups, settings.test_fraction, "test", seed)
    else:
        is_test = np.zeros(len(labels), bool)
    train, test = np.flatnonzero(~np.isin(groups, groups[is_test])), np.flatnonzero(is_test)
    if settings.explore:
        held = stratified_sample(labels[train], catalog.groups[train], settings.validation_fraction, "explore", seed)
        train, test = train[~held], train[held]
    if settings.train_fraction < 1:
        train = train[~stratified_sample(labels[train], groups[train], 1 - settings.train_fraction, "thin", seed)]
    if len(np.unique(labels[train])) < 2 or (not len(test) and (settings.test_fraction or settings.explore)):
        raise UserError(
            f"{len(labels)} images in {len(np.unique(groups))} groups leave no test image, or fewer than two "
            "classes to train on. Add images, or check --group-column and --test-data."
        )

    noisy = labels.copy()
    wrong = shuffled("noise", seed, train)[: round(settings.label_noise * len(train))]
    classes = len(catalog.description.classes)
    shift = 1 + draws("wrong class", seed, wrong) % np.uint64(classes - 1)
    noisy[wrong] = (labels[wrong] + shift.astype(np.int64)) % classes
    return Split(train, test, noisy)


def validation_split(split: Split, groups: np.ndarray, share: float, seed: int) -> Split:
    """The training side, split again by group. Its labels are all that is known, wrong ones included."""
    held = stratified_sample(split.labels[split.train], groups[split.train], share, "validation", seed)
    train, validation = split.train[~held], split.train[held]
    if min(len(np.unique(split.labels[rows])) for rows in (train, validation)) < 2:
        raise UserError(
            f"{len(split.train)} training images leave fewer than two classes to train or to validate on. "
            "Add images, or leave out --tune."
        )
    return Split(train, validation, split.labels)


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
