import numpy as np
import pandas as pd
import pytest
import torch

from kacim import dependence, dependence_table
from kacim.measures.independence.pvalues import combined_p
from kacim.plumbing.errors import UserError


@pytest.fixture
def frame():
    values = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 4)), columns=list("abcd"))
    return values.assign(b=values.a**2 + values.b / 2, kind=np.where(values.c + values.d > 0, "big", "small"))


def test_every_pair_has_the_single_measures_value_and_an_adjusted_p(frame):
    found = dependence_table(frame)
    assert list(found.columns) == ["x", "y", "n", "value", "pvalue", "adjusted"] and len(found) == 10
    chosen = found[found.adjusted <= 0.01]
    assert set(zip(chosen.x, chosen.y, strict=True)) == {("a", "b"), ("c", "kind"), ("d", "kind")}
    assert chosen.pvalue.max() < 1e-5
    assert found.adjusted.tolist() == pytest.approx(
        [min(found.pvalue[k:] * 10 / np.arange(k + 1, 11)) for k in range(10)]
    )
    for row in chosen.itertuples():
        assert row.value == pytest.approx(dependence(frame[row.x], frame[row.y]).value, abs=0.04)


def test_a_target_given_a_column_with_gaps_and_useless_columns(frame):
    frame = frame.assign(same=1, empty=np.nan, id=[f"row{n}" for n in range(300)], rare=[1, 2] + [None] * 298)
    frame.loc[:9, "a"] = np.nan
    with pytest.warns(UserWarning, match="too few"), pytest.warns(UserWarning, match=r"same \(constant\)"):
        found = dependence_table(frame, "c", given="kind", groups=np.arange(300) // 2, missing="drop")
    assert list(found.attrs["skipped"]) == ["same", "empty", "id"]
    assert dict(zip(found.x, found.n, strict=True)) == {"a": 290, "b": 300, "d": 300, "rare": 2}
    assert found.x[found.adjusted <= 0.01].tolist() == ["d"]  # independent of c, until their sum's sign is given
    with pytest.raises(UserError, match="'a' has no value in row 0"):
        dependence_table(frame)


def test_bad_tables_are_refused(frame):
    with pytest.raises(UserError, match="past the limit"):
        dependence_table(np.zeros((10, 5000)))
    with pytest.raises(UserError, match="Did you mean 'kind'"):
        dependence_table(frame, "knid")
    with pytest.raises(UserError, match="No pair"):
        dependence_table(frame[["a"]])


def test_the_fitted_tail_follows_a_known_one_from_the_safe_side():
    generator = torch.Generator().manual_seed(0)
    for truth in (1e-4, 1e-6):
        draws = torch.empty(50, 1000, 1).exponential_(generator=generator)
        draws[:, 0] = -np.log(truth)
        assert truth < np.median([combined_p(each, torch.ones(1)) for each in draws]) < 100 * truth
