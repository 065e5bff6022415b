"""Unbiased estimates of a squared gap between characteristic functions, within what is given, from sums over rows.

These are the values of `InvarianceLoss`. There is a function for each kind of nuisance and of what is given:

    site_gaps             the nuisance is classes (sites), and classes are given
    covariances_within    the nuisance is numbers, and classes are given
    covariances_beyond    numbers are given

The *waves* of one side, which is the features or the nuisance, are (n, 2, k): the cosines and the sines of its
projections on k frequencies. `kept`, (n,), is 1 for each row, or 0 for one to leave out.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.distributed import Group, total

# For two equal sites, the squared covariance with their indicators is an eighth of their squared gap.
_SCALE = 8
_RIDGE = 1e-4
_LEAST_DIAGONAL = 1e-3  # keeps a ratio finite where the regression leaves nothing
_LEAST_ENERGY = 1e-3  # of a class's centred waves; less than this is rounding, or what the ridge leaves of a constant


class Estimates(NamedTuple):
    """An estimate at each frequency, with its derivatives.

    The derivatives are in closed form, because a backward pass inside a forward pass can't be compiled.
    """

    values: Tensor  # (k,)
    slopes: Callable[[slice], Tensor]  # from a slice of the frequencies to the derivatives by their waves
    has_compared: Callable[[], Tensor]  # whether any rows with different nuisance values went into the estimate


class _Factors(NamedTuple):
    """The coefficients of the formula in `_covariances`, each as (classes,)."""

    weight: Tensor
    of_diagonal: Tensor
    of_traces: Tensor


def site_gaps(waves: Tensor, cells: Tensor, shape: tuple[int, int], kept: Tensor, group: Group) -> Estimates:
    """Estimate the mean of |φ_cs − φ_ct|² over labels c and pairs of sites s and t, weighted by their harmonic size.

    A cell is the rows of one label c and one site s, and φ_cs is the characteristic function of their features.
    `cells`, (n,), index the flattened table whose `shape` is (labels, sites). A cell of one row is left out.
    """
    label_count, site_count = shape
    frequency_count = waves.shape[2]

    # With a column of ones, one sum over the ranks also counts the rows of each cell.
    rows = torch.cat([waves.flatten(1), torch.ones_like(kept)[:, None]], dim=1) * kept[:, None]
    table = _sums_by(cells, rows, label_count * site_count, group).view(label_count, site_count, -1)
    sums = table[..., :-1]  # (labels, sites, 2k)
    sizes = table[..., -1:].detach()  # (labels, sites, 1)
    usable = (sizes > 1).to(waves.dtype)
    sizes = sizes.clamp(min=2)

    # A pair of cells has the weight n_s n_t / (n_s + n_t). The product of their means is S_s·S_t / (n_s n_t),
    # where S is a cell's sum. So the product of their sums gets the factor 1 / (n_s + n_t).
    other_sites = 1 - torch.eye(site_count, dtype=waves.dtype, device=waves.device)
    cross_factors = usable * usable.mT * other_sites / (sizes + sizes.mT)  # (labels, sites, sites)
    cell_weights = cross_factors @ sizes * sizes  # the total weight of the pairs that a cell is in

    # A cell's unbiased |φ|² is (|S|² − n) / (n (n − 1)), which pairs no row with itself.
    self_factors = cell_weights / (sizes - 1)
    scale = 2 / cell_weights.sum().clamp(min=1)  # each pair's weight is in two cells

    # The estimate is quadratic in the sums, so it is the sums times half of its slopes, less a constant.
    half_slopes = scale * (self_factors / sizes * sums - cross_factors @ sums)
    values = (sums * half_slopes).view(-1, frequency_count).sum(0) - scale * self_factors.sum()

    def slopes(chosen: slice) -> Tensor:
        by_cell = half_slopes.view(-1, 2, frequency_count)
        return 2 * kept[:, None, None] * by_cell[cells, :, chosen]

    return Estimates(values, slopes, lambda: cell_weights.any())


def covariances_within(waves: Tensor, classes: Tensor, count: int, kept: Tensor, group: Group) -> Estimates:
    """Estimate |Δ|² within each class by Székely and Rizzo's U-centring, and weight the classes by their size.

    `waves` are those of both sides, (n, 2 sides, 2, k), and `classes`, (n,), are indices below `count`.
    A class of under four rows is left out.
    """
    kept_waves = kept[:, None, None, None]
    sizes = _sums_by(classes, kept, count, group)
    shares_of_class = kept_waves / sizes.clamp(min=1)[classes, None, None, None]

    def less_class_means(values: Tensor) -> Tensor:
        means = _sums_by(classes, values * shares_of_class, count, group)
        return (values - means.index_select(0, classes)) * kept_waves

    usable_sizes = sizes * (sizes > 3)  # 0 for a class that is left out
    n = sizes.clamp(min=4)
    factors = _Factors(
        weight=usable_sizes / usable_sizes.sum().clamp(min=1) / (n * (n - 3)),
        of_diagonal=n / (n - 2),
        of_traces=1 / ((n - 1) * (n - 2)),
    )
    return _covariances(waves, less_class_means, classes, factors, group)


def covariances_beyond(waves: Tensor, regressors: Tensor, kept: Tensor, group: Group) -> Estimates:
    """Estimate |Δ|² from what a regression on `regressors`, (n, r), leaves of both sides' waves, (n, 2 sides, 2, k).

    It is unbiased as far as that regression fits, and leaves errors of one size.
    """
    basis = regressors * kept[:, None]
    n = total(kept.sum(), group).clamp(min=1)
    gram = total(basis.T @ basis, group)
    ridge = _RIDGE * n * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    inverse, _ = torch.linalg.inv_ex(gram + ridge)  # `inv` would make a GPU wait for the host

    def residuals(values: Tensor) -> Tensor:
        columns = values.flatten(1) * kept[:, None]
        coefficients = inverse @ total(basis.T @ columns, group)
        return (columns - basis @ coefficients).view(values.shape)

    # Residuals have the covariance C = 1 − basis · middle · basisᵀ. Under independence the squared sums average
    # Σ C_ij², and the rows' products with themselves Σ C_ii², each times the two sides' variances.
    middle = 2 * inverse - inverse @ gram @ inverse
    diagonal = kept - (basis @ middle * basis).sum(1)  # C_ii
    diagonal_squares = total((diagonal**2).sum(), group)  # Σ C_ii²
    hat = middle @ gram
    all_squares = n - 2 * hat.diagonal().sum() + (hat * hat.T).sum()  # Σ C_ij², about the degrees of freedom left

    weight = (all_squares > 2) / (n * all_squares.clamp(min=2))  # 0 where too few are left
    factors = _Factors(
        weight=weight[None],
        of_diagonal=(all_squares / diagonal_squares.clamp(min=_LEAST_DIAGONAL))[None],
        of_traces=0 * weight[None],
    )
    one_class = torch.zeros_like(kept, dtype=torch.int64)
    return _covariances(waves, residuals, one_class, factors, group)


def _covariances(
    waves: Tensor, centre: Callable[[Tensor], Tensor], classes: Tensor, factors: _Factors, group: Group
) -> Estimates:
    """Estimate the squared covariance of the two sides' waves, once `centre` has taken out what is given.

    With a and b the centred waves of the two sides, and sums over the rows of a class, each class adds

        weight · (|Σ a bᵀ|² − of_diagonal · Σ |a|²|b|² + of_traces · Σ |a|² · Σ |b|²)
    """
    weight = factors.weight[:, None]
    of_diagonal = factors.of_diagonal[:, None]
    of_traces = factors.of_traces[:, None]

    centred = centre(waves)  # (n, 2 sides, 2, k)
    a, b = centred.unbind(1)
    energies = (centred * centred).sum(2)  # (n, 2 sides, k): |a|² and |b|²
    products = (a[:, :, None] * b[:, None]).flatten(1, 2)  # (n, 4, k): the entries of a bᵀ
    energy_products = energies[:, :1] * energies[:, 1:]  # (n, 1, k)

    # Side by side, the three take one sum over the ranks.
    rows = torch.cat([products, energies, energy_products], dim=1)
    class_sums = _sums_by(classes, rows, len(weight), group)
    product_sums, traces, diagonal = class_sums.split((4, 2, 1), dim=1)
    squares = product_sums.square().sum(1) - of_diagonal * diagonal[:, 0] + of_traces * traces[:, 0] * traces[:, 1]

    def slopes(chosen: slice) -> Tensor:
        sums_of_class = product_sums[classes, :, chosen].unflatten(1, (2, 2))  # (n, 2 of a, 2 of b, chosen)
        sides = centred[..., chosen]

        # Half the derivative of the first term by one side is Σ a bᵀ, applied to the other side.
        by_a = (sums_of_class * sides[:, 1:]).sum(2)
        by_b = (sums_of_class * sides[:, 0, :, None]).sum(1)
        through_products = torch.stack([by_a, by_b], dim=1)

        # The other terms hold a side's energy times that of the other side, hence the flip.
        from_traces = (of_traces[:, None] * traces)[classes, :, chosen]
        from_diagonal = of_diagonal[classes, None] * energies[..., chosen]
        by_energies = (from_traces - from_diagonal).flip(1)
        half_slopes = through_products.addcmul(by_energies[:, :, None], sides)

        # Centring is linear and symmetric, so derivatives pass back through it as values pass forward.
        return centre(2 * _SCALE * weight[classes, None, None] * half_slopes)

    def has_compared() -> Tensor:
        nuisance_varies = traces[:, 1] > _LEAST_ENERGY
        return (nuisance_varies & (weight > 0)).any()

    return Estimates(_SCALE * (weight * squares).sum(0), slopes, has_compared)


def _sums_by(indices: Tensor, rows: Tensor, count: int, group: Group) -> Tensor:
    """Return the sum of the rows, (n, …), that have each index below `count`, as (count, …)."""
    sums = rows.new_zeros(count, *rows.shape[1:]).index_add(0, indices, rows)
    return total(sums, group)
