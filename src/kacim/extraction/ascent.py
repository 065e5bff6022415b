"""What every objective of the extractor shares: the training rows, and AdamW over batches of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.adamw import adamw_ascent


class Problem(NamedTuple):
    """The training rows, on the CPU, and the settings of the ascent."""

    x: Tensor  # (n, d), standardised
    y: Tensor  # (n, classes) one-hot, or (n, e) standardised values
    has_classes: bool  # y is one-hot
    components: int  # how many features to extract
    steps: int
    lr: float
    batch_size: int
    generator: torch.Generator


def maximize(
    objective: Callable[..., Tensor],
    start: Sequence[Tensor],
    problem: Problem,
    *,
    weight_decay: float = 0.0,
    anneal: bool = False,
) -> tuple[list[Tensor], list[float]]:
    """Climb `objective(x rows, y rows, *values)` from `start`, and return the last values and the trace.

    With `anneal`, the learning rate falls in a line towards 0.
    """
    # Each state is a value and its two moments, as `adamw_ascent` returns them.
    states = [torch.stack([value, 0 * value, 0 * value]) for value in start]
    trace = []
    for step in range(problem.steps):
        rows = torch.randperm(len(problem.x), generator=problem.generator)[: problem.batch_size]
        values = [state[0].clone().requires_grad_() for state in states]
        height = objective(problem.x[rows], problem.y[rows], *values)
        gradients = torch.autograd.grad(height, values)
        trace.append(float(height.detach()))

        lr = problem.lr
        if anneal:
            lr = problem.lr * (1 - step / problem.steps)
        states = [
            adamw_ascent(state[0], state[1:], gradient, torch.tensor(step + 1), lr, weight_decay)
            for state, gradient in zip(states, gradients, strict=True)
        ]
    return [state[0] for state in states], trace
