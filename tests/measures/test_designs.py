"""`groups`, `given` and `missing`. benchmarks/measure_size.py counts false alarms on far more samples."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from kacim import dependence
from kacim.measures.cautions import ApproximateTestWarning, LoneRowsWarning, TooFewGroupsWarning
from kacim.measures.independence.conditioning import Design, Residuals, conditional_deltas
from kacim.measures.independence.null import NullDraws
from kacim.plumbing.errors import UserError


def p(x, y, **options):
    return dependence(x, y, **{"permutations": 99, "steps": 1} | options).pvalue


def repeated(rng, count=50):
    groups = np.repeat(np.arange(count), rng.integers(1, 9, count))
    x, y = rng.normal(size=(2, count))[:, groups] + 0.3 * rng.normal(size=(2, len(groups)))
    return x, y, {"groups": groups}


def through_classes(rng):
    z = rng.integers(3, size=90)
    return *(z + (1 + z) * rng.normal(size=(2, 90))), {"given": np.array(list("abc"))[z]}


def through_a_number(rng):
    z = rng.normal(size=200)
    return *(np.sin(2 * z) + np.exp(0.4 * z) * rng.normal(size=(2, 200))), {"given": z}


def through_both_in_groups(rng):
    x, y, options = repeated(rng, 80)
    z = pd.DataFrame({"age": rng.normal(size=80)[options["groups"]], "left": rng.random(len(x)) < 0.5})
    return x + z.age + z.left, y - z.age + z.left, options | {"given": z}


@pytest.mark.slow
@pytest.mark.parametrize("draw", [repeated, through_classes, through_a_number, through_both_in_groups])
def test_the_design_removes_false_alarms_and_keeps_true_ones(draw):
    samples = [draw(np.random.default_rng(seed)) for seed in range(60)]
    assert sum(p(x, y, **options) <= 0.05 for x, y, options in samples) <= 7  # more has a chance of 1%
    assert sum(p(x, y) <= 0.05 for x, y, _ in samples[:10]) >= 7
    assert sum(p(x, y + x, **options) <= 0.05 for x, y, options in samples[:10]) >= 9


@pytest.mark.parametrize("count", [30, 500])
def test_permutations_move_whole_groups_within_a_class_and_folds_split_none(count):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(count), rng.geometric(0.3, count)))
    design = Design(groups, groups % 2, np.empty((len(groups), 0)))[:]
    first, second = design.halves()
    assert not set(groups[first]) & set(groups[second]) and len(first) + len(second) == len(groups)
    draws = NullDraws(design, 10**6, 19, torch.Generator().manual_seed(0), torch.empty(0))
    assert len(set(draws.rows)) == len(draws.rows) > 0.6 * len(groups)
    for block in draws.blocks:
        block_groups = groups[draws.rows[block.rows]]
        assert block.permutations[0].tolist() == list(range(len(block_groups))) != block.permutations[1].tolist()
        for order in block.permutations[:5].numpy():
            assert (
                sorted(order) == list(range(len(block_groups))) and (block_groups[order] % 2 == block_groups % 2).all()
            )
            assert len(set(zip(block_groups, block_groups[order], strict=True))) == len(set(block_groups))


def test_dependence_within_groups_and_through_their_size_is_found():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 1 + 3 * (np.arange(60) % 2))
    assert p(groups % 2, 2 * (groups % 2) + rng.normal(size=150), groups=groups, permutations=999) < 0.01
    x = rng.normal(size=150)
    assert p(x, x + rng.normal(size=150), groups=np.arange(150) % 10) <= 0.01


@pytest.mark.parametrize("numbers", [False, True])
def test_the_conditional_value_is_the_gaussian_closed_form(numbers):
    rng = np.random.default_rng(0)
    z = rng.normal(size=4000) if numbers else rng.integers(3, size=4000)
    x, noise = rng.normal(size=(2, 4000))
    for rho, truth in ((0, 0), (0.5, 0.25), (0.9, 0.697)):
        found = dependence(x + 2 * z, rho * x + (1 - rho**2) ** 0.5 * noise + z**2, given=z, permutations=0)
        assert found.value == pytest.approx(truth, abs=0.04)


def test_conditional_deltas_are_each_classs_own_and_their_slopes_are_right():
    u, v = torch.randn(2, 3, 60, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    classes = np.arange(60) % 2
    deltas, _ = conditional_deltas(u, v, Residuals(Design(np.arange(60), classes, np.empty((60, 0))), u))
    a, b = torch.exp(1j * u[:, 1::2]), torch.exp(1j * v[:, 1::2])
    assert_close(deltas[:, 1], ((a * b).mean(1) - a.mean(1) * b.mean(1)) / 2)
    design = Design(np.arange(60), classes, np.linspace(-1, 1, 60)[:, None])
    deltas, slopes = conditional_deltas(u, v, Residuals(design, u.detach()))
    assert_close(slopes, torch.stack(torch.autograd.grad(deltas.abs().sum(), (u, v))))


def test_dependence_of_opposite_signs_in_two_classes_does_not_cancel():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    z = np.arange(400) % 2
    assert p(x, 0.3 * (2 * z - 1) * x + noise, given=z, permutations=999) < 0.01


def test_dropping_missing_rows_gives_the_result_of_the_others():
    x, y, options = repeated(np.random.default_rng(0))
    frame = pd.DataFrame({"x": x, "y": y, "g": options["groups"].astype(str), "z": options["groups"] % 2})
    gappy = frame.mask(np.eye(*frame.shape, dtype=bool))
    found, expected = (dependence(t.x, t.y, groups=t.g, given=t.z, missing="drop") for t in (gappy, frame[4:]))
    assert found == expected and found.n == len(frame) - 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": range(19)}, "20 rows and groups has 19"),
        ({"given": np.zeros((21, 2))}, "20 rows and given has 21"),
        ({"groups": ["a"] * 20}, "single group"),
        ({"given": range(20)}, "only one row"),
        ({"given": list("abcdefghijklmnopqrst")}, "only one row"),
        ({"given": np.arange(20) // 2, "groups": np.arange(20) // 2}, "only one group"),
        ({"groups": [None, *range(19)]}, "missing='drop'"),
        ({"given": [1.0] * 5 + [np.nan] * 15, "missing": "drop"}, "5 of 20 rows"),
        ({"missing": "omit"}, "'error' or 'drop'"),
        ({"groups": range(20), "method": "dcor"}, "Only the default"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(UserError, match=message):
        dependence(np.arange(20.0), np.arange(20.0), **options)


@pytest.mark.parametrize(("rows", "width", "message"), [(40, 1, "few to trust"), (300, 6, "6 columns")])
def test_warns_where_the_approximation_is_not_to_be_trusted(rows, width, message):
    values = np.random.default_rng(0).normal(size=(rows, 2 + width))
    with pytest.warns(UserWarning, match=message):
        p(values[:, 0], values[:, 1], given=values[:, 2:])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_small_design_gives_a_finite_result_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([8, 12, 60])
    columns = [rng.standard_cauchy((n, 2)), rng.integers(4, size=n), rng.random(n) < 0.1, rng.normal(size=n).clip(1)]
    x, y, given = (columns[index] for index in rng.integers(4, size=3))
    groups = [None, np.arange(n) > 0, rng.geometric(0.3, n)][seed % 3]
    try:
        found = dependence(x, y, groups=groups, given=given, steps=2, permutations=19)
    except UserError as error:
        assert "only one" in str(error)
    else:
        assert 0 <= found.value <= 1 and 0 < found.pvalue <= 1 and np.isfinite(list(found.alpha.values())).all()


def test_a_chain_of_shared_ids_makes_one_group():
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    row = np.arange(60)
    # In each three rows, the first two share a patient and the last two share a lesion.
    ids = pd.DataFrame({"patient": row - (row % 3 == 1), "lesion": row - (row % 3 == 2)})
    options = {"steps": 2, "permutations": 19}
    assert dependence(x, y, groups=ids, **options) == dependence(x, y, groups=row // 3, **options)


@pytest.mark.parametrize(
    ("options", "category"),
    [
        ({"groups": np.arange(40) % 5}, TooFewGroupsWarning),
        ({"given": np.maximum(np.arange(40), 9).astype(str).astype(object) + "th"}, LoneRowsWarning),
        ({"groups": np.arange(40) // 2, "given": np.arange(40) % 2}, ApproximateTestWarning),
    ],
)
def test_each_weak_design_has_its_own_warning_at_the_callers_line(options, category):
    with pytest.warns(UserWarning) as caught:
        p(*np.random.default_rng(0).normal(size=(2, 40)), **options)
    assert [(warning.category, warning.filename) for warning in caught] == [(category, __file__)]
