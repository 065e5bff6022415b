"""Unbiased estimates of a squared gap between characteristic functions, within what is given, from sums over rows.

Waves are (n, 2, k): cosines and sines at k frequencies. Each function returns the k estimates, and a function that
gives the derivatives of a slice of them by their waves: a backward pass inside a forward pass can't be compiled.
`kept` is 1 for each row, or 0 for one to leave out.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kacim.measures.distributed import total

Estimates = tuple[Tensor, Callable[[slice], Tensor]]
# For two equal sites, the squared covariance with their indicators is an eighth of their squared gap.
_SCALE = 8
_RIDGE = 1e-4


def site_gaps(waves: Tensor, cells: Tensor, shape: tuple[int, int], kept: Tensor, across_ranks: bool) -> Estimates:
    """The mean of |φ_cs − φ_ct|² over labels c and pairs of sites s and t, weighted by their harmonic size.

    `cells` index the flattened (labels, sites) of `shape`. A cell of one row is left out.
    """
    rows = torch.cat([waves.flatten(1), torch.ones_like(kept)[:, None]], dim=1) * kept[:, None]
    table = _sums_by(cells, rows, shape[0] * shape[1], across_ranks).view(*shape, -1)
    sums, sizes = table[..., :-1], table[..., -1:].detach()
    usable = (sizes > 1).to(waves.dtype)
    sizes = sizes.clamp(min=2)
    others = 1 - torch.eye(shape[1], dtype=waves.dtype, device=waves.device)
    crossed = usable * usable.mT * others / (sizes + sizes.mT)  # a pair's weight, over both of its sizes
    weights = crossed @ sizes * sizes  # of all the pairs that a cell is in
    # With S the cell's sum, its unbiased |φ|² is (|S|² − n) / (n (n − 1)).
    own = weights / (sizes - 1)
    scale = 2 / weights.sum().clamp(min=1)
    half_slopes = scale * (own / sizes * sums - crossed @ sums)
    values = (sums * half_slopes).view(-1, waves.shape[2]).sum(0) - scale * own.sum()
    return values, lambda some: 2 * kept[:, None, None] * half_slopes.view(-1, *waves.shape[1:])[cells, :, some]


def covariances_within(waves: Tensor, classes: Tensor, count: int, kept: Tensor, across_ranks: bool) -> Estimates:
    """For waves (n, 2 sides, 2, k): |Δ|² within each class, by Székely and Rizzo's U-centring, weighted by size.

    A class of under four rows is left out.
    """
    keep = kept[:, None, None, None]
    sizes = _sums_by(classes, kept, count, across_ranks)

    shares = keep / sizes.clamp(min=1)[classes, None, None, None]

    def centred(values: Tensor) -> Tensor:
        return (values - _sums_by(classes, values * shares, count, across_ranks).index_select(0, classes)) * keep

    usable, n = sizes * (sizes > 3), sizes.clamp(min=4)
    weights = usable / usable.sum().clamp(min=1) / (n * (n - 3))
    return _covariances(waves, centred, classes, (weights, n / (n - 2), 1 / ((n - 1) * (n - 2))), across_ranks)


def covariances_beyond(waves: Tensor, regressors: Tensor, kept: Tensor, across_ranks: bool) -> Estimates:
    """Likewise, of what a regression leaves. Unbiased as far as that fits, and leaves errors of one size."""
    basis = regressors * kept[:, None]
    n = total(kept.sum(), across_ranks).clamp(min=1)
    gram = total(basis.T @ basis, across_ranks)
    inverse = torch.linalg.inv_ex(gram + _RIDGE * n * torch.eye(len(gram), dtype=gram.dtype, device=gram.device))[0]

    def residuals(values: Tensor) -> Tensor:
        columns = values.flatten(1) * kept[:, None]
        return (columns - basis @ (inverse @ total(basis.T @ columns, across_ranks))).view(values.shape)

    # Residuals have the covariance C = 1 − basis · middle · basisᵀ. Under independence the squared sums average
    # Σ C_ij², and the rows' products with themselves Σ C_ii², each times the two sides' variances.
    middle = 2 * inverse - inverse @ gram @ inverse
    diagonal = total(((kept - (basis @ middle * basis).sum(1)) ** 2).sum(), across_ranks)
    hat = middle @ gram
    whole = n - 2 * hat.diagonal().sum() + (hat * hat.T).sum()
    weight = (whole > 2) / (n * whole.clamp(min=2))
    factors = weight[None], (whole / diagonal.clamp(min=1e-3))[None], 0 * weight[None]
    return _covariances(waves, residuals, torch.zeros_like(kept, dtype=torch.int64), factors, across_ranks)


def _covariances(
    waves: Tensor,
    centred: Callable[[Tensor], Tensor],
    classes: Tensor,
    factors: tuple[Tensor, Tensor, Tensor],
    across_ranks: bool,
) -> Estimates:
    """Σ weight · (|Σ ab|² − of_diagonal · Σ |a|²|b|² + of_traces · Σ |a|² · Σ |b|²), for the centred waves a and b."""
    weight, of_diagonal, of_traces = (each[:, None] for each in factors)
    left = centred(waves)
    a, b = left.unbind(1)
    energies = (left * left).sum(2)  # (n, 2 sides, k)
    products = (a[:, :, None] * b[:, None]).flatten(1, 2)
    rows = torch.cat([products, energies, energies[:, :1] * energies[:, 1:]], dim=1)
    sums, traces, diagonal = _sums_by(classes, rows, len(weight), across_ranks).split((4, 2, 1), dim=1)
    squares = sums.square().sum(1) - of_diagonal * diagonal[:, 0] + of_traces * traces[:, 0] * traces[:, 1]

    def slopes(some: slice) -> Tensor:
        own, sides = sums[classes, :, some].unflatten(1, (2, 2)), left[..., some]
        by_sums = torch.stack([(own * sides[:, 1:]).sum(2), (own * sides[:, 0, :, None]).sum(1)], dim=1)
        by_energy = (of_traces[:, None] * traces)[classes, :, some] - of_diagonal[classes, None] * energies[..., some]
        return centred(2 * _SCALE * weight[classes, None, None] * by_sums.addcmul(by_energy.flip(1)[:, :, None], sides))

    return _SCALE * (weight * squares).sum(0), slopes


def _sums_by(indices: Tensor, rows: Tensor, count: int, across_ranks: bool) -> Tensor:
    return total(rows.new_zeros(count, *rows.shape[1:]).index_add(0, indices, rows), across_ranks)
