"""KacIM's peers, which compare all pairs of rows: differentiable functions of x (n, d) and y (n, e).

Each holds several n × n matrices, so each has a limit on n.
"""

import torch
from torch import Tensor

from kacim.plumbing.errors import UserError

MAX_ROWS = 10_000
MAX_ROWS_EIGENVALUES = 4_000  # their time grows as n³
RENYI_ORDER = 1.01


def hsic(x: Tensor, y: Tensor, *, bias_corrected: bool = False, widths: tuple[float, float] | None = None) -> Tensor:
    """Normalised HSIC, in [0, 1], with Gaussian kernels. Bias-corrected, it may fall below 0.

    `widths` are the kernels' σ in exp(−distance² / 2σ²). The default is each side's median distance above 0.
    """
    require_rows(x, y, MAX_ROWS)
    first, second = widths or (None, None)
    return cosine(centred(gram(x, first), bias_corrected), centred(gram(y, second), bias_corrected))


def distance_correlation(x: Tensor, y: Tensor, *, bias_corrected: bool = False) -> Tensor:
    """Székely's distance correlation, in [0, 1]. Bias-corrected, it estimates the square, and may fall below 0."""
    require_rows(x, y, MAX_ROWS)
    square = cosine(centred(distances(x), bias_corrected), centred(distances(y), bias_corrected))
    return square if bias_corrected else _root(square)


def mutual_information(x: Tensor, y: Tensor) -> Tensor:
    """Matrix-based mutual information in bits: H(x) + H(y) − H(x, y), on Gaussian Gram matrices."""
    require_rows(x, y, MAX_ROWS_EIGENVALUES)
    first, second = gram(x), gram(y)
    return entropy(first) + entropy(second) - entropy(first * second)


def require_rows(x: Tensor, y: Tensor, most: int) -> None:
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y):
        raise UserError(f"Expected shapes (n, d) and (n, e), not {tuple(x.shape)} and {tuple(y.shape)}.")
    if len(x) > most:
        raise UserError(
            f"{len(x):,} rows are past this measure's limit of {most:,}, as it compares all pairs of rows. "
            "Take a sample of the rows, or use KacIM, which has no limit."
        )


def distances(rows: Tensor) -> Tensor:
    return _root(_squared_distances(rows))


def gram(rows: Tensor, width: float | None = None) -> Tensor:
    squares = _squared_distances(rows)
    return torch.exp(squares / (-2 * (_median_distance(squares) if width is None else width) ** 2))


def centred(matrix: Tensor, bias_corrected: bool) -> Tensor:
    """A symmetric matrix less its row and column means, or Székely and Rizzo's U-centred one."""
    n = len(matrix)
    if not bias_corrected:
        means = matrix.mean(0)
        return matrix - means - (means - means.mean())[:, None]
    if n < 4:
        return 0 * matrix
    matrix = matrix.clone().fill_diagonal_(0)
    means = matrix.sum(0) / (n - 2)
    return (matrix - means - (means - means.sum() / (n - 1))[:, None]).fill_diagonal_(0)


def cosine(first: Tensor, second: Tensor) -> Tensor:
    """Of the angle between two matrices; 0 where one of them is 0."""
    first, second = first.flatten(), second.flatten()
    scale = _root(first @ first) * _root(second @ second)
    return first @ second / torch.where(scale == 0, 1, scale)


def entropy(matrix: Tensor) -> Tensor:
    """Rényi's entropy of the eigenvalues of a Gram matrix scaled to trace 1."""
    # The solver raises on NaN, which must reach the result instead.
    eigenvalues = torch.linalg.eigvalsh(matrix.nan_to_num(0, 0, 0) / len(matrix)).clamp(min=0)
    return eigenvalues.pow(RENYI_ORDER).sum().log2() / (1 - RENYI_ORDER) + 0 * matrix.sum()


def _squared_distances(rows: Tensor) -> Tensor:
    rows = rows - rows[:1].detach()
    lengths = rows.square().sum(1)
    sums = lengths + lengths[:, None]
    squares = torch.addmm(sums, rows, rows.T, alpha=-2)
    # Equal rows must be at exactly 0, or rounding would set the median, and a root would magnify it.
    return squares.masked_fill(squares <= 16 * torch.finfo(rows.dtype).eps * sums, 0)


def _median_distance(squares: Tensor) -> Tensor:
    """Over the pairs that differ: among labels, most pairs may be equal."""
    values = torch.where(squares > 0, squares.detach(), torch.nan)
    return ((values.nanmedian().sqrt() + (-(-values).nanmedian()).sqrt()) / 2).nan_to_num(1)


def _root(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 and not NaN at 0."""
    return torch.where(values <= 0, 0, values.masked_fill(values <= 0, 1).sqrt())
