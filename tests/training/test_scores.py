import pytest
import torch
from sklearn import metrics

from kacim.training.scores import confusion_counts, scores


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("seed", range(3))
def test_agree_with_scikit_learn(seed, classes):
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randint(classes, (200,), generator=generator)
    # Whole-number logits, so that scores tie.
    probabilities = (torch.randint(3, (200, classes), generator=generator) + torch.eye(classes)[truth]).softmax(1)
    guess, binary = probabilities.argmax(1), classes == 2
    assert scores(probabilities, truth, binary) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
            "auroc": metrics.roc_auc_score(truth, probabilities[:, 1] if binary else probabilities, multi_class="ovr"),
            "sensitivity": metrics.recall_score(truth, guess) if binary else None,
            "specificity": metrics.recall_score(truth, guess, pos_label=0) if binary else None,
        }
    )
    assert (confusion_counts(probabilities, truth) == metrics.confusion_matrix(truth, guess)).all()


def test_one_class_leaves_auroc_undefined():
    found = scores(torch.tensor([[0.9, 0.1], [0.2, 0.8]]), torch.tensor([0, 0]), True)
    assert (found["auroc"], found["sensitivity"], found["specificity"]) == (None, None, 0.5)
