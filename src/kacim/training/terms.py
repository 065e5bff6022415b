"""The two terms of the loss: the main one with its options, and an arm's regulariser by its name."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from kacim.config import Settings
from kacim.errors import UserError
from kacim.regularizers import rivals
from kacim.regularizers.loss import KacIMLoss
from kacim.results import Arm

_RIVALS = {
    "hsic": rivals.HSICLoss,
    "dcor": rivals.DistanceCorrelationLoss,
    "mi": rivals.MutualInformationLoss,
    "supcon": rivals.SupConLoss,
}


def main_loss(logits: Tensor, labels: Tensor, settings: Settings, class_weights: Tensor) -> Tensor:
    """The mean over rows of weight(label) · Σ target_c · cost_c.

    The cost is −log p, or Zhang and Sabuncu's (1 − p^q) / q. The target is the label, smoothed.
    """
    if not (settings.gce_q or settings.class_weights):
        return functional.cross_entropy(logits, labels, label_smoothing=settings.label_smoothing)
    log_p, q = logits.float().log_softmax(1), settings.gce_q
    costs = -torch.expm1(q * log_p) / q if q else -log_p
    smoothed = torch.lerp(costs.gather(1, labels[:, None])[:, 0], costs.mean(1), settings.label_smoothing)
    return (class_weights[labels] * smoothed).mean()


def regularizers(
    arm: Arm, widths: tuple[int, int], settings: Settings, seed: int
) -> tuple[KacIMLoss, nn.Module | None]:
    """The arm's κ, and its other regulariser if it has one. Where κ is not trained on, it is the paper's."""
    paper: dict[str, Any] = {"lr": settings.inner_lr, "weight_decay": settings.inner_weight_decay, "seed": seed}
    try:
        if arm.regularizer in ("none", "kacim"):
            return KacIMLoss(*widths, **paper | arm.options), None
        if arm.regularizer == "kacim-multi":
            multi: dict[str, Any] = {"frequencies": 16, "balanced": True, "seed": seed}
            return KacIMLoss(*widths, **multi | arm.options), None
        kind = _RIVALS.get(arm.regularizer) or _users_class(arm.regularizer)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return KacIMLoss(*widths, **paper), kind(*widths, **arm.options)
    except (TypeError, ValueError) as error:
        raise UserError(f"The regulariser of the arm {arm.name} can't be made: {error}") from None


def _users_class(name: str) -> type[nn.Module]:
    if str(Path.cwd()) not in sys.path:  # `python train.py` would find a module here, and so should `kacim train`
        sys.path.append(str(Path.cwd()))
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{error}. Name a class as module.Class, installed or in the working folder.") from None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError(f"{name} is not a subclass of torch.nn.Module.")
    return kind
