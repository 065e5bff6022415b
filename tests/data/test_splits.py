from types import SimpleNamespace

import numpy as np
import pytest

from kacim.config import Settings
from kacim.data.splits import make_split, stratified_folds


def catalog(seed, shares=(0.8, 0.17, 0.03)):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(900), random.integers(1, 4, 900))
    labels = random.choice(len(shares), 900, p=shares)[groups]
    description = SimpleNamespace(classes=shares)
    plain = {"id_groups": groups, "joins_copies": False, "split_column": None, "fixed_test": groups < 0}
    return SimpleNamespace(labels=labels, groups=groups, description=description, **plain)


@pytest.mark.parametrize("share", [0.2, 0.5])
@pytest.mark.parametrize("seed", range(10))
def test_groups_stay_whole_and_classes_are_stratified(seed, share):
    data = catalog(seed)
    split = make_split(data, Settings(test_fraction=share), seed)
    assert sorted([*split.train, *split.test]) == list(range(len(data.labels)))
    assert not set(data.groups[split.train]) & set(data.groups[split.test])
    np.testing.assert_allclose(np.bincount(data.labels[split.test]), share * np.bincount(data.labels), atol=1.5)


def test_seeds_give_every_image_the_same_chance():
    data = catalog(0)
    tested = np.bincount(np.concatenate([make_split(data, Settings(), seed).test for seed in range(200)]))
    assert tested.min() > 65 and tested.max() < 135


def test_a_split_by_image_cuts_through_groups():
    data = catalog(0)
    split = make_split(data, Settings(split="image"), 0)
    assert set(data.groups[split.train]) & set(data.groups[split.test])


def test_thinning_and_wrong_labels_leave_the_test_side_alone():
    data = catalog(0)
    whole, changed = (make_split(data, s, 3) for s in (Settings(), Settings(train_fraction=0.25, label_noise=0.2)))
    np.testing.assert_array_equal(changed.test, whole.test)
    assert set(changed.train) < set(whole.train)
    assert len(changed.train) == pytest.approx(len(whole.train) / 4, abs=4)
    wrong = np.flatnonzero(changed.labels != data.labels)
    assert set(wrong) < set(changed.train) and len(wrong) == round(0.2 * len(changed.train))


def test_training_drops_images_that_share_a_group_with_a_fixed_test_set():
    data = catalog(0)
    data.fixed_test = np.arange(len(data.labels)) % 7 == 0
    split = make_split(data, Settings(), 0)
    np.testing.assert_array_equal(split.test, np.flatnonzero(data.fixed_test))
    assert not set(data.groups[split.train]) & set(data.groups[split.test])


@pytest.mark.parametrize("folds", [2, 5])
def test_folds_test_each_image_once_by_group_and_class(folds):
    data = catalog(folds)
    tests = [make_split(data, Settings(folds=folds), seed).test for seed in range(2 * folds)]
    for repeat in (tests[:folds], tests[folds:]):
        assert sorted(np.concatenate(repeat)) == list(range(len(data.labels)))
        assert sum(len(set(data.groups[rows])) for rows in repeat) == 900
        for rows in repeat:
            np.testing.assert_allclose(np.bincount(data.labels[rows]), np.bincount(data.labels) / folds, atol=3)
    assert not any(np.array_equal(tests[0], rows) for rows in tests[1:])


@pytest.mark.parametrize("seed", range(10))
def test_a_class_with_just_enough_groups_is_in_every_fold(seed):
    groups = np.repeat(np.arange(9), [1, 1, 10, 2, 2, 2, 2, 2, 30])
    assert set(stratified_folds(1 * (groups > 2), groups, 3, seed)[groups <= 2]) == {0, 1, 2}


def test_validation_comes_from_the_training_side_by_group():
    data = catalog(0)
    whole, split = (make_split(data, Settings(validate=validate), 3) for validate in (False, True))
    assert (
        sorted([*split.train, *split.validation]) == whole.train.tolist() and split.test.tolist() == whole.test.tolist()
    )
    assert not set(data.groups[split.train]) & set(data.groups[split.validation])
    assert len(split.validation) == pytest.approx(0.2 * len(whole.train), abs=5)
