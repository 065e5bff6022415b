import doctest
import random

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ortho_group, pearsonr

import kacim.measures.dependence
from kacim import dependence
from kacim.plumbing.errors import UserError


def gaussians(rows, width, rho, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, rows, width))
    y[:, 0] = rho * x[:, 0] + np.sqrt(1 - rho**2) * y[:, 0]
    return x @ ortho_group.rvs(width, random_state=rng), y @ ortho_group.rvs(width, random_state=rng)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "width", "rho", "tolerance"),
    [
        ("held-out", 8, 0.5, 0.04),
        ("held-out", 8, 0.9, 0.04),
        ("held-out", 64, 0.9, 0.06),
        ("direct", 8, 0.9, 0.04),
        ("smoothed", 8, 0.9, 0.04),
    ],
)
def test_finds_the_gaussian_closed_form(method, width, rho, tolerance):
    found = dependence(*gaussians(4000, width, rho), method=method)
    assert found.value == pytest.approx(rho * (1 - rho) ** ((1 - rho) / rho), abs=tolerance)


def test_algorithm_1_finds_the_unit_length_maximum_on_a_sample_and_on_a_stream():
    x, y = np.random.default_rng(0).normal(size=(2, 40_000, 3))
    y[:, 0] = -0.9 * x[:, 0] + 0.19**0.5 * y[:, 0]  # with the other sign, its positive start ends at a lesser peak
    stream = list(zip(np.split(x, 20), np.split(y, 20), strict=True)) * 15
    for found in (dependence(x, y, method="algorithm1"), dependence(iter(stream), method="algorithm1")):
        assert found.value == pytest.approx(np.exp(-1) * np.expm1(0.9), abs=0.02)
        assert len(found.trace) == 250 and found.pvalue is None


@pytest.mark.slow
def test_the_default_does_not_overfit_where_the_direct_one_does():
    x, y = gaussians(512, 512, 0)
    assert dependence(x, y).value < 0.05 and dependence(x, y, method="direct").value > 0.5


@pytest.mark.slow
def test_false_alarms_stay_near_the_level():
    laws = [np.random.Generator.standard_normal, np.random.Generator.standard_cauchy, np.random.Generator.poisson]
    pvalues = []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        x, y = laws[seed % 3](rng, size=(40, 2)), laws[seed // 3 % 3](rng, size=40)
        pvalues.append(dependence(x, y, seed=seed, permutations=199, steps=10).pvalue)
    assert np.sum(np.array(pvalues) <= 0.05) <= 11  # more has a chance of 2% at a true level of 0.05


def test_frequencies_name_the_columns_that_matter():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 6)), columns=list("abcdef")).assign(constant=3.0)
    found = dependence(frame, frame.d.abs() + 0.2 * rng.normal(size=600))
    assert max(found.alpha, key=lambda name: abs(found.alpha[name])) == "d" and found.alpha["constant"] == 0
    assert found.pvalue < 0.01 and found.n == 600 and "frequencies of x: d " in str(found)


def test_labels_in_any_spelling_on_either_side_reach_their_bound():
    labels = (np.arange(400) % 4 == 0).astype(int)
    x = labels + 0.01 * np.random.default_rng(0).normal(size=400)
    spellings = [labels, labels > 0, np.array(["no", "yes"])[labels], pd.Categorical(labels), torch.tensor(labels)]
    (value,) = {dependence(x, spelling, permutations=0).value for spelling in spellings}
    assert value == pytest.approx(4 * 0.25 * 0.75, abs=0.02)
    assert dependence(labels, x, permutations=0).value == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 1e30,
        lambda x: x * 1e-30,
        lambda x: x + 2**62,
        lambda x: [10**30 + int(value) for value in x],
        lambda x: pd.to_datetime(x + 1_700_000_000, unit="s").to_series(),
        lambda x: np.column_stack([x, np.full(len(x), 0.1)]),
    ],
)
def test_offsets_scales_and_constant_columns_change_nothing(change):
    x, y = gaussians(300, 2, 0.9)
    x = (1000 * x[:, 0]).astype(int)
    assert dependence(change(x), y, permutations=0).value == pytest.approx(dependence(x, y).value, abs=1e-4)


@pytest.mark.parametrize("method", kacim.measures.dependence.METHODS)
def test_constant_input_is_independent(method):
    found = dependence(np.full((20, 2), 0.1), np.arange(20.0), method=method)
    assert (found.value, found.pvalue) == (0, 1)


def test_a_seed_fixes_the_result_and_global_generators_are_untouched():
    x, y = gaussians(200, 2, 0.8)
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    with torch.inference_mode():
        first = dependence(torch.tensor(x), torch.tensor(y), seed=3)
    assert first == dependence(x.tolist(), pd.DataFrame(y), seed=3) != dependence(x, y, seed=4)
    assert before == (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([*range(9), None], {}, "no value in row 9"),
        ([*range(9), np.inf], {}, "not finite in row 9"),
        ([*range(9), "ten"], {}, "has text in row 9"),
        (range(9), {}, "9 rows and y has 10"),
        (np.zeros((10, 2, 2)), {}, "shape"),
        (range(10), {"method": "hisc"}, "Did you mean 'hsic'"),
        (range(10), {"bound": 2}, "no option 'bound'"),
        (range(10), {"permutations": -1}, "whole number"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(UserError, match=message):
        dependence(x, np.arange(10.0), **options)


def test_docstring_example():
    result = doctest.testmod(kacim.measures.dependence)
    assert result.attempted > 0 and result.failed == 0


def test_a_score_from_0_to_10_has_the_power_of_the_same_numbers():
    rng = np.random.default_rng(0)
    score = np.arange(220) % 11
    y = 0.05 * score + rng.normal(size=220)
    spellings = score, pd.Categorical.from_codes(score, list("kjihgfedcba"), ordered=True), score.astype(float)
    pvalues = [dependence(each, y, permutations=4999).pvalue for each in spellings]
    assert pvalues[:2] == pytest.approx([pvalues[2]] * 2, abs=0.015)


@pytest.mark.parametrize("rows", [300, 3000])
def test_a_weak_correlation_gets_about_pearsons_p_value(rows):
    x, y = gaussians(rows, 2, 0, seed=1)
    x = x[:, 0] / x[:, 0].std()
    y = y[:, 0] - np.polyfit(x, y[:, 0], 1)[0] * x + 3 / rows**0.5 * x
    assert 0.5 < dependence(x, y, permutations=4999).pvalue / pearsonr(x, y).pvalue < 6


@pytest.mark.slow
def test_one_direction_among_too_many_columns_for_the_grid_is_found():
    found = dependence(*gaussians(6000, 300, 0.9), steps=5)
    assert found.value > 0.3 and found.pvalue < 0.001
