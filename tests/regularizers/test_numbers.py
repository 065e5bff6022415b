"""Targets that are numbers: their sign, their unit and their missing cells."""

import pytest
import reference
import torch
from torch.testing import assert_close

from kacim import InvarianceLoss, KacIMLoss


def settled(loss_fn, targets_of, seed, steps=120):
    """Return the mean κ of the last 20 steps, on fresh normal features."""
    generator = torch.Generator().manual_seed(seed)
    batches = (torch.randn(128, loss_fn.feature_width, generator=generator) for _ in range(steps))
    values = [-loss_fn(x, targets_of(x)) for x in batches]
    return float(torch.stack(values[-20:]).mean())


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("width", [1, 4], ids=["regression", "two views"])
def test_the_sign_makes_no_difference_and_y_equal_to_x_is_found(width, seed):
    plain, negated = (settled(KacIMLoss(4, width, seed=seed), lambda x, s=s: s * x[:, :width], seed) for s in (1, -1))
    assert plain == pytest.approx(negated, abs=1e-4) and plain > 0.6


@pytest.mark.parametrize("frequencies", [None, 3])
def test_each_column_may_have_its_own_unit_and_origin(frequencies):
    def in_units(x):
        return x[:, :2] * torch.tensor([1e-4, 1e6]) + torch.tensor([0.01, 0])

    plain, scaled = (
        settled(KacIMLoss(4, 2, frequencies=frequencies), targets_of, 0, 30)
        for targets_of in (lambda x: x[:, :2], in_units)
    )
    assert plain == pytest.approx(scaled, abs=1e-3)


def test_a_step_with_missing_cells_follows_the_naive_version():
    loss_fn = KacIMLoss(6, 3).double()
    naive = reference.Algorithm1(loss_fn.alpha, loss_fn.beta)
    generator = torch.Generator().manual_seed(0)
    for mark in (torch.nan, -100) * 5:
        x = torch.randn(40, 6, generator=generator, dtype=torch.float64, requires_grad=True)
        is_missing = torch.rand(40, 3, generator=generator) < torch.tensor([0, 0.2, 0.5])
        y = 5 - x.detach()[:, :3]
        ours = loss_fn(x, y.masked_fill(is_missing, mark))
        theirs = -naive(x, y.masked_fill(is_missing, torch.nan), numbers=True)
        assert_close((ours, torch.autograd.grad(ours, x)), (theirs, torch.autograd.grad(theirs, x)))


def test_fourteen_labels_with_a_fifth_missing_keep_most_of_their_dependence():
    generator = torch.Generator().manual_seed(1)

    def labels(x):
        return (x[:, :1] + 0.5 * x[:, 1:15] > 0).float()

    def with_gaps(targets):
        return targets.masked_fill(torch.rand(targets.shape, generator=generator) < 0.2, torch.nan)

    whole = settled(KacIMLoss(16, 14), labels, 0)
    assert settled(KacIMLoss(16, 14), lambda x: with_gaps(labels(x)), 0) > whole - 0.1
    assert settled(KacIMLoss(16, 14), lambda x: with_gaps(labels(x).roll(1, 0)), 0) < 0.15 < whole - 0.3


def test_without_an_ignore_index_minus_100_is_a_value():
    x = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0) * -100.0
    assert_close(KacIMLoss(2, 1, ignore_index=None)(x, y), KacIMLoss(2, 1)(x, y / 100))


def test_a_constant_or_all_but_dead_target_gets_no_huge_gradient():
    x = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
    y = torch.column_stack([x[:, 0], 1e-9 * x[:, 1], torch.zeros(64), torch.full((64,), 0.3)]).requires_grad_()
    KacIMLoss(4, 4)(x, y).backward()
    assert 0 < y.grad.abs().max() < 100


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_times_in_seconds_are_not_rounded_away(dtype):
    x = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
    seconds = (100 * x[:, 0]).round()
    for make in (KacIMLoss, InvarianceLoss):
        assert_close(make(4, 1)(x, seconds.to(dtype) + 1_700_000_000), make(4, 1)(x, seconds))


def test_an_ignored_class_is_refused_for_one_hot_rows():
    with pytest.raises(ValueError, match="class indices"):
        KacIMLoss(2, 2, ignore_index=0)(torch.eye(2), torch.eye(2))
