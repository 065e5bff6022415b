"""The test's fast sums against the definition of Δ in complex numbers."""

import numpy as np
import pytest
import torch
from scipy.stats import norm, rankdata
from torch.testing import assert_close

from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.frequencies import _principal_components
from kacim.measures.independence.null import NullDraws
from kacim.measures.independence.test import _larger_over_signs, _mean_over_signs, _product_sums
from kacim.measures.robust import normal_scores


@pytest.mark.parametrize("rows", [50, 500])  # without blocks, and with them
def test_the_sums_of_each_draw_give_the_squared_gap_of_that_permutation(rows):
    generator = torch.Generator().manual_seed(0)
    u, v = torch.randn(2, rows, 3, dtype=torch.float64, generator=generator)
    draws = NullDraws(Design(np.arange(rows), np.zeros(rows, dtype=int), np.empty((rows, 0))), rows, 5, generator, u)
    x, y = (draws.residuals(torch.stack([angles.cos(), angles.sin()], dim=1)) for angles in (u, v))
    sums = torch.cat(list(_product_sums(x, y, draws, use_signs=False)))[:, 0] / rows

    def squared_gaps(v):
        joint = torch.exp(1j * (u[:, :, None] + v[:, None, :])).mean(0)
        return (joint - torch.outer(torch.exp(1j * u).mean(0), torch.exp(1j * v).mean(0))).abs().square()

    entries_by_draw = draws.pool_entries if len(draws.blocks) > 1 else torch.arange(6)[:, None]
    for draw, entries in enumerate(entries_by_draw):
        partners = torch.empty(rows, dtype=torch.long)
        for block, entry in zip(draws.blocks, entries, strict=True):
            partners[block.rows] = block.rows[block.permutations[entry]]
        assert torch.equal(partners, torch.arange(rows)) == (draw == 0)
        plus, minus = squared_gaps(v[partners]), squared_gaps(-v[partners])
        mean = _mean_over_signs(sums[draw])
        assert_close(mean, (plus + minus) / 2)
        assert_close(_larger_over_signs(sums[draw], mean), plus.maximum(minus))


def test_normal_scores_are_those_of_scipys_middle_ranks():
    values = np.random.default_rng(0).integers(12, size=(30, 70)).astype(float)
    assert_close(normal_scores(torch.from_numpy(values)).numpy(), norm.ppf(rankdata(values, axis=0) / 31))


def test_principal_components_keep_all_of_a_low_rank():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(50, 3, generator=generator) @ torch.randn(3, 20, generator=generator)
    components = _principal_components(scores, 3, generator)
    assert_close(components @ torch.linalg.lstsq(components, scores).solution, scores, atol=1e-3, rtol=0)
