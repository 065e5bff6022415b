"""Rough and fixed sides. benchmarks/measure_conditional.py counts their false alarms on far more samples."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from kacim import dependence, dependence_table
from kacim.measures.cautions import ApproximateTestWarning, FixedColumnWarning
from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.fixed import fixed_columns
from kacim.measures.independence.neighbours import neighbour_strata
from kacim.measures.standardized import standardized_columns

QUICK = {"permutations": 99, "steps": 1}
ROUGH_CURVES = {
    "step": lambda z: 8.0 * (z >= 0.5),
    "seasons": lambda z: 2 * np.sin(20 * np.pi * z),
}


@pytest.mark.slow
@pytest.mark.parametrize("numbers", [1, 2])
@pytest.mark.parametrize("curve", ROUGH_CURVES)
def test_a_shared_rough_curve_warns_and_is_no_dependence_but_hides_none(curve, numbers):
    pvalues = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        z = rng.random((390, numbers))
        shared = ROUGH_CURVES[curve](z[:, 0])
        a, b = rng.normal(size=(2, 390))
        with pytest.warns(ApproximateTestWarning, match="steps or cycles"):
            pvalues.append(dependence(shared + a, shared + b, given=z, **QUICK).pvalue)
    assert np.median(pvalues) > 0.1  # the regression alone rejects every one
    with pytest.warns(ApproximateTestWarning):
        assert dependence(shared + a, shared + a + b, given=z, **QUICK).pvalue <= 0.01


@pytest.mark.filterwarnings("ignore::kacim.measures.cautions.ApproximateTestWarning")
def test_one_rough_side_hides_no_dependence():
    rng = np.random.default_rng(0)
    z = rng.random(300)
    a, b = rng.normal(size=(2, 300))
    assert dependence(ROUGH_CURVES["seasons"](z) + a, a + b, given=z, **QUICK).pvalue <= 0.01


def test_rough_curves_are_seen_through_groups_and_ties():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(200), 2)
    site = rng.integers(101, 141, 200)[groups]  # codes, which are read as a number
    x, y = 2 * rng.normal(size=141)[site] + rng.normal(size=(2, 400))
    with pytest.warns(ApproximateTestWarning, match="steps or cycles"):
        assert dependence(x, y, groups=groups, given=site, **QUICK).pvalue > 0.05


@pytest.mark.filterwarnings("error")
def test_smooth_curves_and_alike_rows_of_a_group_give_no_warning():
    rng = np.random.default_rng(0)
    z = rng.random(300)
    a, b = rng.normal(size=(2, 300))
    assert dependence(50 * z + a, 50 * z + a + b, given=z, **QUICK).pvalue <= 0.01
    copies = np.repeat(np.arange(100), 3)
    assert dependence(a[copies], (a + b)[copies], groups=copies, given=z[copies], **QUICK).pvalue <= 0.05


@pytest.mark.parametrize("seed", range(5))
def test_neighbour_strata_are_ties_or_adjacent_pairs_of_one_class(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"label": rng.integers(2, size=80), "key": rng.integers(70, size=80)})
    rows["stratum"] = neighbour_strata(rows.label.to_numpy(), rows.key.to_numpy())
    rows["place"] = rows.groupby("label").key.rank(method="dense")
    assert (rows.groupby(["label", "key"]).stratum.nunique() == 1).all()
    for _, stratum in rows.groupby("stratum"):
        assert stratum.label.nunique() == 1
        assert np.ptp(stratum.place) == 0 or (np.ptp(stratum.place) == 1 and len(stratum) == 2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "curve", [lambda z: 5.0 * (z.mean(1) >= 0.5), lambda z: 4.0 * (z[:, 0] / (1 + z[:, 1]) ** 2 > 0.2)]
)
def test_a_step_along_a_mix_of_numbers_gets_no_pvalue_until_the_mix_is_given(curve, sign):
    rng = np.random.default_rng(0)
    z = rng.random((700, 2))
    a, b = rng.normal(size=(2, 700))
    frame = pd.DataFrame({"x": curve(z) + a, "y": sign * curve(z) + b})
    with pytest.warns(ApproximateTestWarning, match="no p-value"):
        result = dependence(frame.x, frame.y, given=z, **QUICK)
    assert np.isnan(result.pvalue) and "No test is valid" in str(result)
    with pytest.warns(ApproximateTestWarning, match=r"no p-value.*x and y"):
        table = dependence_table(frame, given=z, permutations=99)
    assert table[["pvalue", "adjusted"]].isna().all(axis=None)
    assert dependence(frame.x, frame.y, given=curve(z), **QUICK).pvalue > 0.05


@pytest.mark.filterwarnings("ignore::kacim.measures.cautions.ApproximateTestWarning")
def test_a_step_along_the_mean_of_four_numbers_shows_along_the_sides_own_fit():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        z = rng.random((300, 4))
        x, y = 3.0 * (z.mean(1) > 0.5) + rng.normal(size=(2, 300))
        assert np.isnan(dependence(x, y, given=z, **QUICK).pvalue)


def is_fixed(column, z):
    values = torch.from_numpy(standardized_columns(np.asarray(column, dtype=float), "x").values)
    numbers = standardized_columns(z, "given", dtype=np.float64).values
    return bool(fixed_columns(values, Design(np.arange(len(z)), np.zeros(len(z), dtype=int), numbers))[0])


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize(
    "function",
    [
        lambda z: 1.8 * z + 32,
        lambda z: np.round(18 * z + 32),
        lambda z: np.round(np.exp(z), 4),
        lambda z: np.sin(2 * z),
        lambda z: z > 0.3,
        lambda z: np.abs(z) < 1,
    ],
)
def test_functions_of_the_given_number_are_fixed(function, rows):
    z = np.random.default_rng(0).normal(size=rows)
    assert is_fixed(function(z), z)


def test_any_function_of_repeated_numbers_is_fixed():
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 80, size=(200, 1))
    assert is_fixed(rng.normal(size=80)[ages], ages.astype(float))


@pytest.mark.parametrize("rows", [12, 100, 3000])
@pytest.mark.parametrize(
    "noisy",
    [
        lambda z, noise: 1000 * z + noise,
        lambda z, noise: np.sin(2 * z) + noise / 100,
        lambda z, noise: 500 * (z > 0) + noise,
        lambda z, noise: noise == noise.max(),
        lambda z, noise: z + noise > 0,
        lambda z, noise: np.maximum(0, z + noise - 1),
        lambda z, noise: z + (noise > np.quantile(noise, 0.97)),
    ],
)
def test_faint_or_rare_noise_is_not_taken_for_a_function(noisy, rows):
    z, noise = np.random.default_rng(1).normal(size=(2, rows))
    assert not is_fixed(noisy(z, noise), z)


def test_a_fixed_side_is_independent_and_a_fixed_column_is_left_out():
    z, a, b = np.random.default_rng(0).normal(size=(3, 200))
    with pytest.warns(FixedColumnWarning, match="fix x, so nothing is left"):
        result = dependence(z**2, z**2 + a, given=z)
    assert (result.value, result.pvalue) == (0, 1)

    with pytest.warns(FixedColumnWarning, match="left out: square"):
        result = dependence(pd.DataFrame({"square": z**2, "a": a}), a + b, given=z, **QUICK)
    without = dependence(a, a + b, given=z, **QUICK)
    assert (result.value, result.pvalue) == (without.value, without.pvalue)
    assert result.alpha == {"square": 0, "a": without.alpha["0"]}


def test_a_table_names_its_fixed_columns_and_rough_pairs():
    rng = np.random.default_rng(0)
    z = rng.random(300)
    a, b = ROUGH_CURVES["seasons"](z) + rng.normal(size=(2, 300))
    frame = pd.DataFrame({"z": z, "a": a, "b": b, "twice": 2 * z})
    with pytest.warns(FixedColumnWarning, match="twice"), pytest.warns(ApproximateTestWarning, match=r"\(a and b\)"):
        table = dependence_table(frame, given="z", permutations=99)
    assert table.pvalue[table.y == "twice"].tolist() == [1, 1]
    assert table.pvalue.min() > 0.05


def test_a_missing_value_leaves_whole_numbers_whole():
    rng = np.random.default_rng(0)
    site = np.arange(240) % 30
    x, y = 2 * rng.normal(size=30)[site] + rng.normal(size=(2, 240))
    complete = pd.DataFrame({"x": x, "y": y, "site": site})[1:]
    gappy = pd.DataFrame({"x": x, "y": y, "site": [np.nan, *site[1:]]})
    expected = dependence(x[1:], y[1:], given=complete.site, **QUICK)
    assert dependence(x, y, given=gappy.site, missing="drop", **QUICK) == expected
    assert dependence(x, y, given=gappy.site.tolist(), missing="drop", **QUICK) == expected
    assert gappy.site.dtype == float
    options = {"given": "site", "missing": "drop", "permutations": 99}
    assert dependence_table(gappy, **options).equals(dependence_table(complete, **options))


@pytest.mark.parametrize("nothing", [[], np.empty((40, 0)), torch.empty(40, 0), pd.DataFrame(index=range(40))])
def test_giving_no_columns_is_the_plain_test(nothing):
    values = np.random.default_rng(0).normal(size=(40, 2))
    x, y = values.T
    with warnings.catch_warnings(action="error"):
        assert dependence(x, y, given=nothing, **QUICK) == dependence(x, y, **QUICK)
        assert dependence(x, y, given=nothing, method="dcor") == dependence(x, y, method="dcor")
        assert dependence_table(values, given=nothing, permutations=9).equals(dependence_table(values, permutations=9))
