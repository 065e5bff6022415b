"""What real training loops do to both losses. test_callback.py has the callback's part."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from kacim import InvarianceLoss, KacIMLoss

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(40, 6, generator=GENERATOR)
NUMBERS, CLASSES = X[:, 0] + X[:, 1], (X[:, 2] > 0).long()
CASES = {
    "regression": (lambda: KacIMLoss(6, 1), [NUMBERS]),
    "many, two targets": (lambda: KacIMLoss(6, 2, frequencies=3), [X[:, :2]]),
    "one logit": (lambda: KacIMLoss(6, 1, balanced=True), [CLASSES]),
    "sites": (lambda: InvarianceLoss(6, 2, 2), [(NUMBERS > 0).long(), CLASSES]),
    "ages": (lambda: InvarianceLoss(6, 1, 2, fresh=0, learned=2), [NUMBERS, CLASSES]),
    "numbers given": (lambda: InvarianceLoss(6, 2, 1, learned=2), [CLASSES, NUMBERS]),
}
pytestmark = pytest.mark.parametrize(("make", "inputs"), CASES.values(), ids=CASES)


def outcome(term, features, *inputs, **options):
    features = features.clone().requires_grad_()
    value = term(features, *inputs, **options)
    return value.detach(), torch.autograd.grad(value, features)[0], term.state_dict()


def test_a_row_with_nan_or_ignore_index_is_left_out(make, inputs):
    value, gradient, state = outcome(make(), X[3:], *(each[3:] for each in inputs))
    for place, values in enumerate(inputs):
        for mark in [torch.nan] * values.is_floating_point() + [-100]:
            marked = [each.clone() for each in inputs]
            marked[place].view(40, -1)[:3] = mark
            expected = value, torch.cat([torch.zeros(3, 6), gradient]), state
            assert_close(outcome(make(), X, *marked), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-20, 1e-4, 1e20])
def test_the_unit_of_a_number_makes_no_difference(make, inputs, unit):
    scaled = [values * unit if values.is_floating_point() else values for values in inputs]
    assert_close(outcome(make(), X, *scaled), outcome(make(), X, *inputs), atol=1e-4, rtol=1e-3)


def test_buffers_that_were_cast_behind_its_back_are_widened(make, inputs):
    """FSDP's mixed precision replaces each buffer's data."""
    term = make()
    for buffer in term.buffers():
        buffer.data = buffer.bfloat16() if buffer.is_floating_point() else buffer
    assert term(X.bfloat16(), *inputs).dtype == torch.float32
    assert {buffer.dtype for buffer in term.buffers()} == {torch.float32, torch.int64}


def test_nan_features_give_nan_and_leave_the_state_alone(make, inputs):
    value, _, state = outcome(make(), X.index_fill(0, torch.tensor(0), torch.nan), *inputs)
    assert value.isnan()
    assert_close(state, make().state_dict())


def test_a_mask_leaves_padding_out(make, inputs):
    tokens, lengths = X[:, None] + torch.randn(40, 5, 6, generator=GENERATOR), torch.arange(40) % 6
    mask, real = torch.arange(5) < lengths[:, None], lengths > 0
    means = torch.stack([row[:length].mean(0) for row, length in zip(tokens[real], lengths[real], strict=True)])
    value, gradient, _ = outcome(make(), tokens.masked_fill(~mask[..., None], torch.nan), *inputs, mask=mask.long())
    assert_close(value, make()(means, *(each[real] for each in inputs)), atol=1e-4, rtol=1e-3)
    assert not gradient[~mask].any() and gradient[mask].any()


def test_activation_checkpointing_gives_the_plain_gradient_or_a_refusal(make, inputs):
    term, features = make(), X.clone().requires_grad_()
    checkpoint(term, features, *inputs, use_reentrant=True).backward()
    assert_close((features.grad, term.state_dict()), outcome(make(), X, *inputs)[1:])
    with pytest.raises(RuntimeError, match="call the loss outside"):
        checkpoint(term, features, *inputs, use_reentrant=False).backward()


@pytest.mark.parametrize("memory", ["zeros", "ones", "noise", "a file"])
def test_made_on_the_meta_device_it_starts_properly_or_keeps_what_was_loaded(make, inputs, memory):
    """As Hugging Face's `from_pretrained` does it: each buffer is replaced, by the file's tensor or by raw memory."""
    expected = make()
    with torch.device("meta"):
        term = make()
    if memory == "a file":
        expected(X, *inputs)
    for name, values in copy.deepcopy(expected.state_dict()).items():
        raw = values.view(-1).view(torch.uint8)
        if memory != "a file":
            raw.random_(generator=GENERATOR) if memory == "noise" else raw.fill_(255 * (memory == "ones"))
        setattr(term, name, values)
    assert_close(term.eval().state_dict(), expected.state_dict())
