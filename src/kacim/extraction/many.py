"""The default extractor: the mean |Δ| over fresh frequencies, climbed in a space whitened with a ridge.

In the raw columns an ascent barely moves along directions of small variance, and whitened fully it overfits them.
"""

import torch
from torch import Tensor

from kacim.extraction.ascent import Problem, maximize
from kacim.measures.characteristic import gap, label_gap
from kacim.measures.search import even_weights

_LENGTHS = 0.5, 1.2  # longer frequencies find dependence that a linear model can't use
_RIDGE_MARGIN = 2  # over a linear regression's best ridge: the ascent has more freedom to overfit
_LEAST_WITHIN = 0.01  # of a feature's variance; with more columns than rows, classes can shrink to points
_CURVED_ROWS, _CURVED_COLUMNS = 8192, 64
_CURVED_MARGIN = 1.25  # by which the curved start must beat the linear one, which a linear model can use
_RIDGES = torch.logspace(-7, 1, 17, dtype=torch.float64)


def fit_many(problem: Problem, frequencies: int) -> tuple[Tensor, list[float]]:
    """W, and the trace."""
    x, y, generator = problem.x, problem.y, problem.generator
    left, singular, right = torch.linalg.svd(x / len(x) ** 0.5, full_matrices=False)
    targets = (y - y.mean(0)).double()
    damping = (singular.square() + _RIDGE_MARGIN * _best_ridge(left, singular, targets)).rsqrt()
    whitening = right.T * damping / (singular[0] * damping[0]).clamp(min=1e-3)  # the first column has variance 1
    whitened = x @ whitening
    lengths = torch.linspace(*_LENGTHS, frequencies)[:, None]

    def drawn(width: int) -> Tensor:
        return torch.randn(frequencies, width, generator=generator) / width**0.5

    def objective(rows: Tensor, targets: Tensor, basis: Tensor) -> Tensor:
        u = (lengths * drawn(problem.components)) @ (rows @ torch.linalg.qr(basis)[0]).T
        if problem.labels:
            return label_gap(u, targets / len(rows)).mean()
        return gap(u, drawn(y.shape[1]) @ targets.T, even_weights(rows)).mean()

    scaled = problem._replace(x=whitened.float(), lr=problem.lr / whitened.shape[1] ** 0.5)
    starts, rows = _starts(whitened, targets, problem.components), torch.randperm(len(x), generator=generator)[:2048]
    linear, curved = (sum(float(objective(scaled.x[rows], y[rows], start)) for _ in range(8)) for start in starts)
    (basis,), trace = maximize(objective, [starts[curved > _CURVED_MARGIN * linear]], scaled, anneal=True)
    matrix = whitening @ torch.linalg.qr(basis.double())[0]
    return (matrix @ _output_axes(x @ matrix, y.double(), problem.labels)).T, trace


def _best_ridge(left: Tensor, singular: Tensor, targets: Tensor) -> Tensor:
    """The ridge with which a linear regression on the targets has the least leave-one-out error."""
    projected, errors = left.T @ targets, []
    ceiling = 2 * targets.norm(dim=1).max()  # or one outlier would choose the ridge
    for ridge in _RIDGES:
        kept = singular.square() / (singular.square() + ridge)
        leverage = left.square() @ kept + 1 / len(left)
        residuals = (targets - left @ (kept[:, None] * projected)) / (1 - leverage).clamp(min=1e-12)[:, None]
        errors.append(residuals.norm(dim=1).clamp(max=ceiling).square().mean())
    return _RIDGES[torch.stack(errors).argmin()]


def _starts(whitened: Tensor, targets: Tensor, components: int) -> tuple[Tensor, Tensor]:
    """The directions that predict the targets linearly; and the same with squares and products taken in.

    Where too few predict, those of the largest variance follow.
    """
    weights = targets / (len(targets) * targets.square().mean(0).sqrt().clamp(min=1e-12))
    cross = whitened.T @ weights
    linear = cross @ cross.T + torch.diag(torch.linspace(1e-6, 0, len(cross), dtype=cross.dtype))
    curved, leading = linear.clone(), whitened[:_CURVED_ROWS, :_CURVED_COLUMNS].clamp(-3, 3)
    for column in weights[:_CURVED_ROWS].T:
        hessian = leading.T @ (leading * (column - column.mean())[:, None]) * (len(targets) / len(leading))
        curved[:_CURVED_COLUMNS, :_CURVED_COLUMNS] += hessian @ hessian / 4
    first, second = (torch.linalg.eigh(matrix)[1].flip(1)[:, :components].float() for matrix in (linear, curved))
    return first, second


def _output_axes(features: Tensor, y: Tensor, labels: bool) -> Tensor:
    """Axes on which the features are uncorrelated, those that the target explains best first.

    Like LDA's, they have variance 1 within a class. For continuous targets the whole variance is 1.
    """
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    axes = axes * variances.clamp(min=1e-12).rsqrt()
    explained = torch.linalg.qr(y)[0].T @ features @ axes / len(y) ** 0.5
    shares, turn = torch.linalg.eigh(explained.T @ explained)
    scales = (1 - shares).clamp(min=_LEAST_WITHIN).rsqrt() if labels else 1
    return (axes @ turn * scales).flip(1)
