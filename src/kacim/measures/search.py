"""Finding frequencies at which |Δ| is large: several starts, and an ascent from all of them at once.

x is (n, d) and y is (n, e), both standardised and in random row order. A row of `frequencies` is α beside β, (d + e,).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.adamw import adamw_ascent
from kacim.measures.characteristic import cos_and_sin, even_weights, gap, gap_slopes, normal_rows, project
from kacim.measures.independence.conditioning import Design, Residuals, conditional_deltas

_LINEAR_LENGTHS = (0.3, 1, 1.6)  # for Gaussians the best length is 1 at a weak correlation, and 1.6 at one of 0.9
_GRID_STARTS = 3
_RANDOM_STARTS = 2
_LEAST_PROJECTED_DEVIATION = 0.1  # so that a side with no linear signal does not start at a huge frequency

_GRID_DIRECTIONS = 8  # random ones, at each of these lengths
_DIRECTION_LENGTHS = (1.3, 2.6)
_MOST_ON_GRID = 2048  # frequencies of one side

# In standard deviations. One far outlier's wave turns so fast that its slope would drown all the others. The values
# are clipped in the gradient and in the linear start, but never in Δ itself.
_CLIP = 6.0
_MOST_CONDITIONAL_BATCHES = 8  # each needs a regression of its own


class Starts(NamedTuple):
    """The frequencies from which a search may begin."""

    frequencies: Tensor  # (starts, d + e)
    freedom: Tensor  # (starts,): about n · |Δ|² / its null variance, for such a choice made on independent data


def centred_waves(projections: Tensor) -> tuple[Tensor, Tensor]:
    """Return exp(iu) less its mean, as cosines and sines (n, 2, k), and its deviation (k,), for projections (n, k).

    Under independence, the deviation of √n · Δ is the product of the two sides' deviations.
    """
    waves = cos_and_sin(projections, dim=1)
    waves = waves - waves.mean(0)
    return waves, waves.square().sum(1).mean(0).sqrt()


def starts(x: Tensor, y: Tensor, generator: torch.Generator) -> Starts:
    """Return the best linear pair at three lengths, then the best pairs of a grid, and then random ones."""
    direction = _canonical_pair(x.clamp(-_CLIP, _CLIP), y.clamp(-_CLIP, _CLIP))
    linear = torch.stack([length * direction for length in _LINEAR_LENGTHS])
    from_grid, grid_pairs = _best_on_grid(x, y, generator)
    random_alphas = normal_rows(_RANDOM_STARTS, x.shape[1], generator)
    random_betas = normal_rows(_RANDOM_STARTS, y.shape[1], generator)
    at_random = torch.cat([random_alphas, random_betas], dim=1).to(x)

    # A fitted direction has a degree of freedom for each column. The largest of m exponential values is about log m,
    # and each pair of the grid was tried with both signs of β.
    columns = x.shape[1] + y.shape[1]
    freedom = [columns] * len(linear) + [math.log(2 * grid_pairs)] * len(from_grid) + [columns] * len(at_random)
    return Starts(torch.cat([linear, from_grid, at_random]), x.new_tensor(freedom))


def _canonical_pair(x: Tensor, y: Tensor) -> Tensor:
    """Return (α, −β) of the top ridge canonical correlation, scaled so that both projections have variance 1.

    β is negated because |Δ| is largest where u + v cancels.
    """
    x_whitened, x_whitening = _ridge_whitened(x)
    y_whitened, y_whitening = _ridge_whitened(y)
    left, _, right = torch.linalg.svd(x_whitened.T @ y_whitened, full_matrices=False)
    alpha = x_whitening @ left[:, 0]
    beta = -y_whitening @ right[0]

    correction = 1 if len(x) > 1 else 0  # a half may have a single row
    deviations = torch.stack([x @ alpha, y @ beta]).std(1, correction=correction)
    deviations = deviations.clamp(min=_LEAST_PROJECTED_DEVIATION)
    pair = torch.cat([alpha / deviations[0], beta / deviations[1]])
    return pair * pair[pair.abs().argmax()].sign()  # a singular vector's sign is arbitrary


def _ridge_whitened(side: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centred side, whitened with a ridge of d / n and divided by √n, and the matrix that whitens it."""
    rows, width = side.shape
    left, singular_values, right = torch.linalg.svd((side - side.mean(0)) / rows**0.5, full_matrices=False)
    inverse_deviations = (singular_values.square() + width / rows).rsqrt()
    return left * (singular_values * inverse_deviations), right.T * inverse_deviations


def _frequency_grid(side: Tensor, generator: torch.Generator) -> Tensor:
    """Return frequencies (k, d): each column alone at several lengths, and a few random directions."""
    width = side.shape[1]
    if width <= 2:  # the fewer the columns, the more lengths there is room for
        lengths = [0.3, 1, 1.5, 2.1, 2.9, 3.9, 5.1, 6.5]
    elif width <= 16:
        lengths = [0.3, 1.3, 3]
    else:
        lengths = [0.5, 1.7]
    grid = [length * torch.eye(width) for length in lengths]
    if width > 1:
        drawn = torch.randn(len(_DIRECTION_LENGTHS), _GRID_DIRECTIONS, width, generator=generator)
        for length, directions in zip(_DIRECTION_LENGTHS, torch.nn.functional.normalize(drawn, dim=2), strict=True):
            grid.append(length * directions)
    return torch.cat(grid)[-_MOST_ON_GRID:].to(side)


def _best_on_grid(x: Tensor, y: Tensor, generator: torch.Generator) -> tuple[Tensor, int]:
    """Return the best of every α of x's grid with every ±β of y's, and the number of pairs (α, β).

    The first is the pair whose |Δ| stands furthest above its noise. The others have the largest |Δ|.
    """
    alphas = _frequency_grid(x, generator)
    betas = _frequency_grid(y, generator)
    x_waves, x_deviations = centred_waves(x @ alphas.T)
    y_waves, y_deviations = centred_waves(y @ betas.T)
    even, odd = _squared_gaps(x_waves, y_waves)
    gaps = (even + odd.abs()).sqrt()  # (k, l), at the better sign of β

    largest_by_chance = torch.outer(x_deviations, y_deviations) * math.sqrt(math.log(2 * gaps.numel()) / len(x))
    clearest = (gaps - largest_by_chance).flatten().argmax()
    largest = gaps.flatten().topk(_GRID_STARTS - 1).indices
    chosen = torch.cat([clearest[None], largest])
    alpha_indices = chosen // len(betas)
    beta_indices = chosen % len(betas)
    signs = torch.where(odd[alpha_indices, beta_indices] > 0, -1, 1)
    return torch.cat([alphas[alpha_indices], signs[:, None] * betas[beta_indices]], dim=1), gaps.numel()


def _squared_gaps(x_waves: Tensor, y_waves: Tensor) -> tuple[Tensor, Tensor]:
    """Return `even` and `odd`, each (k, l), such that |Δ(α, ±β)|² = even ∓ odd, for waves (n, 2, k) and (n, 2, l)."""
    means = x_waves.flatten(1).T @ y_waves.flatten(1) / len(x_waves)
    means = means.view(2, x_waves.shape[2], 2, y_waves.shape[2]).movedim(2, 1)  # (2, 2, k, l)
    (cos_cos, cos_sin), (sin_cos, sin_sin) = means
    return means.square().sum((0, 1)), 2 * (cos_cos * sin_sin - cos_sin * sin_cos)


class _Batch(NamedTuple):
    """The rows that one step of the ascent works on."""

    x: Tensor
    y: Tensor
    residuals: Residuals | None  # None where nothing is given

    def gap_and_gradient(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """Return |Δ| at each of `frequencies`, as (starts,), and its gradient, as (starts, d + e)."""
        u, v = project(frequencies, self.x, self.y)
        if self.residuals is None:
            weights = even_weights(self.x)
            gaps = gap(u, v, weights)
            slopes = gap_slopes(u, v, weights)
        else:
            deltas, slopes = conditional_deltas(u, v, self.residuals)
            gaps = deltas.abs().sum(1)
        by_alpha = slopes[0] @ self.x.clamp(-_CLIP, _CLIP)
        by_beta = slopes[1] @ self.y.clamp(-_CLIP, _CLIP)
        return gaps, torch.cat([by_alpha, by_beta], dim=1)


def ascend(
    frequencies: Tensor,
    x: Tensor,
    y: Tensor,
    *,
    steps: int,
    lr: float,
    batch_size: int,
    smoothing: float = 0.0,
    bound: float = math.inf,
    design: Design | None = None,
) -> tuple[Tensor, Tensor]:
    """Climb exp(−smoothing² · ‖(α, β)‖² / 2) · |Δ| with ‖α‖, ‖β‖ ≤ `bound`, by Adam, from each of `frequencies`.

    With a `design` that gives something, |Δ| is the conditional one. The learning rate falls from `lr` to 0.

    Returns:
        The frequencies at the end, (starts, d + e), and the objective before each step, (steps, starts).
    """
    widths = [x.shape[1], y.shape[1]]
    batches = _batches(x, y, batch_size, steps, design)

    # A side's rate is lr / √width, so that a step has the same length on both sides. Adam moves every entry at one
    # rate, so it works on the frequencies divided by their side's rate.
    rates = torch.cat([x.new_full((width,), lr / width**0.5) for width in widths])
    position = _bounded(frequencies, widths, bound) / rates
    moments = position.new_zeros(2, *position.shape)
    trace = []
    for step in range(steps):
        frequencies = position * rates
        gaps, gradient = batches[step % len(batches)].gap_and_gradient(frequencies)
        trace.append(gaps * damping(frequencies, smoothing))
        # This is the objective's gradient divided by the damping, which points the same way and can't underflow.
        gradient = gradient - smoothing**2 * gaps[:, None] * frequencies
        stepped = adamw_ascent(position, moments, gradient, x.new_tensor(step + 1), 1 - step / steps, 0)
        position = stepped[0]
        moments = stepped[1:]
        if bound < math.inf:
            position = _bounded(position * rates, widths, bound) / rates
    return position * rates, torch.stack(trace)


def _batches(x: Tensor, y: Tensor, batch_size: int, steps: int, design: Design | None) -> list[_Batch]:
    """Return batches of at most `batch_size` rows, and no more of them than the steps will use."""
    rows_by_batch = torch.arange(len(x)).tensor_split(math.ceil(len(x) / batch_size))[:steps]
    if design is None or not design.conditional:
        return [_Batch(x[rows], y[rows], None) for rows in rows_by_batch]
    batches = []
    for rows in rows_by_batch[:_MOST_CONDITIONAL_BATCHES]:
        batches.append(_Batch(x[rows], y[rows], Residuals(design.subset(rows.numpy()), x)))
    return batches


def damping(frequencies: Tensor, smoothing: float) -> Tensor:
    """Return exp(−smoothing² · ‖(α, β)‖² / 2) for each of `frequencies`."""
    return torch.exp(-0.5 * smoothing**2 * frequencies.square().sum(1))


def _bounded(frequencies: Tensor, widths: list[int], bound: float) -> Tensor:
    """Return the frequencies with each α and each β that is longer than `bound` shortened to it."""
    sides = []
    for side in frequencies.split(widths, dim=1):
        excess = (side.norm(dim=1, keepdim=True) / bound).clamp(min=1)
        sides.append(side / excess)
    return torch.cat(sides, dim=1)
