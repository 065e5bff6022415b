"""Splits that the user's table or flags give."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
from samples import TINY, class_folders, read_rows, tiny_flags, tiny_settings, with_columns, write_table
from scipy import stats

import kacim
from kacim.cli.main import main
from kacim.data.catalog import load_data
from kacim.data.splits import make_split
from kacim.study.runner import run_study


def side(lesion):
    return ["Training", "TEST", "train", "valid", "test_set"][lesion % 5]


def paths_tested(results):
    return [set(results.predictions(record.run).ids) for record in results.records()]


def sides(data, **settings):
    module = kacim.ImageDataModule(data, image_size=8, validate=False, **settings)
    split = module.split
    return [{module.catalog.paths[row] for row in rows} for rows in (split.train, split.validation, split.test)]


@pytest.mark.slow
def test_a_split_column_is_followed_and_a_leak_is_dropped_and_counted(lesions):
    rows = read_rows(with_columns(lesions, Part=side))
    rows[0]["Part"] = "test"  # one of a training lesion's two images
    table = write_table(Path("more.csv"), [list(rows[0]), *(row.values() for row in rows)])
    expected = [{row["path"] for row in rows if row["Part"].lower()[:2] == start} for start in ("tr", "va", "te")]
    assert sides(table, split_column="part") == [expected[0] - {rows[1]["path"]}, *expected[1:]]
    assert sides(table, split_column="part", separate_groups=True) == expected
    assert sides(table, split_column="part", explore=True)[1:] == [set(), expected[1]]

    results = kacim.run_study(**TINY, data=table, split_column="part", runs=2)
    assert set(results.runs["n_test"]) == {len(expected[2])} and set(results.runs["n_validation"]) == {len(expected[1])}
    assert any("share a group with the test set" in text and ": 1." in text for text in results.summary["warnings"])
    assert results.summary["comparisons"][0]["metrics"]["auroc"]["corrected_interval"] is None
    with pytest.raises(ValueError, match="data differs"):
        kacim.run_study(**TINY, data=with_columns(lesions, Part=side), split_column="part", out=results.path)


def test_split_folders_are_a_column_and_an_unused_split_gets_a_note(lesions, capsys):
    class_folders(Path("set/train"), {"no": 3, "yes": 3})
    class_folders(Path("set/test"), {"no": 1, "yes": 1}, first_seed=50)
    assert sides("set", split_column="split")[2] == {"test/no/0.png", "test/yes/0.png"}
    assert main(["train", *tiny_flags(with_columns(lesions, part=side)), "--prepare"]) == 0
    assert "'part' looks like a split" in capsys.readouterr().err


@pytest.mark.slow
def test_folds_have_a_run_each_and_the_corrected_interval(lesions):
    results = kacim.run_study(**TINY, data=lesions, folds=3)
    baseline, arm = (results.runs[results.runs["arm"] == name] for name in ("baseline", "kacim-0.1"))
    assert len(baseline) == 3 and baseline["n_test"].sum() == 58
    gains = arm["brier"].to_numpy() - baseline["brier"].to_numpy()
    expected = stats.t.interval(0.95, 2, gains.mean(), np.sqrt(gains.var(ddof=1) * (1 / 3 + 1 / 2)))
    assert results.summary["comparisons"][0]["metrics"]["brier"]["corrected_interval"] == pytest.approx(expected)


@pytest.mark.slow
def test_sites_are_the_unit_and_one_with_a_single_class_has_no_auroc(lesions):
    table = with_columns(lesions, site=lambda n: "pure" if n in (1, 2, 4) else "abc"[n // 3 % 3])
    results = kacim.run_study(**TINY, data=table, leave_out="site", lambdas=0.9, lr=0.01)
    assert results.runs["left_out"].tolist() == [site for site in ("a", "b", "c", "pure") for _ in range(2)]
    for row in results.runs.itertuples():
        found = {image["path"] for image in read_rows(results.path / row.folder / "predictions.csv")}
        assert found == {image["path"] for image in read_rows(table) if image["site"] == row.left_out}
        assert np.isnan(row.auroc) == (row.left_out == "pure")

    results = kacim.run_study(**TINY, data=table, leave_out="site", lambdas=0.9, lr=0.01, runs=6)
    by_site = results.runs.pivot_table("auroc", "left_out", "arm")
    gains, (comparison,) = by_site["kacim-0.9"] - by_site["baseline"], results.summary["comparisons"]
    assert comparison["auroc_by_site"] == pytest.approx(gains.to_dict() | {"pure": None}) and gains.std() > 0
    assert comparison["metrics"]["auroc"]["plain_interval"] == pytest.approx(
        stats.ttest_1samp(gains, 0).confidence_interval()
    )
    over_sites = np.clip(stats.ttest_1samp(by_site["baseline"], 0).confidence_interval(), 0, 1)
    assert results.summary["arms"][0]["auroc_interval"] == pytest.approx(over_sites)


def test_explore_scores_training_images_only(lesions):
    (whole,), (explored,) = (
        paths_tested(run_study(tiny_settings(lesions, runs=1, lambdas=0, explore=explore, out=f"out-{explore}")))
        for explore in (False, True)
    )
    assert explored and not explored & whole


@pytest.mark.slow
def test_test_data_is_read_beside_its_table_and_may_number_its_groups_apart(lesions, tmp_path):
    other = samples.lesions(tmp_path / "other", 9)
    for number, file in enumerate(sorted(other.parent.glob("*.png"))):
        samples.write_image(file, 5000 + number)  # the names and groups of training images, with other pixels
    settings = {"runs": 2, "lambdas": 0, "test_data": other, "image_root": lesions.parent}
    shutil.copy(lesions, "train.csv")
    results = run_study(tiny_settings("train.csv", **settings))
    assert paths_tested(results) == [{f"{other}/{row['path']}" for row in read_rows(other)}] * 2
    assert [(record.n_train, record.n_dropped) for record in results.records()] == [(58 - 12, 12)] * 2
    apart = run_study(tiny_settings("train.csv", **settings, separate_groups=True, out="apart"))
    assert [(record.n_train, record.n_dropped) for record in apart.records()] == [(58, 0)] * 2


def test_two_tables_may_share_an_image_root(lesions):
    header, *rows = [["path", "label", "group"], *(row.values() for row in read_rows(lesions))]
    train, test = write_table(Path("a.csv"), [header, *rows[:40]]), write_table(Path("b.csv"), [header, *rows[40:]])
    assert list(map(len, sides(train, test_data=test, image_root=lesions.parent))) == [40, 0, 18]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--folds 3 --split-column part", "each say what is tested"),
        ("--folds 3 --test-fraction 0.3", "each say what is tested"),
        ("--leave-out odd --test-data more.csv", "each say what is tested"),
        ("--split-column part --test-data more.csv", "Exactly one"),
        ("--split-column part --validation-fraction 0.3", "Leave out --validation-fraction"),
        ("--split-column odd", "only exactly 0, 1 and 2"),
        ("--split-column prat", "no column 'prat'"),
        ("--leave-out gap", "no value in the column 'gap'"),
        ("--leave-out label", "fewer than two classes to train on without 'benign'"),
        ("--folds 17", "the 16 groups of 'malignant'. Give --folds 16"),
        ("--separate-groups", "needs a split by group"),
    ],
)
def test_a_split_that_cannot_be_is_refused(lesions, capsys, flags, cause):
    table = with_columns(lesions, part=side, odd=lambda n: n % 2, gap=lambda n: n % 3 or "")
    assert main(["train", *tiny_flags(table), *flags.split()]) == 2
    assert cause in capsys.readouterr().err and not Path("out").exists()


def test_exploring_with_folds_tests_each_training_image_once_and_never_the_test_side():
    class_folders(Path("own/train"), {"benign": 6, "malignant": 6})
    class_folders(Path("own/test"), {"benign": 3, "malignant": 3}, first_seed=100)
    settings = tiny_settings("own", explore=True, folds=3)
    catalog, _ = load_data(settings)
    splits = [make_split(catalog, settings, seed) for seed in range(3)]
    training_rows = [row for row, path in enumerate(catalog.paths) if path.startswith("train/")]
    assert sorted(row for split in splits for row in split.test) == training_rows
    assert all(sorted([*split.train, *split.test]) == training_rows for split in splits)
