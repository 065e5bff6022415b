"""No class is averaged away, and the rim warns only where a score is in doubt."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import photo, save
from samples import tiny_flags
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import kacim
from kacim.audit.auditing import audit_models
from kacim.audit.figures import strongest
from kacim.audit.rim import Rim, cross_fitted_rim
from kacim.audit.sentences import verdicts
from kacim.cli.main import main
from kacim.scoring.predictions import Predictions

NAMES = np.array(["covid", "normal", "pneumonia"])


def table(site_of):
    """Return 900 rows of three classes, whose model raises the score of covid at the site `papers`."""
    generator = np.random.default_rng(0)
    truth = generator.integers(3, size=900)
    site = site_of(truth, generator)
    logits = generator.normal(size=(900, 3)) + np.eye(3)[truth] + np.outer(site == "papers", [4, 0, 0])
    scores = pd.DataFrame(softmax(logits, axis=1), columns=[f"p_{name}" for name in NAMES])
    return scores.assign(y=NAMES[truth], site=site)


def test_a_class_with_a_site_of_its_own_comes_first_and_leaves_no_mean():
    frame = table(lambda truth, _: np.where(truth == 0, "papers", "hospital"))
    results = kacim.run_audit(frame, truth="y", score="p_*", attributes="site", out="out")
    assert verdicts(results.audit)[0].startswith("The attribute site gives the class covid away")
    assert results.summary[["auroc_within", "auroc_balanced"]].isna().all(axis=None)
    by_class = pd.read_csv("out/audit_classes.csv").set_index("class")
    hospital = frame[frame.site == "hospital"]
    assert by_class.auroc_within["normal"] == pytest.approx(roc_auc_score(hospital.y == "normal", hospital.p_normal))
    assert by_class.auroc_alone["covid"] == 1 and np.isnan(by_class.auroc_within["covid"])


def test_the_class_that_loses_most_leads_and_the_mean_is_of_all():
    frame = table(lambda truth, random: np.where((truth == 0) == (random.random(900) < 0.9), "papers", "hospital"))
    results = kacim.run_audit(frame, truth="y", score="p_*", attributes="site")
    pooled = roc_auc_score(frame.y == "covid", frame.p_covid)
    assert verdicts(results.audit)[0].startswith(f"The AUROC for the class covid is {100 * pooled:.0f} over all images")
    assert results.summary.auroc_within[0] == pytest.approx(results.classes.auroc_within.mean())


def test_one_stray_image_does_not_hide_another_classs_shortcut():
    frame = table(lambda truth, random: np.where((truth == 0) == (random.random(900) < 0.9), "papers", "hospital"))
    frame = frame[frame.y != "normal"]
    frame.loc[frame.index[0], ["y", "site"]] = "normal", "its own"
    results = kacim.run_audit(frame, truth="y", score="p_*", attributes="site")
    assert "normal" not in verdicts(results.audit)[0].split(".")[0]


def test_a_rare_class_that_the_rim_gives_away_is_no_luck():
    truth = np.append(np.arange(105) % 2, [2] * 6)
    scores = np.column_stack([np.random.default_rng(0).random((111, 2)), truth == 2])
    control = strongest(Rim(np.arange(111), scores, range(111)).controls(truth))
    assert control.label == 2 and control.gives_away


@pytest.mark.parametrize(("share_of_the_rim", "warns"), [(0, False), (1, True)])
def test_a_telling_rim_warns_only_if_the_model_rests_on_it(share_of_the_rim, warns):
    generator = np.random.default_rng(0)
    truth = np.arange(1000) % 2
    of_rim, of_middle = np.array([[1.5], [1 if warns else 4]]) * truth + generator.normal(size=(2, 1000))
    rim, model = (expit(np.outer(logits, [-1, 1])) for logits in (of_rim, of_middle + share_of_the_rim * of_rim))
    predictions = Predictions(truth, model, classes=["a", "b"], groups=range(1000))
    audit = audit_models({"model": predictions}, {"rim": Rim(np.arange(1000), rim, range(1000))})
    assert audit.rim.worst.control.is_a_concern
    assert audit.rim.is_a_concern == warns != ("no cause for doubt" in verdicts(audit)[0])


@pytest.mark.slow
def test_random_rims_seldom_warn():
    generator = np.random.default_rng(0)
    labels = np.arange(80) % 2
    rims = (cross_fitted_rim(generator.normal(size=(80, 36)), labels, np.arange(80), 2) for _ in range(30))
    assert sum(strongest(rim.controls(labels)).is_a_concern for rim in rims) <= 1


@pytest.mark.slow
def test_files_of_one_class_that_have_their_own_size_are_in_the_report(capsys):
    for seed in range(90):
        save(photo(seed, 32 if seed % 3 else 36), Path("scans", NAMES[seed % 3], f"{seed}.png"))
    warning = "size in pixels alone predicts the class covid, with an AUROC of 100.0"
    assert main(["data", "scans"]) == 0
    assert warning in capsys.readouterr().out
    assert main(["train", *tiny_flags("scans", runs=1), "--lambda", "0"]) == 0
    page = Path("out/report.html").read_text("utf-8")
    assert page.index(warning) < page.index("The classifier has an AUROC")
