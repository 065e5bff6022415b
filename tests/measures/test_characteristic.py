import numpy as np
import pytest
import reference
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

from kacim.measures.characteristic import gap, gap_slopes, label_gap, label_gap_slopes


def sample(seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(60) % 4 % 3
    u, v = torch.randn(2, 3, 60, generator=generator, dtype=torch.float64) + labels
    return u.requires_grad_(), v.requires_grad_(), labels, torch.eye(3, dtype=torch.float64)[labels] / 60


@pytest.mark.parametrize("seed", range(4))
def test_the_label_form_is_the_maximum_over_beta(seed):
    u, _, labels, shares = sample(seed)
    u = u.detach()[:1]
    starts = np.random.default_rng(seed).uniform(-3, 3, (4, 3))
    found = [-minimize(lambda beta: -reference.gap(u[0], torch.tensor(beta)[labels]).item(), s).fun for s in starts]
    assert label_gap(u, shares).item() == pytest.approx(max(found), abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_closed_form_slopes_are_autograds(seed):
    u, v, _, shares = sample(seed)
    weights = shares.sum(1)
    assert_close(gap_slopes(u, v, weights), torch.stack(torch.autograd.grad(gap(u, v, weights).sum(), (u, v))))
    assert_close(label_gap_slopes(u, shares), torch.autograd.grad(label_gap(u, shares).sum(), u)[0])
