import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from kacim.training.classifier import main_loss, one_cycle

LOGITS, LABELS = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)), torch.arange(9) % 3


def test_generalised_cross_entropy_lies_between_the_plain_one_and_the_absolute_error():
    own = LOGITS.softmax(1)[range(9), LABELS]
    for q, expected in ((1e-6, -own.log()), (0.7, (1 - own**0.7) / 0.7), (1, 1 - own)):
        assert_close(main_loss(LOGITS, LABELS, 0, q, None), expected.mean())


def test_class_weights_with_smoothing():
    weights, rows = torch.tensor([0.5, 1, 3]), cross_entropy(LOGITS, LABELS, reduction="none", label_smoothing=0.2)
    found = main_loss(LOGITS, LABELS, 0.2, 0, weights)
    assert_close(found, (weights[LABELS] * rows).mean())


def test_one_cycle():
    assert [one_cycle(done) for done in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])
