"""The default extractor: the mean |Δ| over fresh frequencies, climbed in a space whitened with a ridge.

In the raw columns an ascent barely moves along directions of small variance, and whitened fully it overfits them.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kacim.extraction.ascent import Problem, maximize
from kacim.measures.characteristic import even_weights, gap, label_gap, normal_rows

_SHORTEST_FREQUENCY = 0.5
_LONGEST_FREQUENCY = 1.2  # longer frequencies find dependence that a linear model can't use

_RIDGES = torch.logspace(-7, 1, 17, dtype=torch.float64)
_RIDGE_MARGIN = 2  # over a linear regression's best ridge: the ascent has more freedom to overfit

# The curved start looks at no more than these rows and leading columns, with outliers clipped.
_CURVED_ROWS = 8192
_CURVED_COLUMNS = 64
_CURVED_CLIP = 3
_CURVED_MARGIN = 1.25  # by which the curved start must beat the linear one, which a linear model can use
# The two starts are compared on this many rows, over this many draws of frequencies.
_TRIAL_ROWS = 2048
_TRIAL_DRAWS = 8

_TIE_BREAK = 1e-6  # orders the directions that predict nothing by their variance
_LEAST_WITHIN = 0.01  # of a feature's variance; with more columns than rows, classes can shrink to points
_LEAST_SPREAD = 1e-3  # of the first whitened column, before it is scaled to 1
_LEAST_DIVISOR = 1e-12


def fit_many(problem: Problem, frequencies: int) -> tuple[Tensor, list[float]]:
    """Return W, (components, d), and the trace of the objective, which draws that many `frequencies` a step."""
    centred_targets = (problem.y - problem.y.mean(0)).double()
    whitening = _whitening(problem.x, centred_targets)
    whitened = problem.x @ whitening
    whitened_problem = problem._replace(x=whitened.float(), lr=problem.lr / whitened.shape[1] ** 0.5)

    objective = partial(_mean_gap, problem, frequencies)
    linear, curved = _starts(whitened, centred_targets, problem.components)
    start = _better_start(objective, linear, curved, whitened_problem)
    (basis,), trace = maximize(objective, [start], whitened_problem, anneal=True)

    matrix = whitening @ torch.linalg.qr(basis.double()).Q
    axes = _output_axes(problem.x @ matrix, problem.y.double(), problem.has_classes)
    return (matrix @ axes).T, trace


def _mean_gap(problem: Problem, frequencies: int, x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """Return the mean |Δ| over fresh frequencies, between y and the part of x in the span of `basis`."""
    lengths = torch.linspace(_SHORTEST_FREQUENCY, _LONGEST_FREQUENCY, frequencies)[:, None]
    alpha = lengths * normal_rows(frequencies, problem.components, problem.generator)
    features = x @ torch.linalg.qr(basis).Q
    u = alpha @ features.T
    if problem.has_classes:
        return label_gap(u, y / len(x)).mean()
    beta = normal_rows(frequencies, y.shape[1], problem.generator)
    return gap(u, beta @ y.T, even_weights(x)).mean()


def _whitening(x: Tensor, targets: Tensor) -> Tensor:
    """Return the matrix, (d, rank), that takes x to its principal components, each scaled by 1 / √(variance + ridge).

    All are then scaled together, so that the first has variance 1.
    """
    left, singular, right = torch.linalg.svd(x / len(x) ** 0.5, full_matrices=False)
    ridge = _RIDGE_MARGIN * _best_ridge(left, singular, targets)
    damping = (singular.square() + ridge).rsqrt()
    first_spread = (singular[0] * damping[0]).clamp(min=_LEAST_SPREAD)
    return right.T * damping / first_spread


def _best_ridge(left: Tensor, singular: Tensor, targets: Tensor) -> Tensor:
    """Return the ridge with which a linear regression of the targets has the least leave-one-out error.

    `left` and `singular` are from the singular value decomposition of the columns.
    """
    projected = left.T @ targets
    ceiling = 2 * targets.norm(dim=1).max()  # on a row's error, or one outlier would choose the ridge
    errors = []
    for ridge in _RIDGES:
        shrinkage = singular.square() / (singular.square() + ridge)
        residuals = targets - left @ (shrinkage[:, None] * projected)
        leverage = left.square() @ shrinkage + 1 / len(left)  # the last term is the intercept's
        held_out_residuals = residuals / (1 - leverage).clamp(min=_LEAST_DIVISOR)[:, None]
        errors.append(held_out_residuals.norm(dim=1).clamp(max=ceiling).square().mean())
    return _RIDGES[torch.stack(errors).argmin()]


def _starts(whitened: Tensor, targets: Tensor, components: int) -> tuple[Tensor, Tensor]:
    """Return a linear and a curved basis to start from, each as (rank, components).

    The linear one has the directions that predict the targets linearly. The curved one also takes in the squares and
    products of the columns. Where too few directions predict, those of the largest variance follow.
    """
    target_spreads = targets.square().mean(0).sqrt().clamp(min=_LEAST_DIVISOR)
    weights = targets / (len(targets) * target_spreads)
    covariances = whitened.T @ weights  # of each column with each standardised target
    tie_breaks = torch.linspace(_TIE_BREAK, 0, len(covariances), dtype=covariances.dtype)
    linear = covariances @ covariances.T + torch.diag(tie_breaks)

    curved = linear.clone()
    leading = whitened[:_CURVED_ROWS, :_CURVED_COLUMNS].clamp(-_CURVED_CLIP, _CURVED_CLIP)
    for target in weights[:_CURVED_ROWS].T:
        centred_target = target - target.mean()
        # The covariance of a target with the products of two columns estimates its mean second derivatives.
        hessian = leading.T @ (leading * centred_target[:, None]) * (len(targets) / len(leading))
        curved[:_CURVED_COLUMNS, :_CURVED_COLUMNS] += hessian @ hessian / 4
    return _leading_eigenvectors(linear, components), _leading_eigenvectors(curved, components)


def _leading_eigenvectors(matrix: Tensor, count: int) -> Tensor:
    """Return the eigenvectors of a symmetric matrix's `count` largest eigenvalues, as columns in float32."""
    _, ascending = torch.linalg.eigh(matrix)
    return ascending.flip(1)[:, :count].float()


def _better_start(objective: Callable[..., Tensor], linear: Tensor, curved: Tensor, problem: Problem) -> Tensor:
    """Return the curved basis if it clearly beats the linear one on a sample of the rows, and else the linear."""
    rows = torch.randperm(len(problem.x), generator=problem.generator)[:_TRIAL_ROWS]

    def score(basis: Tensor) -> float:
        return sum(float(objective(problem.x[rows], problem.y[rows], basis)) for _ in range(_TRIAL_DRAWS))

    linear_score = score(linear)
    curved_score = score(curved)
    return curved if curved_score > _CURVED_MARGIN * linear_score else linear


def _output_axes(features: Tensor, y: Tensor, has_classes: bool) -> Tensor:
    """Return axes, as columns, on which the features are uncorrelated. Those that the target explains best come first.

    Like LDA's, they have variance 1 within a class. For continuous targets the whole variance is 1.
    """
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    axes = axes * variances.clamp(min=_LEAST_DIVISOR).rsqrt()

    target_basis = torch.linalg.qr(y).Q
    explained = target_basis.T @ features @ axes / len(y) ** 0.5
    explained_shares, rotation = torch.linalg.eigh(explained.T @ explained)  # in ascending order
    axes = axes @ rotation
    if has_classes:
        within_variances = (1 - explained_shares).clamp(min=_LEAST_WITHIN)
        axes = axes * within_variances.rsqrt()
    return axes.flip(1)
