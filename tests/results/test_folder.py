import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kacim.config import Settings
from kacim.config.arms import BASELINE, Run
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.errors import UserError
from kacim.results.folder import CURVES, ResultsFolder
from kacim.results.records import DataDescription, RunRecord, Study
from kacim.scoring.predictions import Predictions

STORED = Path(__file__).parents[1] / "stored"
OUT = Path("out")
NUISANCE = "the nuisance values of --test-data"
STUDY = Study(Settings().identity() | {"test_data": None}, DataDescription("set", 4, 4, {"a": 2, "=b": 2}, "=b", "."))
RUN = Run(BASELINE, 0)


def test_a_check_is_no_part_of_the_name_but_a_mismatch_is_refused():
    study = replace(STUDY, checks={NUISANCE: "1111"})
    assert study.default_folder == STUDY.default_folder
    ResultsFolder.join(OUT, study)
    assert ResultsFolder.join(OUT, study).study.checks == {NUISANCE: "1111"}
    with pytest.raises(UserError, match=f"differs from this one in {NUISANCE}.*another --out"):
        ResultsFolder.join(OUT, replace(STUDY, checks={NUISANCE: "2222"}))
    assert ResultsFolder.join(OUT, STUDY).study.checks == {NUISANCE: "1111"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_that_lacks_a_check_takes_it_on_and_keeps_the_rest(version):
    shutil.copytree(STORED / f"format-{version}" / "results", OUT)
    before = json.loads((OUT / "study.json").read_bytes())
    study = ResultsFolder.open(OUT).study
    ResultsFolder.join(OUT, replace(study, checks={NUISANCE: "1111"}))
    ResultsFolder.join(OUT, replace(study, checks={"the rims": "3333"}))

    after = json.loads((OUT / "study.json").read_bytes())
    assert ResultsFolder.open(OUT).study.checks == {NUISANCE: "1111", "the rims": "3333"}
    assert all(after[key] == before[key] for key in ("settings",))
    with pytest.raises(UserError, match=NUISANCE):
        ResultsFolder.join(OUT, replace(study, checks={NUISANCE: "2222"}))


def save_run(validation):
    results = ResultsFolder.join(OUT, STUDY)
    record = RunRecord(RUN, settings=STUDY.identity, n_train=2, n_test=0, steps=1)
    results.save(record, dict.fromkeys(CURVES, (0.5,)), None, validation=validation)
    return results


def test_validation_predictions_come_back_as_they_were_saved():
    probabilities = np.array([[0.3, 0.7], [0.9, 0.1]], dtype=np.float32)
    results = save_run(Predictions(np.array([1, 0]), probabilities, ids=["z.png", "y.png"], groups=["one", "two"]))
    validation = results.validation(RUN)
    assert (validation.ids, validation.groups) == (["y.png", "z.png"], ["two", "one"])
    assert validation.truth.tolist() == [0, 1]
    np.testing.assert_array_equal(validation.scores.astype(np.float32), probabilities[::-1])


def test_a_run_without_validation_predictions_has_none():
    assert save_run(None).validation(RUN) is None


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text(file.read_text().replace("0.7", "0.6"))])
def test_damaged_validation_predictions_are_refused_and_the_run_is_unfinished(damage):
    results = save_run(Predictions(np.array([1]), np.array([[0.3, 0.7]]), ids=["z.png"], groups=["one"]))
    assert results.record(RUN).finished
    damage(OUT / RUN.folder / "validation.csv")
    with pytest.raises(Damaged, match=r"validation\.csv is missing or damaged"):
        results.validation(RUN)
    assert not results.record(RUN).finished


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["comparisons.csv", "copies.csv", "figures/rim.png", "figures/ranking.pdf"])
def test_a_newer_name_in_a_folder_without_marks_is_the_users_file(version, name):
    shutil.copytree(STORED / f"format-{version}" / "results", OUT)
    (OUT / "figures").mkdir()
    (OUT / name).write_text("mine")
    output = ResultsFolder.open(OUT).output
    output.remove(name)
    with pytest.raises(UserError, match="did not write"):
        output.claim(name)
    assert (OUT / name).read_text() == "mine"
