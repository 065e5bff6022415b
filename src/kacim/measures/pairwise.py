"""KacIM's peers, which compare all pairs of rows: differentiable functions of x (n, d) and y (n, e).

Each holds several n × n matrices, so each has a limit on n.
"""

import torch
from torch import Tensor

from kacim.plumbing.errors import UserError

MAX_ROWS = 10_000
MAX_ROWS_EIGENVALUES = 4_000  # their time grows as n³
RENYI_ORDER = 1.01  # near 1, where Rényi's entropy becomes Shannon's
_ROUNDING_EPSILONS = 16  # a squared distance within this many epsilons of its terms is only rounding


def hsic(x: Tensor, y: Tensor, *, bias_corrected: bool = False, widths: tuple[float, float] | None = None) -> Tensor:
    """Return the normalised HSIC, in [0, 1], with Gaussian kernels. Bias-corrected, it may fall below 0.

    `widths` are the kernels' σ in exp(−distance² / 2σ²). The default is each side's median distance above 0.
    """
    require_rows(x, y, MAX_ROWS)
    x_width, y_width = widths or (None, None)
    x_matrix = centred(gram(x, x_width), bias_corrected)
    y_matrix = centred(gram(y, y_width), bias_corrected)
    return cosine(x_matrix, y_matrix)


def distance_correlation(x: Tensor, y: Tensor, *, bias_corrected: bool = False) -> Tensor:
    """Return Székely's distance correlation, in [0, 1].

    Bias-corrected, it estimates the square of that correlation, and may fall below 0.
    """
    require_rows(x, y, MAX_ROWS)
    x_matrix = centred(distances(x), bias_corrected)
    y_matrix = centred(distances(y), bias_corrected)
    square = cosine(x_matrix, y_matrix)
    return square if bias_corrected else _root(square)


def mutual_information(x: Tensor, y: Tensor) -> Tensor:
    """Return the matrix-based mutual information in bits: H(x) + H(y) − H(x, y), on Gaussian Gram matrices."""
    require_rows(x, y, MAX_ROWS_EIGENVALUES)
    x_gram = gram(x)
    y_gram = gram(y)
    return entropy(x_gram) + entropy(y_gram) - entropy(x_gram * y_gram)


def require_rows(x: Tensor, y: Tensor, most: int) -> None:
    """Raise unless x and y are matrices with the same number of rows, and no more than `most`."""
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y):
        raise UserError(f"Expected shapes (n, d) and (n, e), not {tuple(x.shape)} and {tuple(y.shape)}.")
    if len(x) > most:
        raise UserError(
            f"{len(x):,} rows are past this measure's limit of {most:,}, as it compares all pairs of rows. "
            "Take a sample of the rows, or use KacIM, which has no limit."
        )


def distances(rows: Tensor) -> Tensor:
    """Return the Euclidean distances between all pairs of rows, as (n, n)."""
    return _root(_squared_distances(rows))


def gram(rows: Tensor, width: float | None = None) -> Tensor:
    """Return the Gaussian kernel of all pairs of rows, as (n, n). Its σ is `width`, or else the median distance."""
    squares = _squared_distances(rows)
    sigma = _median_distance(squares) if width is None else width
    return torch.exp(squares / (-2 * sigma**2))


def centred(matrix: Tensor, bias_corrected: bool) -> Tensor:
    """Return a symmetric matrix less its row and column means or, bias-corrected, Székely and Rizzo's U-centred one."""
    if not bias_corrected:
        means = matrix.mean(0)
        return matrix - means - (means - means.mean())[:, None]

    n = len(matrix)
    if n < 4:
        return 0 * matrix  # no unbiased estimate exists, but `backward` must still work
    matrix = matrix.clone().fill_diagonal_(0)
    means = matrix.sum(0) / (n - 2)
    u_centred = matrix - means - (means - means.sum() / (n - 1))[:, None]
    return u_centred.fill_diagonal_(0)


def cosine(first: Tensor, second: Tensor) -> Tensor:
    """Return the cosine of the angle between two matrices, or 0 where one of them is 0."""
    first = first.flatten()
    second = second.flatten()
    scale = _root(first @ first) * _root(second @ second)
    return first @ second / torch.where(scale == 0, 1, scale)


def entropy(matrix: Tensor) -> Tensor:
    """Return Rényi's entropy, in bits, of the eigenvalues of a Gram matrix scaled to trace 1."""
    # The solver raises on NaN. So it gets zeros instead, and the last line carries any NaN into the result.
    finite = matrix.nan_to_num(nan=0, posinf=0, neginf=0)
    if matrix.device.type == "mps":  # Apple's GPUs have no solver
        finite = finite.cpu()
    eigenvalues = torch.linalg.eigvalsh(finite / len(matrix)).to(matrix.device).clamp(min=0)
    bits = eigenvalues.pow(RENYI_ORDER).sum().log2() / (1 - RENYI_ORDER)
    return bits + 0 * matrix.sum()


def _squared_distances(rows: Tensor) -> Tensor:
    """Return ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b for all pairs of rows, as (n, n)."""
    rows = rows - rows[:1].detach()  # far from the origin, the formula would lose its digits
    squared_lengths = rows.square().sum(1)
    sums = squared_lengths + squared_lengths[:, None]
    squares = torch.addmm(sums, rows, rows.T, alpha=-2)
    # Equal rows must be at exactly 0, or rounding would set the median, and a root would magnify it.
    rounding = _ROUNDING_EPSILONS * torch.finfo(rows.dtype).eps * sums
    return squares.masked_fill(squares <= rounding, 0)


def _median_distance(squares: Tensor) -> Tensor:
    """Return the median distance between rows that differ, or 1 if none do. Among labels, most pairs may be equal."""
    positive = torch.where(squares > 0, squares.detach(), torch.nan)
    # Of two middle values torch gives the lower, so the negated values give the upper.
    lower = positive.nanmedian()
    upper = -(-positive).nanmedian()
    return ((lower.sqrt() + upper.sqrt()) / 2).nan_to_num(1)


def _root(values: Tensor) -> Tensor:
    """Return the square root, with a gradient of 0 and not NaN at 0."""
    return torch.where(values <= 0, 0, values.masked_fill(values <= 0, 1).sqrt())
