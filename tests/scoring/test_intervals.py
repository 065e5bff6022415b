"""The AUROCs' intervals and paired comparisons, against a bootstrap, a jackknife and the normal law's own AUROC."""

import numpy as np
import pytest
from scipy import stats

from kacim.audit.auditing import audit_models
from kacim.scoring.aurocs import effective_images, pooled_estimate, rests_on_few_images, subgroup_estimates
from kacim.scoring.intervals import difference, interval
from kacim.scoring.predictions import Predictions
from kacim.tables.attributes import Attribute


def patients(seed, count=150, classes=2):
    """Return the truth, the site, the groups and two equally good models, with one to four images a patient."""
    generator = np.random.default_rng(seed)
    truth = generator.integers(classes, size=count)
    site = np.where(generator.random(count) < 0.3, truth % 2, generator.integers(2, size=count))
    groups = np.repeat(np.arange(count), generator.integers(1, 5, count))
    signal = np.eye(classes)[truth] + np.outer(site, np.arange(classes) == 1)
    shared_noise = 0.6 * generator.normal(size=(count, classes))
    models = [(signal + shared_noise)[groups] + 0.8 * generator.normal(size=(len(groups), classes)) for _ in range(2)]
    return truth[groups], site[groups], groups, models


def three_aurocs(truth, scores, site):
    predictions = Predictions(truth, scores)
    aurocs = subgroup_estimates(predictions, site)
    return [pooled_estimate(predictions), aurocs.within, aurocs.balanced]


def auroc_interval(truth, scores, groups):
    predictions = Predictions(truth, scores, groups=groups)
    return interval(pooled_estimate(predictions), predictions.group_indices)


def subgroup_aurocs(truth, scores, subgroups):
    aurocs = subgroup_estimates(Predictions(truth, scores), subgroups)
    return {"within": aurocs.within.value, "balanced": aurocs.balanced.value, "worst": aurocs.worst_pair}


def values_on(rows, truth, scores, site):
    return np.array([estimate.value for estimate in three_aurocs(truth[rows], scores[rows], site[rows])])


@pytest.mark.parametrize("classes", [2, 3])
def test_an_images_term_is_what_leaving_it_out_changes(classes):
    truth, site, _, (scores, _) = patients(0, classes=classes)
    scores = scores.round(1)  # with ties
    rows = np.arange(len(truth))
    estimates = three_aurocs(truth, scores, site)
    for row in rows[::25]:
        changes = values_on(rows, truth, scores, site) - values_on(rows != row, truth, scores, site)
        assert [estimate.errors[row] for estimate in estimates] == pytest.approx(changes, rel=0.04, abs=2e-5)


def test_intervals_and_differences_are_as_wide_as_a_bootstrap_over_groups_says():
    truth, site, groups, (first, second) = patients(1)
    generator = np.random.default_rng(0)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    samples = [np.concatenate([members[group] for group in generator.integers(150, size=150)]) for _ in range(400)]
    of_first = np.array([values_on(rows, truth, first, site) for rows in samples])
    of_second = np.array([values_on(rows, truth, second, site) for rows in samples])

    estimates = three_aurocs(truth, first, site)
    widths = [np.ptp(interval(estimate, groups)) for estimate in estimates]
    assert widths == pytest.approx(3.92 * of_first.std(axis=0), rel=0.12)
    pairs = zip(three_aurocs(truth, second, site), estimates, strict=True)
    differences = [difference(estimate, against, groups) for estimate, against in pairs]
    widths = [paired.high - paired.low for paired in differences]
    assert widths == pytest.approx(3.92 * (of_second - of_first).std(axis=0), rel=0.12)


def test_intervals_cover_the_truth_and_equal_models_are_seldom_told_apart():
    # The noise has variance 1. A positive scores 1 above a negative of its site, and 0 or 2 above one of the other.
    below, same, above = stats.norm.cdf(np.array([0, 1, 2]) / np.sqrt(2))
    pooled = 0.65**2 * above + 2 * 0.65 * 0.35 * same + 0.35**2 * below
    true_values = [pooled, same, (below + 2 * same + above) / 4]
    covered, told_apart = [], []
    for seed in range(200):
        truth, site, groups, models = patients(seed)
        first, second = (three_aurocs(truth, scores, site) for scores in models)
        bounds = [interval(estimate, groups) for estimate in first]
        covered.append([low < value < high for value, (low, high) in zip(true_values, bounds, strict=True)])
        told_apart.append([difference(*pair, groups).pvalue <= 0.05 for pair in zip(first, second, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.04)
    assert np.mean(told_apart, axis=0).max() <= 0.09


def test_copies_of_an_image_narrow_no_interval():
    truth, _, groups, (scores, _) = patients(2)
    twice = np.tile(np.arange(len(truth)), 2)
    names = [f"patient {group}" for group in groups[twice]]
    assert auroc_interval(truth[twice], scores[twice], names) == pytest.approx(auroc_interval(truth, scores, groups))


def test_a_class_of_one_group_has_no_interval_and_a_perfect_score_has_one():
    truth, _, groups, (scores, _) = patients(3)
    assert auroc_interval(truth, scores, np.where(truth == 1, -1, groups)) is None
    low, high = auroc_interval(truth, np.eye(2)[truth], groups)
    assert 0.9 < low < 0.99 and high == pytest.approx(1)


def test_a_model_is_compared_with_the_first_and_does_not_differ_from_itself():
    truth, site, groups, (scores, _) = patients(4)
    models = {"first": scores, "same": 2 * scores, "blind": np.zeros_like(scores)}
    predictions = {name: Predictions(truth, values, groups=groups) for name, values in models.items()}
    comparisons = audit_models(predictions, {"site": Attribute(site, ["a", "b"])}).comparisons
    figures = [(None, "auroc"), ("site", "auroc_within"), ("site", "auroc_balanced")]
    assert [row[:4] for row in comparisons] == [(name, "first", *of) for name in ("same", "blind") for of in figures]
    assert {row.difference for row in comparisons[:3]} == {(0, 0, 0, 1)}
    blind = comparisons[3].difference
    assert blind.value == pytest.approx(0.5 - pooled_estimate(predictions["first"]).value)
    assert blind.low < blind.value < blind.high < 0 and blind.pvalue < 1e-6


def test_each_class_may_have_subgroups_of_its_own():
    truth, _, _, (scores, other) = patients(5, classes=3)
    subgroups = (other > 0.5).astype(int)
    by_class = [
        subgroup_aurocs((truth == label).astype(int), scores[:, [0, label]], subgroups[:, label]) for label in range(3)
    ]
    expected = {name: np.mean([aurocs[name] for aurocs in by_class]) for name in by_class[0]}
    assert subgroup_aurocs(truth, scores, subgroups) == pytest.approx(expected)


def test_a_rare_pair_of_label_and_site_leaves_few_effective_images():
    truth = np.repeat([0, 1, 0, 1, 0], [996, 4, 500, 500, 50])
    site = np.repeat([0, 0, 1, 1, 2], [996, 4, 500, 500, 50])  # the third has one class, and is left out
    weights = np.repeat([1000 / 4, 1000 / 500], [4, 500])
    of_negatives, of_positives = effective_images(Predictions(truth, np.eye(2)[truth]), site)
    assert of_positives == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert rests_on_few_images(of_positives, 504) and not rests_on_few_images(of_negatives, 1546)
