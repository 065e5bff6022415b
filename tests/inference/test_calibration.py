"""The fit and the threshold, on scores whose truth is known."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from kacim.inference.calibration import Calibration, Goal, choose_threshold, fit_calibration, logarithms
from kacim.scoring.predictions import decide

UNCHANGED = Calibration(1.0, [0.0, 0.0])


def two_classes(logits):
    return special.log_softmax(np.column_stack([np.zeros(len(logits)), logits]), axis=1)


@pytest.mark.parametrize("scale", [0.05, 1, 15])
def test_two_classes_get_a_logistic_regression_on_the_logit(scale):
    truth = np.repeat([0, 1], [15_000, 5000])
    logits = scale * np.random.default_rng(0).normal(truth + 1).clip(-5, 5)
    regression = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(logits[:, None] / scale, truth)
    calibrated = fit_calibration(two_classes(logits), truth)(two_classes(logits))
    assert calibrated == pytest.approx(regression.predict_proba(logits[:, None] / scale), abs=2e-3)


def test_an_accurate_model_of_many_small_classes_is_not_made_timid():
    generator = np.random.default_rng(0)
    truth = np.repeat(np.arange(100), 5)
    fitted_on, new = (special.log_softmax(4.5 * generator.normal(4.5 * np.eye(100)[truth]), axis=1) for _ in range(2))
    calibrated = fit_calibration(fitted_on, truth)(new)
    assert calibrated.max(axis=1).mean() == pytest.approx(np.mean(calibrated.argmax(axis=1) == truth), abs=0.02)


def test_a_temperature_and_shifted_class_shares_are_recovered():
    generator = np.random.default_rng(0)
    true_logits = generator.normal(0, 2, (20_000, 4))
    truth = (true_logits + generator.gumbel(size=true_logits.shape)).argmax(axis=1)
    distorted = special.log_softmax(3 * true_logits + [4, 0, -2, 1], axis=1)
    calibration = fit_calibration(distorted, truth)
    assert calibration.slope == pytest.approx(1 / 3, rel=0.03)
    assert calibration(distorted) == pytest.approx(special.softmax(true_logits, axis=1), abs=0.03)


def test_classes_that_separate_perfectly_are_left_as_they_are():
    truth = np.repeat([0, 1], [38, 18])
    scores = logarithms(np.eye(2)[truth])
    calibration = fit_calibration(scores, truth)
    assert calibration.slope == pytest.approx(1) and calibration.biases == pytest.approx([0, 0])
    for name in ("sensitivity", "specificity"):
        threshold = choose_threshold(scores, truth, np.arange(56), calibration, Goal(name, 0.9))
        assert np.array_equal(decide(calibration(scores), threshold), truth)


def test_reversed_or_constant_scores_keep_a_positive_slope():
    truth = np.repeat([0, 1], 30)
    logits = np.random.default_rng(0).normal(-truth)
    calibrated = fit_calibration(two_classes(logits), truth)(two_classes(logits))
    assert roc_auc_score(truth, calibrated[:, 1]) == pytest.approx(roc_auc_score(truth, logits))
    constant = two_classes(np.full(60, 3.0))
    assert fit_calibration(constant, truth)(constant) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("rate", "fewest"), [(0.95, 19), (0.9, 9), (0.8, 4), (0.99, 99), (0.97, 33), (0.5, 1)])
def test_the_fewest_groups_for_a_rate(rate, fewest):
    goal = Goal("sensitivity", rate)
    assert (goal.fewest_groups, goal.rank(fewest - 1), goal.rank(fewest)) == (fewest, 0, 1)


@pytest.mark.parametrize("name", ["sensitivity", "specificity"])
def test_the_expected_rate_is_the_one_asked_for_and_rounding_changes_no_label(name):
    generator = np.random.default_rng(0)
    goal = Goal(name, 0.9)
    truth = np.repeat([0, 1], 39)
    rates = []
    for _ in range(400):
        logits = generator.normal(truth)
        threshold = choose_threshold(two_classes(logits), truth, np.arange(78), UNCHANGED, goal)
        assert threshold == float(np.float32(threshold))
        for rounding in (-1e-6, 0, 1e-6):
            labels = decide(UNCHANGED(two_classes(logits + rounding)), threshold)
            assert (labels != truth)[truth == goal.label].sum() == 3  # k is 4
        share_below = special.ndtr(special.logit(threshold) - goal.label)
        rates.append(1 - share_below if name == "sensitivity" else share_below)
    assert np.mean(rates) == pytest.approx(0.9, abs=0.007)


def test_a_patient_with_many_images_counts_once():
    generator = np.random.default_rng(0)
    rates = []
    for _ in range(400):
        groups = np.repeat(np.arange(19), generator.integers(1, 30, 19))
        logits = generator.normal(size=19)[groups] + 0.2 * generator.normal(size=len(groups))
        threshold = choose_threshold(
            two_classes(logits), np.ones_like(groups), groups, UNCHANGED, Goal("sensitivity", 0.9)
        )
        rates.append(special.ndtr(-special.logit(threshold) / np.hypot(1, 0.2)))
    assert 0.9 <= np.mean(rates) < 0.94
