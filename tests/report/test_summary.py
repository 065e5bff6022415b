from dataclasses import replace

import made_up
import numpy as np
import pytest
from made_up import KACIM, made_up_study

from kacim.analysis.audits import StoredAttributes
from kacim.analysis.summary import summarize
from kacim.config import Settings
from kacim.config.arms import BASELINE, Run
from kacim.report import grids
from kacim.report.figures.curves import roc_figure, training_figure
from kacim.report.opening import Opening
from kacim.results.folder import ResultsFolder
from kacim.results.records import Study
from kacim.scoring.aurocs import pooled_estimate
from kacim.scoring.intervals import interval
from kacim.scoring.metrics import METRICS, Metric


def test_only_an_error_is_said_to_be_better_lower(monkeypatch):
    monkeypatch.setitem(METRICS, "hits", Metric("Hits", lambda predictions: 0.5, main=False))
    grid = grids.diagnostics_grid(summarize(made_up_study("out", seeds=[0])))
    assert (grid.header[-1], grid.rows[0][-1]) == ("Hits", "50.0")
    assert grid.caption.endswith("Lower is better in: Brier score, Calibration error.")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "every image trains"), ({"validate": True}, "validates"), ({"train_fraction": 0.5}, "a part of the images")],
)
def test_a_final_model_is_said_to_train_on_every_image_only_if_it_does(settings, words):
    study = Study(Settings(test_fraction=0, **settings).identity() | {"test_data": None}, data=None)
    assert words in study.split_kind
    assert ("every image" in study.split_kind) == (not settings)


def test_a_report_on_the_baseline_alone_does_not_speak_of_a_regulariser(monkeypatch):
    monkeypatch.setattr(made_up, "STEPS", 10)
    results = made_up_study("out", seeds=[0, 1], freeze=True)
    summary = summarize(results)
    assert summary.baseline_only and summary.notes == []
    assert summary.warnings == []  # a frozen run needs no more steps
    assert "for the network to settle" in summarize(made_up_study("tuned", seeds=[0])).warnings[0]
    assert [axes.get_title() for axes in training_figure(summary, results).axes] == ["loss (cross-entropy)"]
    assert "λ" not in grids.arms_grid(summary).header
    assert "Sensitivity at 95% specificity" in grids.diagnostics_grid(summary).header

    results = made_up_study("out", {BASELINE: 1, KACIM: 1}, seeds=[0, 1], freeze=True)
    summary = summarize(results)
    assert not summary.baseline_only and "regulariser" in summary.notes[0]
    assert "the frequencies" in summarize(made_up_study("tuned", {BASELINE: 1, KACIM: 1}, seeds=[0])).warnings[0]
    assert training_figure(summary, results).axes[-1].get_title() == "κ"


def test_plain_facts_are_notes_and_not_warnings():
    results = made_up_study("out", seeds=[0], label_noise=0.1, weights="none", split="image")
    results.study = replace(results.study, data=replace(results.study.data, notes=["Mend this."], facts=["A fact."]))
    summary = summarize(results)
    assert [note.split()[0] for note in summary.notes] == ["A", "--label-noise", "The"]
    assert summary.warnings[0] == "Mend this." and "split is by image" in summary.warnings[1]
    assert len(summary.warnings) == 2


def bootstrap_deviation(predictions):
    """Return the AUROC's deviation over samples of the groups, which are each two rows in a row."""
    group_count = len(predictions.truth) // 2
    draws = np.random.default_rng(0).multinomial(group_count, [1 / group_count] * group_count, size=5000)
    weights = draws.repeat(2, axis=1)
    is_positive = predictions.truth == 1
    scores = predictions.scores[:, 1]
    wins = scores[is_positive, None] > scores[~is_positive]
    positives, negatives = weights[:, is_positive], weights[:, ~is_positive]
    return np.std(((positives @ wins) * negatives).sum(1) / (positives.sum(1) * negatives.sum(1)))


def test_a_fixed_test_set_gets_the_aurocs_interval_over_images():
    results = made_up_study("out", seeds=[0, 1], split_column="side")
    bootstrap_widths = []
    intervals = []
    for record in results.records():
        predictions = results.predictions(record.run)
        bootstrap_widths.append(2 * 1.96 * bootstrap_deviation(predictions))
        intervals.append(interval(pooled_estimate(predictions), np.arange(record.n_test) // 2))

    summary = summarize(results)
    low, high = summary.arms[0].auroc_interval
    assert [low, high] == pytest.approx(np.mean(intervals, axis=0).tolist())
    assert high - low == pytest.approx(np.mean(bootstrap_widths), rel=0.15)
    grid = grids.metrics_grid(summary)
    assert grid.rows[0][grid.header.index("AUROC") + 1] == f"{100 * low:.1f} to {100 * high:.1f}"


def test_a_verdict_warns_when_the_balanced_auroc_rests_on_a_few_images():
    def verdict(out, sites, audited=True):
        skills = {BASELINE: 1, KACIM: 1}
        results = made_up_study(out, skills, [0], split_column="side", nuisance="site", nuisance_of=sites.take)
        if audited:
            paths = [f"{row:03}.png" for row in range(made_up.IMAGES)]
            StoredAttributes(paths, {"Site": [f"site{site}" for site in sites]}).save(results)
        return summarize(results).comparisons[0].verdict.sentence

    even_sites = np.arange(made_up.IMAGES) % 2
    assert "few images" not in verdict("even", even_sites)
    assert "is unknown, as site is not audited" in verdict("unaudited", even_sites, audited=False)

    # The second site gets a single one of the positive test images.
    tested = ResultsFolder.open("even").predictions(Run(BASELINE, 0))
    rows = np.array([int(path.removesuffix(".png")) for path in tested.ids])
    uneven_sites = even_sites.copy()
    uneven_sites[rows[tested.truth == 1][1:]] = 0
    uneven_sites[rows[tested.truth == 1][0]] = 1
    sites = uneven_sites[rows]
    positive_sites = sites[tested.truth == 1]
    weights = np.bincount(sites)[positive_sites] / np.bincount(positive_sites)[positive_sites]
    effective_count = weights.sum() ** 2 / np.sum(weights**2)
    assert f"on {effective_count:.0f} of the {len(weights)} test images of class1." in verdict("uneven", uneven_sites)


def test_a_report_opens_with_one_score_and_gives_no_verdict_over_a_baseline_at_chance():
    summary = summarize(made_up_study("good", {BASELINE: 1, KACIM: 1}))
    low, high = summary.arms[0].auroc_interval
    score, verdict = (sentence.text for sentence in Opening.of(summary).sentences)
    assert f"{100 * low:.1f} to {100 * high:.1f}" in score and "score to quote" in score and "detectable" in verdict

    summary = summarize(made_up_study("chance", {BASELINE: 0, KACIM: 0}))
    score, verdict = (sentence.text for sentence in Opening.of(summary).sentences)
    assert "no better than chance" in score and verdict.startswith("No verdict")
    assert summary.comparisons[0].verdict.outcome == "baseline at chance"


def test_each_class_has_a_roc_curve():
    results = made_up_study("out", seeds=[0], classes=3)
    summary = summarize(results)
    for axes in roc_figure(summary, results).axes:
        area = axes.lines[1].get_ydata().mean()
        assert area == pytest.approx(summary.arms[0].by_class[axes.get_title()]["auroc"].mean, abs=0.01)
    assert len(roc_figure(summary, results).axes) == 3
