"""What training and prediction share: the head, and test-time views. No Lightning here."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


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


def probabilities(network: Callable[[Tensor], Tensor], images: Tensor, test_flips: bool) -> Tensor:
    """(n, classes). With `test_flips`, the mean over the image and its three mirror images."""
    views = ([], [3], [2], [2, 3]) if test_flips else ([],)
    return torch.stack([network(images.flip(axes) if axes else images).float().softmax(1) for axes in views]).mean(0)
