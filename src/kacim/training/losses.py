"""The main loss, with its options."""

import torch
from torch import Tensor
from torch.nn import functional


def main_loss(logits: Tensor, labels: Tensor, smoothing: float, q: float, class_weights: Tensor | None) -> Tensor:
    """The mean over rows of weight(label) · Σ target_c · cost_c.

    The cost is −log p, or Zhang and Sabuncu's (1 − p^q) / q. The target is the label, smoothed.
    """
    if not q and class_weights is None:
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)
    return row_losses(logits, labels, smoothing, q, class_weights).mean()


def row_losses(logits: Tensor, labels: Tensor, smoothing: float, q: float, class_weights: Tensor | None) -> Tensor:
    log_p = logits.float().log_softmax(1)
    costs = -torch.expm1(q * log_p) / q if q else -log_p
    smoothed = torch.lerp(costs.gather(1, labels[:, None])[:, 0], costs.mean(1), smoothing)
    return smoothed if class_weights is None else class_weights[labels] * smoothed
