import itertools

import numpy as np
import pytest
from scipy import stats

from kacim.scoring.paired import holm, paired_difference, pairs_needed


@pytest.mark.parametrize("seed", range(5))
def test_wilcoxon_equals_an_enumeration_of_all_signs(seed):
    values = np.random.default_rng(seed).normal(0.5, 1, 8)
    ranks = np.abs(values).argsort().argsort() + 1
    sums = np.array(list(itertools.product([-1, 1], repeat=8))) @ ranks
    exact = np.mean(np.abs(sums) >= abs(np.sign(values) @ ranks))
    assert paired_difference(values, 1).wilcoxon_p == pytest.approx(exact)


@pytest.mark.parametrize("pairs", [2, 3, 6, 9, 14, 20, 60])
@pytest.mark.parametrize("decimals", [0, 6])
def test_wilcoxon_is_scipys_with_ties_and_without(pairs, decimals):
    values = np.random.default_rng(pairs).normal(1, 3, 100).round(decimals)
    moved = values[values != 0][:pairs]
    assert paired_difference([0, *moved], 1).wilcoxon_p == pytest.approx(stats.wilcoxon(moved).pvalue, rel=1e-12)


def test_intervals_equal_scipys_and_nadeau_and_bengios_formula():
    values = np.random.default_rng(0).normal(0.01, 0.02, 20)
    found = paired_difference(values, 0.25)
    assert found.plain_interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    error = np.sqrt(values.var(ddof=1) * (1 / 20 + 0.25))
    assert found.corrected_interval == pytest.approx(stats.t.interval(0.95, 19, values.mean(), error))
    assert found.corrected_p == pytest.approx(2 * stats.t.sf(values.mean() / error, 19))
    assert paired_difference(values, None).corrected_interval is None


def test_no_difference_and_a_single_pair_claim_nothing():
    same, single = paired_difference([0.0] * 8, 1), paired_difference([0.3], 1)
    assert (same.wilcoxon_p, same.corrected_p, same.direction) == (1, 1, 0)
    assert (single.wilcoxon_p, single.plain_interval, single.corrected_interval) == (1, None, None)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize("arms", [1, 2, 5, 13])
def test_pairs_needed_is_where_wilcoxon_can_first_reject(arms):
    best = [arms * stats.wilcoxon(np.arange(1, pairs_needed(arms) + extra)).pvalue for extra in (0, 1)]
    assert best[1] < 0.05 <= best[0]
