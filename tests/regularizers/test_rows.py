"""Every shape of features and targets gives the value of the rows that it stands for."""

import pytest
import reference
import torch
from torch.nn.functional import interpolate, one_hot
from torch.testing import assert_close

from kacim import KacIMLoss


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(features, targets, x, y, numbers=False, **options):
    loss_fn = KacIMLoss(x.shape[1], y.shape[1], **options).eval()
    assert_close(-loss_fn(features, targets), reference.kappa(x, y.float(), loss_fn.alpha, loss_fn.beta, numbers))


def pixels(maps):
    return maps.movedim(1, -1).flatten(0, -2)


def test_soft_multi_label_and_continuous_targets():
    x = torch.randn(40, 6)
    for y in (x[:, :3].softmax(1), x[:, :3] > 0, (x[:, :3] > 0).long(), x[:, :1] ** 2):
        check(x, y, x, y, numbers=y.is_floating_point())
    check(x, x[:, 0] ** 2, x, x[:, :1] ** 2, numbers=True)


def test_maps_and_tokens_are_pooled():
    labels = torch.arange(20) % 3
    y = one_hot(labels)
    for maps in (torch.randn(20, 6, 4, 5), torch.randn(20, 6, 2, 3, 4), torch.randn(20, 6, 9)):
        check(maps, labels, maps.flatten(2).mean(2), y)
    tokens = torch.randn(20, 9, 6)
    check(tokens, labels[:, None], tokens.mean(1), y)
    check(tokens[:, :6], labels, tokens[:, :6].mean(1), y, layout="channels_last")
    check(tokens[:, :6], labels, tokens[:, :6].mean(2), y, layout="channels_first")


@pytest.mark.parametrize(("spatial", "mask_size"), [((4, 6), (4, 6)), ((4, 6), (13, 17)), ((3, 4, 2), (6, 8, 4))])
def test_masks_in_every_form(spatial, mask_size):
    maps, mask = torch.randn(3, 6, *spatial), torch.randint(4, (3, *mask_size))
    small = interpolate(mask[:, None].float(), spatial, mode="nearest").long().flatten()
    for form in (mask, mask[:, None].byte(), mask.float(), one_hot(mask).movedim(-1, 1)):
        check(maps, form, pixels(maps), one_hot(small))
    kept = small != 3
    check(maps, mask.where(mask != 3, 255), pixels(maps)[kept], one_hot(small[kept]), ignore_index=255)


def test_a_teachers_tokens_and_maps_are_pooled_as_the_features_are():
    tokens, maps, teacher = torch.randn(20, 9, 6), torch.randn(20, 6, 3, 3), torch.randn(20, 9, 5)
    check(tokens[:, 0], teacher, tokens[:, 0], teacher.mean(1), numbers=True)
    check(tokens, teacher[:, :7], tokens.mean(1), teacher[:, :7].mean(1), numbers=True)
    check(maps, teacher, maps.mean((2, 3)), teacher.mean(1), numbers=True)
    check(tokens, teacher.mT.unflatten(2, (3, 3)), tokens.mean(1), teacher.mean(1), numbers=True)
    check(maps, teacher.unflatten(1, (3, 3)), pixels(maps), teacher.flatten(0, 1), numbers=True)
    loss_fn = KacIMLoss(6, 5).eval()
    is_real = (torch.arange(9) < 4).expand(20, 9)
    assert_close(loss_fn(tokens, teacher, is_real), loss_fn(tokens[:, :4], teacher[:, :4]))
    assert_close(loss_fn(tokens, teacher.masked_fill(~is_real[..., None], -100)), loss_fn(tokens, teacher[:, :4]))
    with pytest.raises(ValueError, match="layout"):
        loss_fn(tokens, teacher[:, :5])


def test_the_grid_is_bounded_and_gives_every_pixel_its_turn():
    maps, mask = torch.randn(2, 6, 11, 12, requires_grad=True), torch.randint(3, (2, 11, 12))
    loss_fn, turns = KacIMLoss(6, 3, max_pixels=16), 0
    for _ in range(9):
        used = torch.autograd.grad(loss_fn(maps, mask), maps)[0][0].ne(0).any(0)
        assert 12 <= used.sum() <= 16
        turns = turns + used
    assert (turns == 1).all()


def test_balanced_equals_repeating_the_rare_class():
    x, labels = torch.randn(25, 6), (torch.arange(25) < 5).long()
    repeated = torch.cat([torch.arange(25), *[torch.arange(5)] * 3])
    check(x, labels, x[repeated], one_hot(labels[repeated]), balanced=True)


def test_gradients_reach_both_networks():
    x, y = torch.randn(30, 6, requires_grad=True), torch.randn(30, 4, requires_grad=True)
    loss_fn = KacIMLoss(6, 4)
    naive = reference.Algorithm1(loss_fn.alpha, loss_fn.beta)
    assert_close(torch.autograd.grad(loss_fn(x, y), (x, y)), torch.autograd.grad(-naive(x, y, numbers=True), (x, y)))


@pytest.mark.parametrize(
    ("features", "targets", "cause"),
    [
        ((8, 5), torch.zeros(8).long(), r"width 6.*\(8, 5\)"),
        ((8, 6), torch.zeros(7).long(), r"8 rows.*\(7,\)"),
        ((8, 6), torch.zeros(8, 2), r"\(8, 2\)"),
        ((8, 6), torch.zeros(8), "integer class indices"),
        ((8, 6, 6), torch.zeros(8).long(), "ambiguous"),
        ((8, 6, 4, 4), torch.zeros(8, 2, 4, 4), r"\(8, 2, 4, 4\)"),
        ((2, 6), torch.tensor([3, -1]), r"found \[-1, 3\]"),
        ((1, 6, 2, 2), torch.full((1, 2, 2), 255), r"ignore_index=-100.*\[255\]"),
    ],
)
def test_wrong_input_is_named(features, targets, cause):
    with pytest.raises(ValueError, match=cause):
        KacIMLoss(6, 3)(torch.zeros(features), targets)
