import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve

from kacim.scoring.metrics import class_scores, metric_values
from kacim.scoring.predictions import Predictions


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("seed", range(3))
def test_agree_with_scikit_learn(seed, classes):
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randint(classes, (200,), generator=generator)
    # Whole-number logits, so that scores tie.
    probabilities = (torch.randint(3, (200, classes), generator=generator) + torch.eye(classes)[truth]).softmax(1)
    guess, binary = probabilities.argmax(1), classes == 2
    predictions = Predictions(truth.numpy(), probabilities.numpy())
    assert metric_values(predictions, binary, main_only=True) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
            "auroc": metrics.roc_auc_score(truth, probabilities[:, 1] if binary else probabilities, multi_class="ovr"),
            "sensitivity": metrics.recall_score(truth, guess) if binary else None,
            "specificity": metrics.recall_score(truth, guess, pos_label=0) if binary else None,
        }
    )
    assert (predictions.confusion == metrics.confusion_matrix(truth, guess)).all()
    for label, found in enumerate(class_scores(predictions)):
        own, guessed, score = truth == label, guess == label, probabilities[:, label]
        expected = [each(own, guessed) for each in (metrics.recall_score, metrics.precision_score, metrics.f1_score)]
        expected += [each(own, score) for each in (metrics.roc_auc_score, metrics.average_precision_score)]
        assert list(found.values()) == pytest.approx(expected)


def test_one_class_leaves_auroc_undefined():
    found = metric_values(Predictions(np.array([0, 0]), np.array([[0.9, 0.1], [0.2, 0.8]])), True)
    assert (found["auroc"], found["sensitivity"], found["specificity"]) == (None, None, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_calibration_and_fixed_specificity_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    p = rng.integers(50, size=300) / 50 + 0.01  # with ties
    truth = (rng.random(300) < p**2).astype(int)
    found = metric_values(Predictions(truth, np.column_stack([1 - p, p])), has_positive=True)
    false, true, _ = metrics.roc_curve(truth, p, drop_intermediate=False)
    observed, claimed = calibration_curve(truth, p, n_bins=10)
    expected = {
        "brier": metrics.brier_score_loss(truth, p),
        "calibration_error": np.average(np.abs(observed - claimed), weights=np.histogram(p, 10, (0, 1))[0]),
        "sensitivity_at_90": true[false <= 0.1].max(),
        "sensitivity_at_95": true[false <= 0.05].max(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
