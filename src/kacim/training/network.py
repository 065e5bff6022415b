"""What training and prediction share: the head, and test-time views. No Lightning here."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from kacim.errors import UserError


def make_head(kind: str, feature_width: int, classes: int, generator: torch.Generator | None = None) -> nn.Sequential:
    def linear(inputs: int, outputs: int) -> nn.Module:
        layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
        for values in layer.parameters():  # nn.Linear's own bounds
            nn.init.uniform_(values, -(inputs**-0.5), inputs**-0.5, generator)
        return layer

    if kind == "linear":
        return nn.Sequential(linear(feature_width, classes))
    return nn.Sequential(
        *(linear(feature_width, 128), nn.ReLU(), nn.BatchNorm1d(128)),
        *(linear(128, 32), nn.ReLU(), nn.BatchNorm1d(32)),
        linear(32, classes),
    )


def pooled(features: Tensor) -> Tensor:
    """(n, d), from that or from maps (n, d, height, width) or tokens (n, t, d)."""
    if not (isinstance(features, Tensor) and 2 <= features.ndim <= 4):
        raise UserError("The encoder must return one tensor: (n, d), maps (n, d, h, w) or tokens (n, t, d).")
    return features if features.ndim == 2 else features.mean(1 if features.ndim == 3 else (2, 3))


def view_logits(network: Callable[[Tensor], Tensor], images: Tensor, test_flips: bool) -> Tensor:
    """(views, n, classes): of the image, and with `test_flips` of its three mirror images too."""
    views = ([], [3], [2], [2, 3]) if test_flips else ([],)
    return torch.stack([network(images.flip(axes) if axes else images).float() for axes in views])


def probabilities(logits: Tensor) -> Tensor:
    """(n, classes), the mean over `view_logits`."""
    return logits.softmax(2).mean(0)
