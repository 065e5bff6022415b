"""The paper's three estimators of κ. On a fixed sample all are in-sample maxima, which overfit."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.adamw import adamw_ascent
from kacim.measures.characteristic import gap, gap_slopes, standardize
from kacim.measures.search import ascend, damping, even_weights, project, starts
from kacim.plumbing.errors import UserError

_BLOCK = 65_536


class Estimate(NamedTuple):
    value: float
    frequencies: Tensor  # α, then β
    trace: Tensor
    pvalue: float | None = None


def delta_over_blocks(frequencies: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The complex Δ of all rows for each of `frequencies`, on the CPU, in bounded memory."""
    sums = torch.zeros(3, len(frequencies), dtype=torch.complex128)
    for block in zip(x.split(_BLOCK), y.split(_BLOCK), strict=True):
        u, v = project(frequencies, *block)
        angles = torch.stack([u + v, u, v])
        sums += torch.complex(angles.cos().sum(2).cpu(), angles.sin().sum(2).cpu())
    joint, of_x, of_y = sums / len(x)
    return joint - of_x * of_y


def algorithm1_on_stream(
    batches: Iterable[tuple[Tensor, Tensor]], generator: torch.Generator, *, steps: int = 250, lr: float = 0.05
) -> Estimate:
    """One AdamW step a batch, at unit length. The value is the mean of the last tenth of the trace.

    The trace is taken before each step, so on batches that never repeat it is free of overfitting.
    """
    state, trace, widths = torch.empty(0), [], []
    for step, (x, y) in enumerate(islice(batches, steps), 1):
        if step == 1:
            widths = [x.shape[1], y.shape[1]]
            state = torch.cat([torch.rand(1, sum(widths), generator=generator), torch.zeros(2, sum(widths))]).to(x)
        if [x.shape[1], y.shape[1]] != widths:
            raise UserError(f"Batch {step} has {x.shape[1]} and {y.shape[1]} columns, and the first had {widths}.")
        weights = even_weights(x)
        sides, frequencies = [standardize(side, weights) for side in (x, y)], state[0].split(widths)
        units = [each / each.norm() for each in frequencies]
        u, v = (side @ unit for side, unit in zip(sides, units, strict=True))
        trace.append(gap(u, v, weights))
        by_unit = [slopes @ side for slopes, side in zip(gap_slopes(u, v, weights), sides, strict=True)]
        across = [(g - (g @ unit) * unit) / f.norm() for g, unit, f in zip(by_unit, units, frequencies, strict=True)]
        state = adamw_ascent(state[0], state[1:], torch.cat(across), x.new_tensor(step), lr, 0.01)
    if not trace:
        raise UserError("The stream has no batches.")
    values = torch.stack(trace)
    value = float(values[-max(1, len(values) // 10) :].mean())
    return Estimate(value, torch.cat([each / each.norm() for each in state[0].split(widths)]), values)


def algorithm1(
    x: Tensor, y: Tensor, generator: torch.Generator, *, steps: int = 250, lr: float = 0.05, batch_size: int = 1024
) -> Estimate:
    """Algorithm 1 on batches drawn from a sample. The value is |Δ| of all rows at the last frequencies."""

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            order = torch.randperm(len(x), generator=generator)
            yield from ((x[rows], y[rows]) for rows in order.split(batch_size)[: max(1, len(x) // batch_size)])

    found = algorithm1_on_stream(batches(), generator, steps=steps, lr=lr)
    return found._replace(value=float(delta_over_blocks(found.frequencies[None], x, y).abs()))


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
    """The largest |Δ| with ‖α‖, ‖β‖ ≤ `bound`. With no bound, it would not converge to κ."""
    begun = starts(x[:batch_size], y[:batch_size], generator).frequencies
    return _best(*ascend(begun, x, y, steps=steps, lr=lr, batch_size=batch_size, bound=bound), x, y, 0)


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
    """The largest exp(−h² · ‖(α, β)‖² / 2) · |Δ|, with h = n^−exponent."""
    if exponent >= 1:
        raise UserError(f"exponent must lie between 0 and 1, not {exponent}.")
    begun, width = starts(x[:batch_size], y[:batch_size], generator).frequencies, len(x) ** -exponent
    return _best(*ascend(begun, x, y, steps=steps, lr=lr, batch_size=batch_size, smoothing=width), x, y, width)


def _best(ends: Tensor, trace: Tensor, x: Tensor, y: Tensor, smoothing: float) -> Estimate:
    values = delta_over_blocks(ends, x, y).abs() * damping(ends, smoothing).cpu()
    best = int(values.argmax())
    return Estimate(float(values[best]), ends[best], trace[:, best])
