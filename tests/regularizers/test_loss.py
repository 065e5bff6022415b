import copy
import doctest
import functools
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import reference
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

import kacim.regularizers.loss
from kacim import KacIMLoss


def batch(seed, rows=48, width=6, classes=3, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (rows,), generator=generator)
    features = torch.randn(rows, width, generator=generator, dtype=torch.float64) + labels[:, None]
    return features.to(dtype).requires_grad_(), labels


@pytest.fixture(params=[None, 5], ids=["paper", "many"])
def make(request):
    """Both forms give the same guarantees."""
    return functools.partial(KacIMLoss, frequencies=request.param)


def state(loss_fn):
    return copy.deepcopy(loss_fn.state_dict())


@pytest.mark.parametrize(("width", "classes"), [(6, 3), (512, 2), (2, 7)])
def test_follows_algorithm_1_in_value_gradient_and_frequencies(width, classes):
    loss_fn = KacIMLoss(width, classes, seed=width).double()
    naive = reference.Algorithm1(loss_fn.alpha, loss_fn.beta)
    for step in range(25):
        x, labels = batch(step, width=width, classes=classes)
        ours, theirs = loss_fn(x, labels), -naive(x, one_hot(labels, classes).double())
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))
    assert_close(loss_fn.alpha, naive.alpha.detach())
    assert_close(loss_fn.beta, naive.beta.detach())


@pytest.mark.parametrize("indices", [True, False])
def test_many_frequencies_follow_their_formula(indices):
    loss_fn = KacIMLoss(6, 3, frequencies=4, lr=0.02, weight_decay=0).double()
    alpha, beta = (values.clone().requires_grad_() for values in (loss_fn.alpha, loss_fn.beta))
    optimizer = torch.optim.AdamW([alpha, beta], lr=0.02, weight_decay=0, maximize=True)

    def gaps(x, y):
        u = alpha @ reference.standardized(x).T
        if indices:
            return torch.stack([reference.label_gap(row, y) for row in u])
        return torch.stack(
            list(map(reference.either_gap, u, beta @ reference.standardized(reference.in_own_units(y)).T))
        )

    for step in range(10):
        x, labels = batch(step)
        y = labels if indices else x.detach()[:, :3].sin()
        optimizer.zero_grad()
        gaps(x.detach(), y).sum().backward()
        optimizer.step()
        ours, theirs = loss_fn(x, y), -gaps(x, y).mean()
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_float32_stays_close_to_the_float64_formula():
    loss_fn = KacIMLoss(512, 2).eval()
    x, labels = batch(0, 128, 512, 2, torch.float32)
    exact = reference.kappa(x.double(), one_hot(labels).double(), loss_fn.alpha.double(), loss_fn.beta.double())
    assert_close(-loss_fn(x, labels), exact.float(), atol=1e-6, rtol=0)


def test_finds_the_closed_form_for_gaussians_at_unit_length():
    # |Δ| = exp(−1) · (exp(ρ) − 1) when both frequencies have length 1 and point along the correlated pair.
    generator = torch.Generator().manual_seed(0)
    loss_fn = KacIMLoss(4, 3)
    for _ in range(150):
        x, y = torch.randn(8000, 4, generator=generator), torch.randn(8000, 3, generator=generator)
        y[:, 1] = -0.9 * x[:, 2] + 0.19**0.5 * y[:, 1]
        value = -loss_fn(x, y)
    assert value == pytest.approx(0.537, abs=0.02)
    assert loss_fn.alpha.abs().argmax() == 2 and loss_fn.beta.abs().argmax() == 1


@pytest.mark.parametrize("seed", range(10))
def test_is_bounded_and_ignores_row_order_shift_and_scale(seed):
    x, labels = batch(seed, rows=5 + 9 * seed, classes=2)
    loss_fn = KacIMLoss(6, 2, seed=seed).double().eval()
    value = loss_fn(x, labels)
    share = labels.double().mean()
    assert 0 <= -value <= 4 * share * (1 - share) + 1e-9
    assert_close(loss_fn(x.flip(0), labels.flip(0)), value)
    assert_close(loss_fn(7 * x - 100, labels), value, atol=1e-4, rtol=0)


def test_minimize_flips_the_sign_but_the_frequencies_still_climb():
    maximizing, minimizing = KacIMLoss(6, 3, lr=0.3, weight_decay=1), KacIMLoss(6, 3, minimize=True)
    for step in range(3):
        assert_close(minimizing(*batch(step)), -maximizing(*batch(step)))
    assert_close(minimizing.state_dict(), maximizing.state_dict())


def test_gradcheck_in_eval_mode(make):
    x, _ = batch(0, rows=12)
    y, _ = batch(1, rows=12, width=3)
    assert torch.autograd.gradcheck(make(6, 3).eval(), (x, y))


def test_two_calls_before_one_backward(make):
    together, apart = make(6, 3), make(6, 3)
    (x, a), (y, b) = batch(0), batch(1)
    expected = [torch.autograd.grad(apart(*pair), pair[0])[0] for pair in ((x, a), (y, b))]
    (together(x, a) + together(y, b)).backward()
    assert_close([x.grad, y.grad], expected)


@pytest.mark.parametrize("mode", ["eval", "no_grad", "inference_mode"])
def test_only_evaluates(mode):
    loss_fn = KacIMLoss(6, 3).train(mode != "eval")
    before, (x, labels) = state(loss_fn), batch(0)
    with getattr(torch, mode, torch.enable_grad)():
        value = loss_fn(x, labels)
    assert_close(loss_fn.state_dict(), before, atol=0, rtol=0)
    assert_close(-value, reference.kappa(x, one_hot(labels).double(), loss_fn.alpha.double(), loss_fn.beta.double()))


def test_state_round_trips_and_is_no_parameter(make, tmp_path):
    trained, restored = make(6, 3), make(6, 3, seed=9)
    for step in range(3):
        trained(*batch(step))
    torch.save(trained.state_dict(), tmp_path / "state.pt")
    restored.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert restored(*batch(7)) == trained(*batch(7))
    assert list(trained.parameters()) == []


@pytest.mark.parametrize("cast", [lambda m: m.half(), lambda m: m.to(torch.bfloat16), lambda m: m.type(torch.half)])
def test_state_survives_a_narrowing_cast(make, cast):
    model = torch.nn.Sequential(make(6, 3))
    model[0](*batch(0))
    before = state(model)
    assert_close(cast(model).state_dict(), before, atol=0, rtol=0)


def test_seed_fixes_the_start_and_the_global_generator_is_untouched():
    before = torch.get_rng_state()
    first, again, other = KacIMLoss(6, 3), KacIMLoss(6, 3), KacIMLoss(6, 3, seed=1)
    assert torch.equal(first.alpha, again.alpha) and not torch.equal(first.alpha, other.alpha)
    assert first.alpha.min() > 0 and first.alpha.max() < 1
    first(*batch(0))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("shape", [(8, 6), (8, 6, 40, 40)])
def test_never_reads_a_value_on_the_host(make, shape):
    # Meta tensors have no values, so `.item()`, `if tensor:` and boolean indexing all raise on them.
    loss_fn = make(6, 3, balanced=True).to(device="meta", dtype=torch.half)
    features = torch.empty(shape, device="meta", requires_grad=True)
    loss_fn(features, torch.empty(8, *shape[2:], dtype=torch.long, device="meta")).backward()
    assert features.grad.shape == shape
    assert loss_fn.alpha.is_meta and loss_fn.alpha.dtype == torch.float32


def test_autocast_changes_nothing(make):
    x, labels = batch(0, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        inside = make(6, 3)(x, labels)
    assert inside.dtype == torch.float32 and inside == make(6, 3)(x.float(), labels)


def awkward_batches():
    x, labels = batch(0, dtype=torch.float32)
    x = x.detach()
    yield "no rows", x[:0], labels[:0]
    yield "one row", x[:1], labels[:1]
    yield "one class", x, labels * 0
    yield "all ignored", x, labels * 0 - 100
    yield "dead", x * 0, labels
    yield "constant", x * 0 + 1234.5, labels
    for dtype in (torch.float16, torch.bfloat16):
        limits = torch.finfo(dtype)
        yield f"largest {dtype}", (x.sign() * limits.max).to(dtype), labels
        yield f"constant largest {dtype}", torch.full_like(x, limits.max, dtype=dtype), labels
        yield f"smallest {dtype}", (x * limits.tiny).to(dtype), labels


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(("x", "labels"), [pytest.param(x, y, id=name) for name, x, y in awkward_batches()])
def test_awkward_batches_stay_finite(make, x, labels, balanced):
    loss_fn, x = make(6, 3, balanced=balanced), x.clone().requires_grad_()
    value = loss_fn(x, labels)
    value.backward()
    assert -1 <= value <= 0 and x.grad.isfinite().all()
    assert all(buffer.isfinite().all() for buffer in loss_fn.buffers())


def test_huge_features_give_the_value_of_ordinary_ones(make):
    x, labels = batch(0, dtype=torch.float32)
    assert_close(make(6, 3)(x * 1e36, labels), make(6, 3)(x, labels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_batch_that_is_not_finite_is_visible_and_leaves_the_state_alone(make, poison):
    loss_fn = make(6, 3)
    loss_fn(*batch(0))
    before, (x, labels) = state(loss_fn), batch(1)
    x.data[3, 2] = poison
    assert loss_fn(x, labels).isnan()
    assert_close(loss_fn.state_dict(), before, atol=0, rtol=0)


def test_a_target_of_width_one_keeps_its_frequency():
    loss_fn = KacIMLoss(6, 1, weight_decay=10)
    x, _ = batch(0)
    for _ in range(60):  # enough for this decay to leave 1e-31 of β
        value = loss_fn(x, x.detach().sum(1))
    assert -value > 0.3


@pytest.mark.slow
def test_compiles_as_one_graph(make):
    eager, module = make(6, 3), make(6, 3)
    compiled = torch.compile(module, fullgraph=True)
    (x, a), (y, b) = batch(0, dtype=torch.float32), batch(1, dtype=torch.float32)
    for _ in range(2):
        ours, theirs = compiled(x, a) + compiled(y, b), eager(x, a) + eager(y, b)
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, (x, y)), torch.autograd.grad(theirs, (x, y)))
    assert_close(module.state_dict(), eager.state_dict())


ONLY_TORCH_AND_NUMPY = """
import sys
import kacim
assert "torch" not in sys.modules
import numpy, torch
before = set(sys.modules)
x, labels = torch.randn(16, 4, requires_grad=True), torch.arange(16) % 2
loss = kacim.KacIMLoss(4, 2)(x, labels) + kacim.InvarianceLoss(4, 1, 2)(x, x[:, 0].detach(), labels)
(loss + kacim.NuisanceOffset(labels, labels)(x[:, :2], labels).sum()).backward()
print(*sorted({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""


@pytest.mark.slow
def test_the_losses_need_only_torch_and_numpy():
    """So `pip install --no-deps .` is enough for them."""
    imported = subprocess.check_output([sys.executable, "-c", ONLY_TORCH_AND_NUMPY], text=True).split()
    assert set(imported) - {"torch", "numpy"} == {"kacim"}


def test_nothing_limits_torch_from_above():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [line for line in project["dependencies"] if line.startswith(("torch>", "torchvision>"))]
    assert len(requirements) == 2 and not any("<" in line for line in requirements)


def test_docstring_example():
    result = doctest.testmod(kacim.regularizers.loss)
    assert result.attempted > 0 and result.failed == 0
