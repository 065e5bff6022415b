"""Each rival against its formula, written out with loops and NumPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform

from kacim.regularizers import rivals

RIVALS = [rivals.HSICLoss, rivals.DistanceCorrelationLoss, rivals.MutualInformationLoss, rivals.SupConLoss]


def sample(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=17 + seed)
    return rng.normal(size=(len(labels), 5)) * [1, 2, 3, 4, 5] + labels[:, None], labels


def standardized(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


def gram(rows):
    distances = pdist(rows)
    return np.exp(-(squareform(distances) ** 2) / (2 * np.median(distances[distances > 0]) ** 2))


def hsic(x, labels):
    centring = np.eye(len(x)) - 1 / len(x)
    a, b = (centring @ gram(side) @ centring for side in (standardized(x), np.eye(3)[labels]))
    return -np.trace(a @ b) / np.sqrt(np.trace(a @ a) * np.trace(b @ b))


def distance_correlation(x, labels):
    import dcor  # only here, as it compiles for a long time

    return -dcor.distance_correlation(standardized(x), np.eye(3)[labels])


def mutual_information(x, labels):
    def entropy(matrix):
        return np.log2((np.linalg.eigvalsh(matrix / np.trace(matrix)).clip(0) ** 1.01).sum()) / (1 - 1.01)

    a, b = gram(standardized(x)), gram(np.eye(3)[labels])
    return entropy(a * b) - entropy(a) - entropy(b)


def supcon(x, labels):
    unit, terms = x / np.linalg.norm(x, axis=1, keepdims=True), []
    for i in range(len(x)):
        others = {j: np.exp(unit[i] @ unit[j] / 0.1) for j in range(len(x)) if j != i}
        if own := [value for j, value in others.items() if labels[j] == labels[i]]:
            terms.append(-np.mean(np.log(np.array(own) / sum(others.values()))))
    return np.mean(terms)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "naive"), list(zip(RIVALS, [hsic, distance_correlation, mutual_information, supcon], strict=True))
)
def test_agrees_with_its_formula(kind, naive, seed):
    x, labels = sample(seed)
    assert kind(5, 3)(torch.tensor(x), torch.tensor(labels)).item() == pytest.approx(naive(x, labels), abs=1e-8)


@pytest.mark.parametrize("kind", RIVALS)
def test_a_step_down_its_gradient_lowers_it(kind):
    x, labels = map(torch.tensor, sample(0))
    value = kind(5, 3)(x.requires_grad_(), labels)
    assert kind(5, 3)(x - 0.1 * torch.autograd.grad(value, x)[0], labels) < value


@pytest.mark.parametrize("kind", RIVALS)
@pytest.mark.parametrize(("rows", "scale", "classes"), [(1, 1, 3), (17, 0, 3), (17, 1, 1)])
def test_awkward_batches_stay_finite(kind, rows, scale, classes):
    x, labels = map(torch.tensor, sample(0))
    x = (scale * x[:rows]).bfloat16().requires_grad_()
    value = kind(5, 3)(x, labels[:rows] % classes)
    assert value.isfinite() and torch.autograd.grad(value, x)[0].isfinite().all()
