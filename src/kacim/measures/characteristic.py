"""The gap Δ between a joint characteristic function and the product of the marginal ones.

    Δ(α, β) = mean exp(i(u + v)) − mean exp(iu) · mean exp(iv),    u = α·x,  v = β·y

From Daniušis, Juneja, Kuzma and Marcinkevičius, arXiv 2208.07934. Complex tensors fail under bf16 autocast
and `torch.compile`, so real and imaginary parts are kept apart. On a GPU the count of operations is the cost,
hence `addcmul` and `split`.

Means are weighted. `weights` sum to 1 over all rows; with a `group`, over the rows of all its ranks.
"""

import torch
from torch import Tensor

from kacim.measures.distributed import Group, total

VARIANCE_FLOOR = 1e-5
# Under the root, this keeps the gradient of |Δ| finite at Δ = 0.
_TINY = 1e-24

Complex = tuple[Tensor, Tensor]  # the real part, then the imaginary one


def even_weights(rows: Tensor) -> Tensor:
    """Return a weight of 1 / n for each of n rows."""
    return rows.new_full((len(rows),), 1 / len(rows))


def normal_rows(count: int, width: int, generator: torch.Generator) -> Tensor:
    """Return random frequencies, (count, width) on the CPU, that are normal and have about length 1."""
    return torch.randn(count, width, generator=generator, dtype=torch.float32, device="cpu") / width**0.5


def project(frequencies: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the projections u = α·x and v = β·y, each (k, n), for k rows of α beside β."""
    alphas = frequencies[:, : x.shape[1]]
    betas = frequencies[:, x.shape[1] :]
    return alphas @ x.T, betas @ y.T


def cos_and_sin(angles: Tensor, dim: int) -> Tensor:
    """Return exp(i · angles) as its cosines and then its sines, along a new axis `dim`."""
    return torch.stack([angles.cos(), angles.sin()], dim)


def standardize(columns: Tensor, weights: Tensor, group: Group = None) -> Tensor:
    """Return (columns − mean) / √(population variance + 1e-5), for columns (n, d) and weights (n,)."""
    weights = weights[None]
    centred = columns - total(weights @ columns, group)
    variance = total(weights @ (centred * centred), group)
    return centred * torch.rsqrt(variance + VARIANCE_FLOOR)


def standardize_evenly(columns: Tensor) -> Tensor:
    """Return the columns, (n, d), standardised with the same weight for every row."""
    return standardize(columns, even_weights(columns))


def gap(u: Tensor, v: Tensor, weights: Tensor, group: Group = None) -> Tensor:
    """Return |Δ|, as (…), for projections u and v, (…, n), and weights (n,)."""
    means = total(_waves(u, v) @ weights, group)
    return torch.linalg.vector_norm(torch.stack(_delta(means)), dim=0)


def gap_slopes(u: Tensor, v: Tensor, weights: Tensor, group: Group = None) -> Tensor:
    """Return the derivatives of `gap` by u and by v, as (2, …, n).

    They are in closed form, because a backward pass inside a forward pass can't be compiled.
    """
    waves = _waves(u, v)
    means = total(waves @ weights, group)[..., None]
    real, imaginary = _delta(means)
    cos_joint, cos, sin_joint, sin = waves.split((1, 2, 1, 2))
    _, mean_cos, _, mean_sin = means.split((1, 2, 1, 2))
    # ∂Δ/∂uⱼ = i·wⱼ·(exp(i(uⱼ + vⱼ)) − exp(iuⱼ)·mean exp(iv)), and likewise with u and v swapped.
    other_means = mean_cos.flip(0), mean_sin.flip(0)
    inner_real, inner_imaginary = _minus_product((cos_joint, sin_joint), (cos, sin), other_means)
    # The derivative of |Δ| is Re(conj(Δ) · ∂Δ) / |Δ|.
    along_delta = (imaginary * inner_real).addcmul(real, inner_imaginary, value=-1)
    return along_delta * (weights / _modulus(real, imaginary))


def either_gap(u: Tensor, v: Tensor, weights: Tensor, group: Group = None) -> Tensor:
    """Return the larger of |Δ(α, β)| and |Δ(α, −β)|, in the shapes of `gap`. It does not depend on the sign of y."""
    return gap(u, _better_sign(u, v, weights, group) * v, weights, group)


def either_gap_slopes(u: Tensor, v: Tensor, weights: Tensor, group: Group = None) -> Tensor:
    """Return the derivatives of `either_gap` by u and by v, as (2, …, n)."""
    sign = _better_sign(u, v, weights, group)
    by_u, by_signed_v = gap_slopes(u, sign * v, weights, group)
    return torch.stack([by_u, sign * by_signed_v])


def _better_sign(u: Tensor, v: Tensor, weights: Tensor, group: Group) -> Tensor:
    """Return −1 where −β gives a larger |Δ| than β does, and else 1, as (…, 1)."""
    u = u.detach()
    v = v.detach()
    as_given, negated = gap(torch.stack([u, u]), torch.stack([v, -v]), weights, group)
    return torch.where(negated > as_given, -1, 1)[..., None]


def label_gap(u: Tensor, shares: Tensor, group: Group = None) -> Tensor:
    """Return the largest |Δ| over β where y is one-hot: Σ p_c · |φ_c − φ|, with φ_c the mean of exp(iu) in class c.

    u is (k, n), and `shares` (n, classes) are the one-hot rows times their weights. The result is (k,).
    """
    gaps, _ = _class_gaps(cos_and_sin(u, dim=0), shares, group)
    return _modulus(*gaps).sum(1)


def label_gap_slopes(u: Tensor, shares: Tensor, group: Group = None) -> Tensor:
    """Return the derivatives of `label_gap` by u, as (k, n)."""
    waves = cos_and_sin(u, dim=0)
    gaps, sizes = _class_gaps(waves, shares, group)
    units = gaps / _modulus(*gaps)
    by_waves = (units - (units @ sizes)[..., None]) @ shares.T
    return waves[0] * by_waves[1] - waves[1] * by_waves[0]


def _class_gaps(waves: Tensor, shares: Tensor, group: Group) -> tuple[Tensor, Tensor]:
    """Return p_c · (φ_c − φ) as (2, k, classes), and the classes' shares p_c as (classes,)."""
    sums = total(waves @ shares, group)
    sizes = total(shares.sum(0), group)
    return sums - sums.sum(2, keepdim=True) * sizes, sizes


def _waves(u: Tensor, v: Tensor) -> Tensor:
    """Return the cosines of u + v, u and v, and then their sines, as (6, …, n)."""
    angles = torch.stack([u + v, u, v])
    return torch.cat([angles.cos(), angles.sin()])


def _delta(means: Tensor) -> Complex:
    """Return Δ from the means of `_waves`, (6, …)."""
    cos_joint, cos_u, cos_v, sin_joint, sin_u, sin_v = means.unbind()
    return _minus_product((cos_joint, sin_joint), (cos_u, sin_u), (cos_v, sin_v))


def _minus_product(a: Complex, b: Complex, c: Complex) -> Complex:
    """Return a − b·c."""
    a_real, a_imaginary = a
    b_real, b_imaginary = b
    c_real, c_imaginary = c
    real = a_real.addcmul(b_real, c_real, value=-1).addcmul(b_imaginary, c_imaginary)
    imaginary = a_imaginary.addcmul(b_real, c_imaginary, value=-1).addcmul(b_imaginary, c_real, value=-1)
    return real, imaginary


def _modulus(real: Tensor, imaginary: Tensor) -> Tensor:
    """Return the modulus of a complex number, with a finite gradient at 0."""
    return torch.sqrt((real * real).addcmul(imaginary, imaginary) + _TINY)
