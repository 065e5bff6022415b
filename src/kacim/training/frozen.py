"""A frozen encoder: the features that it gives, and the small network that trains on them."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from kacim.training.network import seeded_linear

_FEWEST_STAGES = 4


class Stages(nn.Module):
    """A timm encoder's output, beside the mean of each of its stages. Of a transformer's many blocks, about four.

    Early stages hold the colours and textures that pretraining teaches the last one to ignore.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.network: Any = encoder

    def forward(self, images: Tensor) -> Tensor:
        if not hasattr(self.network, "forward_intermediates"):
            return self.network(images).float()
        last, stages = self.network.forward_intermediates(images)
        means = [stage.float().flatten(2).mean(2) for stage in stages[:: -max(1, len(stages) // _FEWEST_STAGES)]]
        return torch.cat(means if last is stages[-1] else [self.network.forward_head(last).float(), *means], dim=1)


class Adapter(nn.Module):
    """Standardised features → the bottleneck, on which the regulariser acts."""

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
        adapter = cls(training_features.shape[1], torch.Generator().manual_seed(seed + 2**31))  # apart from the head's
        deviation, adapter.mean = torch.std_mean(training_features, dim=0, correction=0)
        # A channel that is all but dead in training must not explode on a test image.
        adapter.deviation = deviation.clamp(min=0.01 * float(deviation.mean()) + 1e-12)
        return adapter

    def forward(self, features: Tensor) -> Tensor:
        return self.linear((features - self.mean) / self.deviation).relu()
