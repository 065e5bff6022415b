"""Each figure against a count over all pairs of rows, and in any order of the rows."""

import itertools
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from kacim import dependence
from kacim.audit.alone import controls_alone
from kacim.audit.auditing import audit_attribute
from kacim.audit.subgroups import subgroup_rows
from kacim.plumbing.errors import UserError
from kacim.scoring.predictions import Predictions
from kacim.tables.attributes import Attribute, Subgroups


def predictions(classes, rows=1200, leak=1.0, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.sort(rng.integers(2 * rows // 3, size=rows))
    truth = rng.integers(classes, size=rows)[groups]
    site = np.where(rng.random(rows) < 0.4, truth % 3, rng.integers(3, size=rows))[groups]
    site[truth == 0] = np.where(groups[truth == 0] % 20, site[truth == 0], 3)  # a site with one class
    logits = rng.normal(size=(rows, classes)) + np.eye(classes)[truth] + leak * np.eye(7)[site, :classes]
    scores = np.exp(logits.round(1))  # with ties
    return Predictions(truth, scores / scores.sum(1, keepdims=True), groups=groups), site


def audit(predictions, attribute):
    return asdict(audit_attribute(predictions, attribute))


def naive(y, score, site):
    won = np.sign(score[y, None] - score[~y]) / 2 + 0.5
    both = [value for value in np.unique(site) if len(set(y[site == value])) == 2]
    kept = pd.DataFrame({"y": y, "s": site})[np.isin(site, both)]
    counts = [kept.groupby(by).y.transform("size") for by in ("y", "s", ["y", "s"])]
    pairs = [won[site[y] == s][:, site[~y] == t] for s, t in itertools.product(np.unique(site), repeat=2)]
    return {
        "auroc": won.mean(),
        "auroc_within": won[site[y, None] == site[~y]].mean(),
        "auroc_balanced": roc_auc_score(kept.y, score[kept.index], sample_weight=counts[0] * counts[1] / counts[2]),
        "auroc_worst_pair": min(each.mean() for each in pairs if min(each.shape) >= 20),
    }


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 7])
def test_every_figure_is_the_naive_one(classes):
    p, site = predictions(classes)
    found = audit(p, Attribute.parse("site", [f"s{value}" for value in site]))
    labels = range(classes == 2, classes)
    expected = pd.DataFrame([naive(p.truth == c, p.scores[:, c], site) for c in labels]).mean()
    assert {name: found["figures"][name] for name in expected.index} == pytest.approx(dict(expected))
    alone = dependence(
        p.scores[:, int(classes == 2) :], site.astype(str).astype(object) + "s", given=p.truth, groups=p.groups
    )
    assert found["figures"]["kappa"] == pytest.approx(alone.value, abs=0.04) and found["figures"]["pvalue"] < 0.01
    for value, row in enumerate(found["subgroups"][:3]):
        truth, scores = p.truth[site == value], p.scores[site == value]
        rest = [(truth == c, scores.argmax(1) == c, scores[:, c]) for c in labels]
        assert row["counts"] == np.bincount(truth).tolist()
        assert [row[name][0] for name in ("auroc", "sensitivity", "specificity")] == pytest.approx(
            np.mean([(roc_auc_score(y, s), recall_score(y, said), recall_score(~y, ~said)) for y, said, s in rest], 0)
        )
    assert found["subgroups"][3]["auroc"] is None and found["subgroups"][3]["counts"][0] > 0


def test_intervals_cover_the_truth_where_images_are_copies():
    covered = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(80), rng.integers(1, 6, 80))
        score = (rng.normal(size=80) + np.arange(80) % 2)[groups]
        p = Predictions(groups % 2, np.column_stack([-score, score]), threshold=0.5, groups=groups)
        (row,) = map(asdict, subgroup_rows(p, Subgroups(["all"], 0 * groups)))
        covered.append(
            [row[name][1] < truth < row[name][2] for name, truth in (("auroc", 0.7602), ("sensitivity", 0.6915))]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


@pytest.mark.slow
def test_a_site_that_only_predicts_the_label_is_seldom_flagged():
    samples = (predictions(2, 200, leak=0, seed=seed) for seed in range(30))
    assert sum(audit(p, Attribute(site, list("abcd")))["figures"]["pvalue"] <= 0.05 for p, site in samples) <= 4


def test_attributes_in_any_spelling():
    ages = [f"{age},5" for age in range(20, 60)] + ["", "unknown"]
    names, indices = Attribute.parse("age", ages).subgroups()
    assert (
        indices[:40].tolist() == pd.qcut(np.arange(40), 4, labels=False).tolist() and names[indices[-1]] == "(missing)"
    )
    assert Attribute.parse("sex", ["Male", "male", "male", "NA", "None"]).names == ["male", "None", "(missing)"]
    assert len(Attribute.parse("site", [str(number % 30) for number in range(90)]).names) == 30


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"img{number}" for number in range(40)], "as an id has"),
        (["yes", "no"] * 20, "is the label"),
        (["a"] * 40, "same for all"),
        ([*map(str, range(50, 89)), "90+"], "but has '90"),
    ],
)
def test_an_attribute_that_can_say_nothing_is_refused(cells, cause):
    with pytest.raises(UserError, match=cause):
        Attribute.checked("it", cells, np.arange(40) % 2)


def naive_alone(truth, site, groups, label, generator):
    """Count each site's share of the class on a random half of the groups, and score the other half with it."""
    counted = np.isin(groups, generator.permutation(np.unique(groups))[::2])
    shares = pd.Series(truth[counted] == label).groupby(site[counted]).mean()
    return roc_auc_score(truth[~counted] == label, shares.reindex(site[~counted]))


@pytest.mark.slow
def auroc_alone(truth, site, groups):
    return np.mean([control.auroc for control in controls_alone(truth, site, groups, truth.max() + 1)])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_attribute_alone_is_the_mean_over_random_halves(classes):
    p, site = predictions(classes)
    groups = np.array(p.groups)
    generator = np.random.default_rng(0)
    naive_aurocs = [naive_alone(p.truth, site, groups, label, generator) for label in list(range(classes)) * 80]
    assert auroc_alone(p.truth, site, groups) == pytest.approx(np.mean(naive_aurocs), abs=0.01)


def test_the_attribute_alone_scores_the_same_when_its_values_alternate():
    site = np.arange(400) % 2
    truth = np.where(np.arange(400) % 20 < 2, 1 - site, site)  # the site is right nine times in ten
    order = np.random.default_rng(0).permutation(400)
    alone = auroc_alone(truth, site, np.arange(400))
    assert alone == pytest.approx(0.9, abs=0.005)
    assert auroc_alone(truth[order], site[order], np.arange(400)) == alone


def test_an_attribute_of_many_values_gets_no_credit_for_remembering_its_groups():
    generator = np.random.default_rng(0)
    groups = np.arange(3000) // 3
    truth = generator.integers(2, size=1000)[groups]
    site = generator.integers(200, size=1000)[groups]
    assert auroc_alone(truth, site, groups) == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "decimals", "kind"), [(2, 8, "labels"), (2, 0, "labels"), (2, 1, "numbers"), (4, 1, "labels")]
)
def test_no_figure_changes_when_rows_are_reordered_and_labels_renamed(classes, decimals, kind):
    generator = np.random.default_rng(decimals)
    p, site = predictions(classes, rows=300)
    scores = p.scores.round(decimals)  # with no decimals, these are hard predictions, and nearly all are tied
    groups = np.array(p.groups)
    ages = np.where(groups % 17, 10.0 * site + groups % 7, np.nan)
    attribute = Attribute(site, list("abcd")) if kind == "labels" else Attribute(ages, None)
    expected = audit(Predictions(p.truth, scores, groups=groups), attribute)["figures"]

    rows = generator.permutation(300)
    new_groups = generator.permutation(groups.max() + 1)[groups]
    new_class = np.roll(np.arange(classes), classes > 2)  # of two classes, the positive one stays the second
    new_scores = scores[:, np.argsort(new_class)] * 100 / 100  # as if they had been saved as percentages
    if kind == "labels":
        attribute = Attribute(np.array([2, 0, 3, 1])[site], list("abcd"))
    shuffled = Predictions(new_class[p.truth][rows], new_scores[rows], groups=new_groups[rows])
    assert expected["pvalue"] is not None
    assert audit(shuffled, attribute[rows])["figures"] == pytest.approx(expected, abs=1e-9)
