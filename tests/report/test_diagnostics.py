import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, roc_curve

from kacim.report.diagnostics import diagnostics
from kacim.results import Predictions


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    p = rng.integers(50, size=300) / 50 + 0.01  # with ties
    truth = (rng.random(300) < p**2).astype(int)
    found = diagnostics(Predictions([], [], truth, np.column_stack([1 - p, p])), has_positive=True)
    false, true, _ = roc_curve(truth, p, drop_intermediate=False)
    observed, claimed = calibration_curve(truth, p, n_bins=10)
    expected = {
        "brier": brier_score_loss(truth, p),
        "calibration_error": np.average(np.abs(observed - claimed), weights=np.histogram(p, 10, (0, 1))[0]),
        "sensitivity_at_90": true[false <= 0.1].max(),
        "sensitivity_at_95": true[false <= 0.05].max(),
    }
    assert found == pytest.approx(expected)
