"""The gap Δ between a joint characteristic function and the product of the marginal ones.

    Δ(α, β) = mean exp(i(u + v)) − mean exp(iu) · mean exp(iv),    u = α·x,  v = β·y

From Daniušis, Juneja, Kuzma and Marcinkevičius, arXiv 2208.07934. Complex tensors fail under bf16 autocast
and `torch.compile`, so real and imaginary parts are kept apart. On a GPU the count of operations is the cost,
hence `addcmul` and `split`.

Means are weighted. `weights` sum to 1 over all rows; with `across_ranks`, over the rows of all ranks.
"""

import torch
from torch import Tensor

from kacim.measures.distributed import total

VARIANCE_FLOOR = 1e-5
# Under the root, this keeps the gradient of |Δ| finite at Δ = 0.
_TINY = 1e-24

Complex = tuple[Tensor, Tensor]  # the real part, then the imaginary one


def standardize(columns: Tensor, weights: Tensor, across_ranks: bool = False) -> Tensor:
    """(columns − mean) / √(population variance + 1e-5), for columns (n, d) and weights (n,)."""
    weights = weights[None]
    centred = columns - total(weights @ columns, across_ranks)
    variance = total(weights @ (centred * centred), across_ranks)
    return centred * torch.rsqrt(variance + VARIANCE_FLOOR)


def gap(u: Tensor, v: Tensor, weights: Tensor, across_ranks: bool = False) -> Tensor:
    """|Δ| for projections u and v, (…, n), and weights (n,)."""
    return torch.linalg.vector_norm(torch.stack(_delta(total(_waves(u, v) @ weights, across_ranks))), dim=0)


def gap_slopes(u: Tensor, v: Tensor, weights: Tensor, across_ranks: bool = False) -> Tensor:
    """The derivatives of `gap` by u and by v, as (2, …, n).

    In closed form, because a backward pass inside a forward pass can't be compiled.
    """
    waves = _waves(u, v)
    means = total(waves @ weights, across_ranks)[..., None]
    real, imaginary = _delta(means)
    cos_joint, cos, sin_joint, sin = waves.split((1, 2, 1, 2))
    _, mean_cos, _, mean_sin = means.split((1, 2, 1, 2))
    # ∂Δ/∂uⱼ = i·wⱼ·(exp(i(uⱼ + vⱼ)) − exp(iuⱼ)·mean exp(iv)), and likewise with u and v swapped.
    inner = _minus_product((cos_joint, sin_joint), (cos, sin), (mean_cos.flip(0), mean_sin.flip(0)))
    return (imaginary * inner[0]).addcmul(real, inner[1], value=-1) * (weights / _modulus(real, imaginary))


def gap_and_phase(u: Tensor, v: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Δ in polar form."""
    real, imaginary = _delta(_waves(u, v) @ weights)
    return _modulus(real, imaginary), torch.atan2(imaginary, real)


def label_gap(u: Tensor, shares: Tensor, across_ranks: bool = False) -> Tensor:
    """The largest |Δ| over β where y is one-hot: Σ p_c · |φ_c − φ|, with φ_c the mean of exp(iu) in class c.

    u is (k, n), and `shares` (n, classes) are the one-hot rows times their weights. Returns (k,).
    """
    return _modulus(*_class_gaps(torch.stack([u.cos(), u.sin()]), shares, across_ranks)[0]).sum(1)


def label_gap_slopes(u: Tensor, shares: Tensor, across_ranks: bool = False) -> Tensor:
    """The derivatives of `label_gap` by u, as (k, n)."""
    waves = torch.stack([u.cos(), u.sin()])
    gaps, sizes = _class_gaps(waves, shares, across_ranks)
    units = gaps / _modulus(*gaps)
    by_waves = (units - (units @ sizes)[..., None]) @ shares.T
    return waves[0] * by_waves[1] - waves[1] * by_waves[0]


def _class_gaps(waves: Tensor, shares: Tensor, across_ranks: bool) -> tuple[Tensor, Tensor]:
    """p_c · (φ_c − φ) as (2, k, classes), and p_c."""
    sums, sizes = total(waves @ shares, across_ranks), total(shares.sum(0), across_ranks)
    return sums - sums.sum(2, keepdim=True) * sizes, sizes


def _waves(u: Tensor, v: Tensor) -> Tensor:
    """(6, …, n): the cosines of u + v, u and v, then their sines."""
    angles = torch.stack([u + v, u, v])
    return torch.cat([angles.cos(), angles.sin()])


def _delta(means: Tensor) -> Complex:
    cos_joint, cos_u, cos_v, sin_joint, sin_u, sin_v = means.unbind()
    return _minus_product((cos_joint, sin_joint), (cos_u, sin_u), (cos_v, sin_v))


def _minus_product(a: Complex, b: Complex, c: Complex) -> Complex:
    """a − b·c."""
    real = a[0].addcmul(b[0], c[0], value=-1).addcmul(b[1], c[1])
    return real, a[1].addcmul(b[0], c[1], value=-1).addcmul(b[1], c[0], value=-1)


def _modulus(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.sqrt((real * real).addcmul(imaginary, imaginary) + _TINY)
