import doctest
import itertools

import pytest
import reference
import torch
from torch.testing import assert_close

import kacim.regularizers.invariance
import kacim.regularizers.offset
from kacim import InvarianceLoss, NuisanceOffset

KINDS = {"sites": (3, 2), "ages": (1, 2), "columns": (2, 2), "nothing given": (3, 0), "numbers given": (2, 1)}


def batch(seed, kind, rows=40, leak=1.0):
    """The nuisance follows the label. The features follow the label, and by `leak` the nuisance."""
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(rows, 9, generator=generator, dtype=torch.float64)
    given = noise[:, 8] if kind == "numbers given" else (noise[:, 8] > 0.3).long() * (kind != "nothing given")
    numbers = noise[:, 6:8] + given[:, None]
    nuisance = numbers[:, 0] if kind == "ages" else numbers
    if kind in ("sites", "nothing given"):
        nuisance = numbers[:, 0].round().clamp(0, 2).long()
    features = noise[:, :6] + given[:, None] + leak * numbers[:, :1]
    return features.requires_grad_(), nuisance, None if kind == "nothing given" else given


def make(kind, **options):
    return InvarianceLoss(6, *KINDS[kind], **options).double()


def naive(frequencies, features, nuisance, given):
    """For each frequency, from all pairs of rows."""
    given = torch.zeros(len(features)) if given is None else given
    u = frequencies[:, :6] @ reference.standardized(features).T
    kernel, total, weight = torch.cos(u[:, :, None] - u[:, None]), 0, 0
    if not nuisance.is_floating_point():
        for label, (s, t) in itertools.product(given.unique(), itertools.combinations(range(3), 2)):
            a, b = (torch.nonzero((given == label) & (nuisance == site))[:, 0].tolist() for site in (s, t))
            if min(len(a), len(b)) > 1:
                pairs = itertools.permutations(a, 2), itertools.permutations(b, 2), itertools.product(a, b)
                means = [torch.stack([kernel[:, i, j] for i, j in each]).mean(0) for each in pairs]
                size = 2 / (1 / len(a) + 1 / len(b))
                total, weight = total + size * (means[0] + means[1] - 2 * means[2]), weight + size
        return total / weight
    v = frequencies[:, 6:] @ reference.standardized(reference.in_own_units(nuisance.view(len(features), -1))).T
    other = torch.cos(v[:, :, None] - v[:, None])
    for label in given.unique():
        rows, n = given == label, int((given == label).sum())
        first, second = (each[:, rows][:, :, rows] * (1 - torch.eye(n)) for each in (kernel, other))
        # Song and others' unbiased HSIC, which equals the U-centred product.
        sums = (first * second).sum((1, 2)) + first.sum((1, 2)) * second.sum((1, 2)) / ((n - 1) * (n - 2))
        total, weight = total + (sums - 2 / (n - 2) * (first.sum(1) * second.sum(1)).sum(1)) / (n - 3), weight + n
    return 8 * total / weight


@pytest.mark.parametrize("kind", list(KINDS)[:4])
def test_value_and_gradient_are_those_of_a_double_sum_over_pairs(kind):
    term = make(kind, fresh=5, learned=2)
    for step in range(3):
        inputs = batch(step, kind)
        theirs = naive(term._frequencies(None), *inputs)  # before the call: they must not have seen its batch
        ours, theirs = term(*inputs), (theirs[:5].mean() + theirs[5:].mean()) / 2
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(each, inputs[0]) for each in (ours, theirs)))


@pytest.mark.parametrize("kind", KINDS)
def test_learned_frequencies_take_adamw_steps_up_the_value(kind):
    term = make(kind, fresh=0, learned=3, lr=0.05, weight_decay=0.1)
    twin = make(kind, fresh=0, learned=3).eval()
    frequencies = twin.alpha.requires_grad_(), twin.beta.requires_grad_()
    optimizer = torch.optim.AdamW(frequencies, lr=0.05, weight_decay=0.1, maximize=True)
    for step in range(5):
        inputs = batch(step, kind)
        optimizer.zero_grad()
        (3 * twin(*inputs)).backward()
        optimizer.step()
        term(*inputs)
    assert_close([term.alpha, term.beta], [each.detach() for each in frequencies])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rows"), [*itertools.product(["sites", "ages"], [8, 128]), ("numbers given", 128)])
def test_is_0_on_average_under_conditional_independence_and_above_it_otherwise(kind, rows):
    term = make(kind, fresh=8, learned=2)
    for leak, count in ((0, 1000), (2, 200)):
        values = torch.stack([term(*batch(seed, kind, rows, leak)).detach() for seed in range(count)])
        score = values.mean() / values.std() * count**0.5
        assert score > 3 if leak else abs(score) < 3


def test_fresh_frequencies_are_new_at_each_step_and_normal():
    term, drawn = InvarianceLoss(6, 3, 2, learned=0), []
    for step in range(200):
        drawn.append(term._frequencies(None)[:, :6] * 6**0.5)
        term(*batch(step, "sites"))
    drawn = torch.stack(drawn)
    assert abs((drawn[1:] * drawn[:-1]).mean()) < 0.1 and abs(drawn.mean()) < 0.02
    assert_close(drawn.flatten(0, 1).T.cov(), torch.eye(6), atol=0.4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_state_round_trips_and_the_global_generator_is_untouched(kind):
    before = torch.get_rng_state()
    trained, restored = make(kind, learned=2), make(kind, learned=2, seed=9)
    trained(*batch(0, kind))
    restored.load_state_dict(trained.state_dict())
    assert restored(*batch(1, kind)) == trained(*batch(1, kind)) and not list(trained.parameters())
    assert trained.eval()(*batch(1, kind)) == trained(*batch(1, kind)) and torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_compiles_as_one_graph_ignores_autocast_and_reads_no_value(kind):
    features, *rest = batch(0, kind)
    features = features.detach().float().requires_grad_()
    eager, module = (InvarianceLoss(6, *KINDS[kind], learned=2).half() for _ in range(2))
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    ours = compiled(features, *rest) + compiled(features, *rest)
    with torch.autocast("cpu", torch.bfloat16):
        theirs = eager(features, *rest) + eager(features, *rest)
    assert theirs.dtype == torch.float32
    assert_close(*([each, *torch.autograd.grad(each, features)] for each in (ours, theirs)))
    assert_close(module.state_dict(), eager.state_dict())
    maps = torch.empty(40, 6, 3, 3, device="meta", requires_grad=True)
    eager.to("meta")(maps, *(each if each is None else each.to("meta") for each in rest)).backward()
    assert maps.grad.shape == maps.shape


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_batches_stay_finite(kind):
    features, nuisance, given = batch(0, kind)
    term, features = InvarianceLoss(6, *KINDS[kind], learned=2), features.detach().float()
    for rows, scale, spread in [(0, 1, 1), (1, 1, 1), (3, 1, 1), (40, 0, 1), (40, 1e36, 1), (40, 1, 0)]:
        x = (scale * features[:rows]).requires_grad_()
        value = term(x, nuisance[:rows] * spread, None if given is None else given[:rows] * spread)
        value.backward()
        assert abs(value) < 3 and x.grad.isfinite().all() and all(each.isfinite().all() for each in term.buffers())


@pytest.mark.parametrize(
    ("widths", "nuisance", "given", "message"),
    [
        ((3, 2), [0, 1, 3, 0], [0, 0, 1, 1], "from 0 to 2"),
        ((3, 2), [0.5, 1, 2, 0], [0, 0, 1, 1], "nuisance as integer class indices"),
        ((3, 2), [0, 1, 2, 0], [0, 0, 1], "4 rows"),
        ((3, 2), [0, 1, 2, 0], None, "given is missing"),
        ((3, 0), [0, 1, 2, 0], [0, 0, 1, 1], "given_width=0"),
    ],
)
def test_bad_input_is_named(widths, nuisance, given, message):
    with pytest.raises(ValueError, match=message):
        InvarianceLoss(6, *widths)(torch.zeros(4, 6), torch.tensor(nuisance), given and torch.tensor(given))


def test_the_offset_is_the_log_of_smoothed_counts_in_training_only():
    offset = NuisanceOffset([0, 0, 0, 1, 1, -100], torch.tensor([0, 0, 1, 1, -100, 1]))
    logits, sites = torch.randn(3, 2), torch.tensor([0, 1, -100])
    shares = torch.tensor([[2.5 / 3, 0.5 / 3], [0.5, 0.5], [3.5 / 6, 2.5 / 6]])
    assert_close(offset(logits, sites), logits + shares.log())
    assert_close(offset(torch.zeros(3), sites).sigmoid(), shares[:, 1])
    assert offset.eval()(logits, sites) is logits
    with pytest.raises(ValueError, match="from 0 to 1"):
        offset.train()(logits, torch.tensor([0, 1, 2]))
    with pytest.raises(ValueError, match="factorize"):
        NuisanceOffset([0, 1], ["Vienna", "Graz"])


def test_with_the_offset_a_linear_model_gives_the_site_no_weight():
    torch.manual_seed(0)
    labels = torch.randint(2, (8000,))
    sites = torch.where(torch.rand(8000) < 0.9, labels, 1 - labels)
    inputs, offset = torch.stack([labels + torch.randn(8000), sites], dim=1), NuisanceOffset(labels, sites)
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(offset(model(inputs), sites), labels).backward()
        optimizer.step()
    assert_close(model.weight.diff(dim=0)[0], torch.tensor([1.0, 0]), atol=0.12, rtol=0)  # the true log odds' slopes


@pytest.mark.parametrize("module", [kacim.regularizers.invariance, kacim.regularizers.offset])
def test_docstring_example(module):
    result = doctest.testmod(module)
    assert result.attempted > 0 and result.failed == 0


def unlabelled_domain(kind):
    """Return a term, and a batch in which only the rows of domain 0 have something given."""
    rows = torch.arange(32)
    domains = rows % 2
    features = torch.randn(32, 6, generator=torch.Generator().manual_seed(0)) + domains[:, None]
    labels = (rows // 16).where(domains == 0, -100)
    if kind == "numbers given":
        return InvarianceLoss(6, 2, 1), features, domains, rows.float().where(domains == 0, torch.nan)
    if kind == "a number as the nuisance":
        return InvarianceLoss(6, 1, 2), features, domains + 0.3, labels
    return InvarianceLoss(6, 2, 2), features, domains, labels


@pytest.mark.parametrize("kind", ["sites", "numbers given", "a number as the nuisance"])
def test_twenty_calls_with_nothing_to_compare_are_an_error(kind):
    term, features, domains, given = unlabelled_domain(kind)
    for _ in range(19):
        term(features, domains, given)
    with pytest.raises(ValueError, match=r"no labels.*given_width=0"):
        term(features, domains, given)

    term, *_ = unlabelled_domain(kind)
    term(features, domains, given[::2].repeat_interleave(2))
    assert max(abs(term(features, domains, given)) for _ in range(30)) < 1e-5


def test_after_a_call_that_compared_no_value_is_read():
    term = InvarianceLoss(6, 1, 1)
    inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(0)).split((6, 1, 1), dim=1)
    term(*inputs)
    with torch.profiler.profile() as profile:
        term(*inputs)
    assert "aten::item" not in {event.name for event in profile.events() if event.cpu_parent is None}


@pytest.mark.slow
def test_that_error_is_raised_under_compile_too():
    term, *inputs = unlabelled_domain("sites")
    compiled = torch.compile(term, fullgraph=True, backend="aot_eager")
    for _ in range(19):
        compiled(*inputs)
    with pytest.raises(RuntimeError, match="no labels"):
        compiled(*inputs)
