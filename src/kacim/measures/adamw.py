"""AdamW as a pure function, for state that lives in buffers and not in an optimiser."""

import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def adamw_ascent(
    values: Tensor, moments: Tensor, gradient: Tensor, step: Tensor, lr: float, weight_decay: float
) -> Tensor:
    """One step of `torch.optim.AdamW(maximize=True)`; `step` counts from 1.

    For values and gradient (…) and moments (2, …), returns (3, …): the new values, then the new moments.
    """
    first, second = moments.unbind()
    first, second = first.lerp(gradient, 1 - _BETA1), second.lerp(gradient * gradient, 1 - _BETA2)
    step = step.to(values.dtype)
    deviation = torch.sqrt(second / (1 - _BETA2**step)) + _EPSILON
    stepped = (values * (1 - lr * weight_decay)).addcdiv(first, deviation * (1 - _BETA1**step), value=lr)
    return torch.stack([stepped, first, second])


def is_adamw_state(moments: Tensor) -> bool:
    """Whether steps can have left these moments. By Cauchy and Schwarz, first² ≤ 53 · second."""
    first, second = moments.unbind()
    return bool(second.any() and moments.isfinite().all() and (first.square() <= 60 * second + 1e-30).all())
