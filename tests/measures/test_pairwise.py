import functools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from kacim import dependence
from kacim.measures import pairwise
from kacim.plumbing.errors import UserError


def sample(seed, rows=40):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 1 + seed))
    return x, x[:, :1] ** 2 + rng.normal(size=(rows, 2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_distance_correlation_is_dcors(seed):
    import dcor  # only here, as it compiles for a long time

    x, y = sample(seed)
    for corrected, theirs in ((False, dcor.distance_correlation), (True, dcor.u_distance_correlation_sqr)):
        ours = pairwise.distance_correlation(torch.tensor(x), torch.tensor(y), bias_corrected=corrected)
        assert ours.item() == pytest.approx(theirs(x, y), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_hsic_is_hyppos(seed):
    from hyppo.independence import Hsic  # which imports dcor

    x, y = sample(seed)
    width = np.median(pdist(x))  # hyppo gives both kernels the width of x's
    ours = functools.partial(pairwise.hsic, torch.tensor(x), torch.tensor(y), widths=(width, width))
    assert ours(bias_corrected=True).item() == pytest.approx(Hsic().statistic(x, y), abs=1e-9)
    # hyppo takes the root of the biased ratio.
    assert ours().item() == pytest.approx(Hsic(bias=True).statistic(x, y) ** 2, abs=1e-9)


@pytest.mark.parametrize("measure", [pairwise.distance_correlation, lambda x, y: pairwise.hsic(x, y, widths=(1, 2))])
def test_gradients(measure):
    assert torch.autograd.gradcheck(measure, [torch.tensor(side, requires_grad=True) for side in sample(1, 8)])


@pytest.mark.parametrize("method", ["hsic", "dcor", "mi"])
def test_a_peer_has_a_test_on_request_and_a_limit(method):
    x, y = sample(0, 120)
    assert dependence(x, y, method=method).pvalue is None
    assert dependence(x, y, method=method, permutations=49).pvalue == 1 / 50
    unrelated = [dependence(x[:30], sample(seed, 30)[1], method=method, permutations=49) for seed in range(1, 10)]
    assert 0.2 < np.median([found.pvalue for found in unrelated]) < 0.8
    with pytest.raises(UserError, match="limit"):
        dependence(*sample(0, 10_001), method=method)
