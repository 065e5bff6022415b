"""A frozen encoder: the features that it gives, and the small network that trains on them."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from kacim.training.network import seeded_linear

_FEWEST_STAGES = 4
_ADAPTER_SEED_OFFSET = 2**31  # keeps the adapter's draws apart from the head's
_LEAST_DEVIATION_SHARE = 0.01  # of the features' mean deviation
_LEAST_DEVIATION = 1e-12


class Stages(nn.Module):
    """A timm encoder's output, beside the mean of each of its stages. Of a transformer's many blocks, about four.

    Early stages hold the colours and textures that pretraining teaches the last one to ignore.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.network: Any = encoder

    def forward(self, images: Tensor) -> Tensor:
        """Return the features (n, width) of images (n, 3, size, size), with the deepest first."""
        if not hasattr(self.network, "forward_intermediates"):
            return self.network(images).float()
        last_maps, stages = self.network.forward_intermediates(images)
        stride = max(1, len(stages) // _FEWEST_STAGES)
        features = [maps.float().flatten(2).mean(2) for maps in stages[::-stride]]
        if last_maps is not stages[-1]:  # more layers follow the last stage, so the output is a feature of its own
            features.insert(0, self.network.forward_head(last_maps).float())
        return torch.cat(features, dim=1)


class Adapter(nn.Module):
    """Standardises a frozen encoder's features, and maps them to the bottleneck on which the regulariser acts."""

    width = 256
    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.linear = seeded_linear(inputs, self.width, generator)

    @classmethod
    def starting_from(cls, training_features: Tensor, seed: int) -> Self:
        """Return a new adapter that standardises by the training images' features (n, inputs)."""
        generator = torch.Generator().manual_seed(seed + _ADAPTER_SEED_OFFSET)
        adapter = cls(training_features.shape[1], generator)
        deviation, mean = torch.std_mean(training_features, dim=0, correction=0)
        # A channel that is all but dead in training must not explode on a test image.
        least_deviation = _LEAST_DEVIATION_SHARE * float(deviation.mean()) + _LEAST_DEVIATION
        adapter.mean = mean
        adapter.deviation = deviation.clamp(min=least_deviation)
        return adapter

    def forward(self, features: Tensor) -> Tensor:
        """Return the bottleneck (n, 256) of features (n, inputs)."""
        return self.linear((features - self.mean) / self.deviation).relu()
