"""The paper's three estimators of κ. On a fixed sample all are in-sample maxima, which overfit."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.adamw import adamw_ascent
from kacim.measures.characteristic import even_weights, gap, gap_slopes, project, standardize
from kacim.measures.search import ascend, damping, starts
from kacim.plumbing.errors import UserError

_BLOCK_ROWS = 65_536
_WEIGHT_DECAY = 0.01  # the paper's, in Algorithm 1


class Estimate(NamedTuple):
    """What an estimator returns. A measure that has no frequencies leaves the two tensors empty."""

    value: float
    frequencies: Tensor  # (d + e,): α, then β
    trace: Tensor  # (steps,): the objective at each step
    pvalue: float | None = None


def delta_over_blocks(frequencies: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the complex Δ of all rows at each of `frequencies`, (k, d + e), as (k,) on the CPU.

    It reads the rows in blocks, so that its memory is bounded.
    """
    sums = torch.zeros(3, len(frequencies), dtype=torch.complex128)
    for x_block, y_block in zip(x.split(_BLOCK_ROWS), y.split(_BLOCK_ROWS), strict=True):
        u, v = project(frequencies, x_block, y_block)
        angles = torch.stack([u + v, u, v])
        sums += torch.complex(angles.cos().sum(2).cpu(), angles.sin().sum(2).cpu())
    joint, of_x, of_y = sums / len(x)
    return joint - of_x * of_y


def algorithm1_on_stream(
    batches: Iterable[tuple[Tensor, Tensor]], generator: torch.Generator, *, steps: int = 250, lr: float = 0.05
) -> Estimate:
    """Estimate κ with one AdamW step a batch, at unit length. The value is the mean of the last tenth of the trace.

    The trace is taken before each step, so on batches that never repeat it is free of overfitting.
    """
    state = torch.empty(0)  # (3, d + e) from the first batch on: the frequencies, and AdamW's two moments
    widths = []
    gaps = []
    for step, (x, y) in enumerate(islice(batches, steps), start=1):
        if step == 1:
            widths = [x.shape[1], y.shape[1]]
            start = torch.rand(1, sum(widths), generator=generator)
            state = torch.cat([start, torch.zeros(2, sum(widths))]).to(x)
        if [x.shape[1], y.shape[1]] != widths:
            raise UserError(f"Batch {step} has {x.shape[1]} and {y.shape[1]} columns, and the first had {widths}.")
        alpha, beta = state[0].split(widths)
        batch_gap, gradient = _gap_and_gradient(alpha, beta, x, y)
        gaps.append(batch_gap)
        state = adamw_ascent(state[0], state[1:], gradient, x.new_tensor(step), lr, _WEIGHT_DECAY)
    if not gaps:
        raise UserError("The stream has no batches.")

    trace = torch.stack(gaps)
    tenth = max(1, len(trace) // 10)
    alpha, beta = state[0].split(widths)
    return Estimate(float(trace[-tenth:].mean()), torch.cat([_unit(alpha), _unit(beta)]), trace)


def _gap_and_gradient(alpha: Tensor, beta: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return |Δ| of the standardised batch at the directions of α and β, and its gradient by them, (d + e,)."""
    weights = even_weights(x)
    x = standardize(x, weights)
    y = standardize(y, weights)
    u = x @ _unit(alpha)
    v = y @ _unit(beta)
    by_u, by_v = gap_slopes(u, v, weights)
    by_alpha = _through_unit(by_u @ x, alpha)
    by_beta = _through_unit(by_v @ y, beta)
    return gap(u, v, weights), torch.cat([by_alpha, by_beta])


def _unit(frequency: Tensor) -> Tensor:
    """Return the frequency divided by its length."""
    return frequency / frequency.norm()


def _through_unit(by_unit: Tensor, frequency: Tensor) -> Tensor:
    """Turn a gradient by `_unit(frequency)` into one by the frequency. Only the part across its direction is left."""
    unit = _unit(frequency)
    return (by_unit - (by_unit @ unit) * unit) / frequency.norm()


def algorithm1(
    x: Tensor, y: Tensor, generator: torch.Generator, *, steps: int = 250, lr: float = 0.05, batch_size: int = 1024
) -> Estimate:
    """Estimate κ by Algorithm 1, on batches drawn from a sample. The value is |Δ| of all rows at the last step."""
    batches_per_pass = max(1, len(x) // batch_size)  # a short batch is left out, unless it is the only one

    def endless_batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            order = torch.randperm(len(x), generator=generator)
            for rows in order.split(batch_size)[:batches_per_pass]:
                yield x[rows], y[rows]

    estimate = algorithm1_on_stream(endless_batches(), generator, steps=steps, lr=lr)
    delta = delta_over_blocks(estimate.frequencies[None], x, y)
    return estimate._replace(value=float(delta.abs()))


def direct(
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    *,
    bound: float = 3.0,
    steps: int = 150,
    lr: float = 0.15,
    batch_size: int = 8192,
) -> Estimate:
    """Estimate κ as the largest |Δ| with ‖α‖, ‖β‖ ≤ `bound`. With no bound, it would not converge to κ."""
    return _largest_gap(x, y, generator, steps, lr, batch_size, bound=bound)


def smoothed(
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    *,
    exponent: float = 0.4,
    steps: int = 150,
    lr: float = 0.15,
    batch_size: int = 8192,
) -> Estimate:
    """Estimate κ as the largest exp(−h² · ‖(α, β)‖² / 2) · |Δ|, with h = n^−exponent."""
    if exponent >= 1:
        raise UserError(f"exponent must lie between 0 and 1, not {exponent}.")
    return _largest_gap(x, y, generator, steps, lr, batch_size, smoothing=len(x) ** -exponent)


def _largest_gap(
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    steps: int,
    lr: float,
    batch_size: int,
    *,
    bound: float = math.inf,
    smoothing: float = 0.0,
) -> Estimate:
    """Climb from several starts, and return the estimate of the ascent that ends highest on all rows."""
    start = starts(x[:batch_size], y[:batch_size], generator).frequencies
    ends, traces = ascend(start, x, y, steps=steps, lr=lr, batch_size=batch_size, bound=bound, smoothing=smoothing)
    values = delta_over_blocks(ends, x, y).abs() * damping(ends, smoothing).cpu()
    best = int(values.argmax())
    return Estimate(float(values[best]), ends[best], traces[:, best])
