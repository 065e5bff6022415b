import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import kacim.extraction.extractor
from kacim import KacIMExtractor

X = np.random.default_rng(0).normal(size=(400, 8))


def share_in(extractor, columns):
    """How much of those columns' space the features span, from 0 to 1."""
    return np.square(np.linalg.qr(extractor.components_.T)[0][columns]).sum() / len(columns)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["many", "single", "hsic", "mi"])
def test_passes_scikit_learns_checks(objective):
    results = check_estimator(KacIMExtractor(objective=objective, max_iter=3), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["many", "single", "hsic", "mi"])
def test_every_objective_finds_the_column_that_sets_the_class(objective):
    extractor = KacIMExtractor(1, objective=objective, batch_size=96, random_state=0).fit(X, X[:, 3] > 0)
    assert share_in(extractor, [3]) > 0.9


@pytest.mark.parametrize(
    ("y", "columns"),
    [(X[:, 3] ** 2, [3]), (X[:, 1] * X[:, 5], [1, 5]), (np.hypot(X[:, 0], X[:, 2]) > 1.2, [0, 2]), (X[:, 6:], [6, 7])],
    ids=["square", "product", "ring", "two targets"],
)
def test_the_default_finds_continuous_and_curved_dependence(y, columns):
    assert share_in(KacIMExtractor(len(columns), random_state=0).fit(X, y), columns) > 0.9


def test_more_columns_than_rows():
    rng, labels = np.random.default_rng(0), np.arange(260) % 2
    wide = rng.normal(size=(260, 300)) + 1.2 * labels[:, None] * (np.arange(300) < 30)
    model = make_pipeline(KacIMExtractor(2, random_state=0), LogisticRegression()).fit(wide[:60], labels[:60])
    assert model.score(wide[60:], labels[60:]) > 0.9


def test_beats_pca_on_digits():
    x, y = load_digits(return_X_y=True)
    ours, theirs = (
        make_pipeline(StandardScaler(), step, LogisticRegression(max_iter=500)).fit(x[::2], y[::2])
        for step in (KacIMExtractor(5, random_state=0), PCA(5))
    )
    assert ours.score(x[1::2], y[1::2]) > theirs.score(x[1::2], y[1::2]) + 0.05


def test_frames_names_scales_and_seeds():
    frame, y = pd.DataFrame(X, columns=list("abcdefgh")), np.where(X[:, 0] > 0, "up", "down")
    before = torch.get_rng_state()
    with torch.inference_mode():
        extractor = KacIMExtractor(1, random_state=1).set_output(transform="pandas").fit(frame, y)
    features = pickle.loads(pickle.dumps(extractor)).transform(frame)
    assert list(features) == ["kacimextractor0"] and torch.equal(before, torch.get_rng_state())
    for changed in (X * 1e30, X * 1e-30, X + 1.7e9):
        again = KacIMExtractor(1, random_state=1).fit_transform(changed, y)
        assert abs(np.corrcoef(again[:, 0], features.iloc[:, 0])[0, 1]) > 0.999


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"n_components": 9}, X[:, 0], "n_components=9"),
        ({"objective": "hisc"}, X[:, 0], "Did you mean 'hsic'"),
        ({}, np.zeros(400), "constant"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(ValueError, match=message):
        KacIMExtractor(**options).fit(X, y)


def test_docstring_example():
    result = doctest.testmod(kacim.extraction.extractor)
    assert result.attempted > 0 and result.failed == 0
