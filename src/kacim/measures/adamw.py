"""AdamW as a pure function, for state that lives in buffers and not in an optimiser."""

import torch
from torch import Tensor

# These are the defaults of `torch.optim.AdamW`.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8

# By Cauchy and Schwarz, steps with those betas leave first² ≤ 53 · second. The rest is room for rounding.
_LARGEST_MOMENT_RATIO = 60
_UNDERFLOW = 1e-30


def adamw_ascent(
    values: Tensor, moments: Tensor, gradient: Tensor, step: Tensor, lr: float, weight_decay: float
) -> Tensor:
    """Take one step of `torch.optim.AdamW(maximize=True)`, where `step` counts from 1.

    For values and gradient (…) and moments (2, …), it returns (3, …): the new values, and then the new moments.
    """
    first, second = moments.unbind()
    first = first.lerp(gradient, 1 - _BETA1)
    second = second.lerp(gradient * gradient, 1 - _BETA2)

    # The moments start at 0, and dividing each by 1 − β^step takes out that bias.
    step = step.to(values.dtype)
    deviation = torch.sqrt(second / (1 - _BETA2**step)) + _EPSILON
    decayed = values * (1 - lr * weight_decay)
    stepped = decayed.addcdiv(first, deviation * (1 - _BETA1**step), value=lr)
    return torch.stack([stepped, first, second])


def is_adamw_state(moments: Tensor) -> bool:
    """Return whether steps of AdamW can have left these moments, (2, …)."""
    first, second = moments.unbind()
    if not second.any() or not moments.isfinite().all():
        return False
    return bool((first.square() <= _LARGEST_MOMENT_RATIO * second + _UNDERFLOW).all())
