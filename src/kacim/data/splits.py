"""Splits that keep each group on one side: stratified at random, in folds, or as the user's columns say.

Every random choice comes from `draws`, so a seed gives the same split with any version of any library.
"""

import hashlib
import heapq
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kacim.config.settings import SplitSettings
from kacim.data.catalog import Catalog
from kacim.plumbing.errors import UserError
from kacim.tables.groups import FEW_GROUPS
from kacim.tables.spelling import side_of

_NO_ROWS = np.zeros(0, np.int64)
_NO_FOLD = -1
_LARGEST_SHARE_OF_A_SET = 0.75
_COPIES_ADVICE = (
    "Copies and other views of one thing, such as a video's frames, stay on one side, and `kacim data` lists them. "
    "Add images of other things, or if they are not one thing, give --no-group-copies."
)

# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014).
_SPLITMIX_STEP = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # a shift and a factor each
_SPLITMIX_LAST_SHIFT = 31


@dataclass(frozen=True)
class Split:
    """One seed's three sides, as rows of the catalog."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    labels: np.ndarray  # for every row of the catalog; --label-noise leaves the test side alone
    dropped: int = 0  # images on no side, because they share a group with another side
    left_out: str | None = None  # the value of --leave-out that is tested
    remembered: int = 0  # images that are not tested or validated on, as the starting weights trained on their group


class _HeldOut(NamedTuple):
    """The images that are kept from training."""

    is_test: np.ndarray  # (n,)
    is_validation: np.ndarray  # (n,) true only where --split-column says so
    left_out: str | None = None


def make_split(catalog: Catalog, settings: SplitSettings, seed: int) -> Split:
    """Return the split of one seed."""
    labels = catalog.labels
    groups = catalog.groups if settings.split == "group" else np.arange(len(labels))
    split = _disjoint_sides(_held_out(catalog, groups, settings, seed), labels, groups)

    if settings.explore and settings.folds:
        is_in_fold = _tested_fold(catalog, split.train, groups, settings.folds, seed)
        split = replace(split, train=split.train[~is_in_fold], test=split.train[is_in_fold])
    elif settings.explore:
        split = _testing_on_validation(split, catalog.groups, settings.validation_fraction, seed)
    if settings.trap is not None and settings.nuisance:
        split = replace(split, train=_trapped(catalog, settings.nuisance, split.train, settings.trap, seed))
    if settings.train_fraction < 1:
        train = split.train
        is_unused = stratified_sample(labels[train], groups[train], 1 - settings.train_fraction, "thin", seed)
        split = replace(split, train=train[~is_unused])
    _check_sides(split, groups, settings, catalog)

    split = _with_wrong_labels(split, settings.label_noise, len(catalog.description.classes), seed)
    if settings.validate:
        split = with_validation(split, catalog, settings.validation_fraction, seed)
    return split


def with_validation(split: Split, catalog: Catalog, share: float, seed: int) -> Split:
    """Return the split with a part of its training side held out to validate, unless it has such a part already.

    The labels of that part may be wrong ones too.
    """
    if len(split.validation) == 0:
        train = split.train
        is_held_out = stratified_sample(split.labels[train], catalog.groups[train], share, "validation", seed)
        split = replace(split, train=train[~is_held_out], validation=train[is_held_out])
    if _count_distinct(split.labels[split.train]) < 2 or _count_distinct(split.labels[split.validation]) < 2:
        raise UserError(
            f"{len(split.train)} training and {len(split.validation)} validation images leave fewer than two classes "
            "on one side. Add images, or do without validation and --tune." + advice_on_few_groups(catalog)
        )
    return split


def without_remembered(split: Split, groups: np.ndarray, is_remembered: np.ndarray) -> Split:
    """Return the split without the held-out groups that have an image which the starting weights were trained on."""
    is_new = ~np.isin(groups, groups[is_remembered])
    test = split.test[is_new[split.test]]
    validation = split.validation[is_new[split.validation]]
    for rows, kept in ((split.test, test), (split.validation, validation)):
        if len(rows) > 0 and len(kept) == 0:
            raise UserError(
                "--weights was trained on every held-out image, or on others of its group, so there can be no score. "
                "Add new images, or train a model with no score, by `kacim train --test-fraction 0` with no validation."
            )
    count = len(split.test) - len(test) + len(split.validation) - len(validation)
    return replace(split, test=test, validation=validation, remembered=split.remembered + count)


def counts_by_nuisance(catalog: Catalog, nuisance: str, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how many of `rows` have each value of the nuisance and each class, (values, classes)."""
    subgroups = catalog.attributes[nuisance].subgroups()
    counts = np.zeros((len(subgroups.names), len(catalog.description.classes)), np.int64)
    np.add.at(counts, (subgroups.indices[rows], labels[rows]), 1)
    return counts


def _count_distinct(values: np.ndarray) -> int:
    return len(np.unique(values))


def _held_out(catalog: Catalog, groups: np.ndarray, settings: SplitSettings, seed: int) -> _HeldOut:
    """Return the test side, and any validation part that the user gave."""
    if column := settings.split_column or catalog.split_column:
        return _held_out_by_column(catalog, column, settings)

    left_out = None
    if settings.leave_out:
        is_test, left_out = _left_out_value(catalog, settings.leave_out, seed)
    elif settings.folds and not settings.explore:
        is_test = _tested_fold(catalog, np.arange(len(groups)), groups, settings.folds, seed)
    elif catalog.fixed_test.any() or settings.test_fraction == 0:
        is_test = catalog.fixed_test
    else:
        is_test = stratified_sample(catalog.labels, groups, settings.test_fraction, "test", seed)
    return _HeldOut(is_test, is_validation=np.zeros_like(is_test), left_out=left_out)


def _held_out_by_column(catalog: Catalog, column: str, settings: SplitSettings) -> _HeldOut:
    sides = np.array([side_of(cell) for cell in catalog.columns[column]])
    is_test = sides == "test"
    is_validation = sides == "val"
    if not is_test.any() and not catalog.fixed_test.any():
        is_test, is_validation = is_validation, is_test
    if is_test.any() == catalog.fixed_test.any():
        raise UserError(f"Exactly one of --split-column {column} and --test-data must have test images.")
    if settings.train_on_validation:
        is_validation[:] = False
    if is_validation.any() and settings.changed("validation_fraction"):
        raise UserError(f"The split in {column!r} has the validation images. Leave out --validation-fraction.")
    return _HeldOut(is_test | catalog.fixed_test, is_validation)


def _left_out_value(catalog: Catalog, column: str, seed: int) -> tuple[np.ndarray, str]:
    """Return a mask (n,) of the value that this seed tests, and that value. Seeds take the values in turn."""
    names, values = catalog.classes_of(column)
    if len(names) < 2:
        raise UserError(f"--leave-out {column} has the single value {names[0]!r}. It needs two.")
    tested = seed % len(names)
    return values == tested, names[tested]


def _tested_fold(catalog: Catalog, rows: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return a mask of the `rows` in the fold that this seed tests. Every `folds` seeds, the folds are drawn anew."""
    for name, group_count in groups_by_class(catalog, rows, groups).items():
        if group_count < folds:
            remedy = f"Give --folds {group_count}" if group_count > 1 else "Add images, or leave that class out"
            message = f"--folds {folds} is more than the {group_count} groups of {name!r}. {remedy}."
            raise UserError(message + advice_on_few_groups(catalog))
    repeat, fold = divmod(seed, folds)
    return stratified_folds(catalog.labels[rows], groups[rows], folds, repeat) == fold


def groups_by_class(catalog: Catalog, rows: np.ndarray, groups: np.ndarray) -> dict[str, int]:
    """Return how many of the `groups` (n,) each class has among the `rows`."""
    labels = catalog.labels[rows]
    names = catalog.description.classes
    return {name: _count_distinct(groups[rows[labels == label]]) for label, name in enumerate(names)}


def _disjoint_sides(held_out: _HeldOut, labels: np.ndarray, groups: np.ndarray) -> Split:
    """Return sides that share no group. The test side has the first claim on a group, and training the second."""
    in_untested_group = ~np.isin(groups, groups[held_out.is_test])
    test = np.flatnonzero(held_out.is_test)
    train = np.flatnonzero(in_untested_group & ~held_out.is_validation)
    in_untrained_group = ~np.isin(groups, groups[train])
    validation = np.flatnonzero(held_out.is_validation & in_untested_group & in_untrained_group)
    dropped = len(labels) - len(train) - len(validation) - len(test)
    return Split(train, validation, test, labels, dropped, held_out.left_out)


def _testing_on_validation(split: Split, groups: np.ndarray, share: float, seed: int) -> Split:
    """Return the split of `--explore`, in which validation images stand in for the test side."""
    if len(split.validation) > 0:
        return replace(split, test=split.validation, validation=_NO_ROWS)
    train = split.train
    is_held_out = stratified_sample(split.labels[train], groups[train], share, "explore", seed)
    return replace(split, train=train[~is_held_out], test=train[is_held_out])


def _trapped(catalog: Catalog, nuisance: str, rows: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return `rows` with only `share` of each pair of value and label that is rarer than independence predicts."""
    labels = catalog.labels
    values = catalog.attributes[nuisance].subgroups().indices
    counts = counts_by_nuisance(catalog, nuisance, rows, labels)
    # Independence predicts (the value's count) × (the label's count) / n. Times n, the comparison is exact.
    is_rare = counts * len(rows) < np.outer(counts.sum(axis=1), counts.sum(axis=0))

    is_kept = np.ones(len(labels), bool)
    for value, label in np.argwhere(is_rare):
        pair_rows = rows[(values[rows] == value) & (labels[rows] == label)]
        kept_count = round(share * len(pair_rows))
        is_kept[shuffled("trap", seed, pair_rows)[kept_count:]] = False
    return rows[is_kept[rows]]


def _check_sides(split: Split, groups: np.ndarray, settings: SplitSettings, catalog: Catalog) -> None:
    """Refuse a split that can't be trained on, or that lacks the test images which were asked for."""
    can_train = _count_distinct(split.labels[split.train]) >= 2
    needs_test_images = settings.test_fraction > 0 or settings.explore
    lacks_test_images = needs_test_images and len(split.test) == 0
    if can_train and not lacks_test_images:
        _require_no_giant_set(split, catalog)
        return
    without = f" without {split.left_out!r}" if split.left_out else ""
    message = (
        f"{len(groups)} images in {_count_distinct(groups)} groups leave no test image, or fewer than two classes "
        f"to train on{without}. Add images, or check --group-column."
    )
    if split.dropped:
        message += f" {split.dropped} share a group with the test side: if not truly, give --separate-groups."
    raise UserError(message + advice_on_few_groups(catalog))


def _require_no_giant_set(split: Split, catalog: Catalog) -> None:
    """Refuse a split in which copies have made one group of most images, so that one side is only what is left over."""
    largest = np.bincount(catalog.groups).max()
    is_from_copies = largest > 2 * np.bincount(catalog.id_groups).max()
    if is_from_copies and len(split.test) > 0 and largest > _LARGEST_SHARE_OF_A_SET * len(catalog.groups):
        raise UserError(f"{largest} of the {len(catalog.groups)} images are one group. {_COPIES_ADVICE}")


def advice_on_few_groups(catalog: Catalog) -> str:
    """Return a sentence to add to a refusal whose cause may be how the groups were formed, or nothing."""
    if catalog.joins_copies:
        return f" {_COPIES_ADVICE}"
    count = _count_distinct(catalog.groups)
    if count >= FEW_GROUPS or count == len(catalog.groups):
        return ""
    return " If the groups are no patients, give --group-column none."


def _with_wrong_labels(split: Split, share: float, class_count: int, seed: int) -> Split:
    """Return the split with `share` of its training and validation labels changed to another class at random."""
    rows = np.concatenate([split.train, split.validation])
    wrong_rows = shuffled("noise", seed, rows)[: round(share * len(rows))]
    shifts = 1 + draws("wrong class", seed, wrong_rows) % np.uint64(class_count - 1)  # from 1 to class_count − 1
    labels = split.labels.copy()
    labels[wrong_rows] = (labels[wrong_rows] + shifts.astype(np.int64)) % class_count
    return replace(split, labels=labels)


def stratified_folds(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each row's fold, (n,).

    Rare classes go first. Each of a class's groups, in a random order, joins the fold with the fewest images of that
    class. scikit-learn's StratifiedGroupKFold gives other folds from version to version, and a results folder must not.
    """
    group_ids, group_of_row = np.unique(groups, return_inverse=True)
    random_order = _random_order("folds", seed, group_ids)
    fold_of_group = np.full(len(group_ids), _NO_FOLD)
    for label in _rare_classes_first(labels):
        sizes = np.bincount(group_of_row[labels == label], minlength=len(group_ids))  # in images of this class
        fold_of_row = fold_of_group[group_of_row]

        # The heap's top is the fold with the fewest images of this class, or in a tie the fewest of all classes.
        heap: list[tuple[int, int, int]] = []
        for fold in range(folds):
            of_class = int(sizes[fold_of_group == fold].sum())
            in_all = int((fold_of_row == fold).sum())
            heapq.heappush(heap, (of_class, in_all, fold))

        is_waiting = (fold_of_group == _NO_FOLD) & (sizes > 0)
        for group in random_order[is_waiting[random_order]]:
            of_class, in_all, fold = heap[0]
            fold_of_group[group] = fold
            heapq.heapreplace(heap, (of_class + sizes[group], in_all + sizes[group], fold))
    return fold_of_group[group_of_row]


def stratified_sample(labels: np.ndarray, groups: np.ndarray, share: float, purpose: str, seed: int) -> np.ndarray:
    """Return a mask (n,) that takes whole groups at random, until it has about `share` of each class.

    Rare classes choose first. A class in two or more groups lands on both sides, as far as groups that it
    shares with rarer classes allow; a class in one group is not taken.
    """
    group_ids, group_of_row = np.unique(groups, return_inverse=True)
    random_order = _random_order(purpose, seed, group_ids)
    is_taken = np.zeros(len(group_ids), bool)
    is_undecided = np.ones(len(group_ids), bool)
    for label in _rare_classes_first(labels):
        sizes = np.bincount(group_of_row[labels == label], minlength=len(group_ids))  # in images of this class
        is_candidate = is_undecided & (sizes > 0)
        candidates = random_order[is_candidate[random_order]]
        count = _how_many_to_take(sizes[candidates], sizes[is_taken].sum(), sizes.sum(), share)
        is_taken[candidates[:count]] = True
        is_undecided[candidates] = False
    return is_taken[group_of_row]


def _how_many_to_take(sizes: np.ndarray, taken_already: int, class_size: int, share: float) -> int:
    """Return how many of the first groups, with these `sizes`, bring a sample closest to `share` of a class."""
    reached = taken_already + np.concatenate([[0], np.cumsum(sizes)])  # with no group, with one, with two…
    miss = np.abs(reached - share * class_size)
    # No miss is as large as the class. So taking nothing of it loses to any other choice, except taking all of it.
    miss[reached == 0] += class_size
    miss[reached == class_size] += 3 * class_size
    return int(np.argmin(miss))


def _rare_classes_first(labels: np.ndarray) -> np.ndarray:
    return np.argsort(np.bincount(labels), kind="stable")


def draws(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    """Return a random uint64 for each whole number in `items`: SplitMix64's output at that position.

    Each purpose, seed and epoch has a stream of its own, and an item's draw does not depend on the other items.
    """
    stream = hashlib.sha256(f"{purpose} {seed} {epoch}".encode()).digest()
    start = np.uint64(int.from_bytes(stream[:8], "big"))
    state = start + items.astype(np.uint64) * np.uint64(_SPLITMIX_STEP)
    for shift, factor in _SPLITMIX_ROUNDS:
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(_SPLITMIX_LAST_SHIFT))


def shuffled(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    """Return the whole numbers `items` in a random order."""
    return items[_random_order(purpose, seed, items, epoch)]


def _random_order(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    """Return the positions of `items` in a random order."""
    return np.argsort(draws(purpose, seed, items, epoch), kind="stable")
