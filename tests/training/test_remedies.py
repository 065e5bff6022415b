from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from kacim.training.remedies import Remedy

COUNTS = [[600, 40], [150, 210]]
CELLS = torch.arange(4).repeat_interleave(torch.tensor(COUNTS).flatten())
SITES, LABELS = CELLS // 2, CELLS % 2
LOSSES = partial(cross_entropy, target=LABELS, reduction="none")


@pytest.mark.parametrize("kind", ["offset", "weights"])
def test_a_model_of_the_site_alone_is_best_at_the_overall_shares(kind):
    logits = torch.tensor([[0.75, 0.25]] * 2).log().requires_grad_()
    Remedy(kind, COUNTS)(LOSSES, logits[SITES], LABELS, SITES).backward()
    assert_close(logits.grad, torch.zeros(2, 2), atol=1e-3, rtol=0)


def test_group_dro_weights_each_pair_by_its_past_losses():
    remedy, logits = Remedy("dro", COUNTS), torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
    rows = LOSSES(logits - (torch.tensor([750.5, 250.5]) / 1001).log())
    means = torch.stack([rows[cell == CELLS].mean() for cell in range(4)])
    for step in range(1, 4):
        assert_close(remedy(LOSSES, logits, LABELS, SITES), (0.01 * step * means).softmax(0) @ means)
