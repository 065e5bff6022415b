"""A frozen encoder: the features that it gives, and the small network that trains on them."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from kacim.training.network import (
    ContiguousOnMps,
    bottleneck_of,
    contiguous_on_mps,
    has_channels_last,
    pooled,
    seeded_linear,
)

_FEWEST_STAGES = 4
_PROBE_LENGTH = 8
_PROBE_TOLERANCE = 0.01  # of the probe's norm: far above rounding, and far below what other features give
_ADAPTER_SEED_OFFSET = 2**31  # keeps the adapter's draws apart from the head's
_LEAST_DEVIATION_SHARE = 0.01  # of the features' mean deviation
_LEAST_DEVIATION = 1e-12


class Stages(ContiguousOnMps):
    """A timm encoder's output, beside the mean of each of its stages. Of a transformer's many blocks, about four.

    Early stages hold the colours and textures that pretraining teaches the last one to ignore. With `output_only`,
    or where timm gives no stages for the encoder, the output stands alone.
    """

    output_only = False

    def __init__(self, encoder: nn.Module, output_only: bool = False) -> None:
        super().__init__()
        self.network: Any = encoder
        self.output_only = output_only

    def forward(self, images: Tensor) -> Tensor:
        """Return the features (n, width) of images (n, 3, size, size), with the deepest first."""
        return stage_features(self.network, images, self.output_only)


def stage_features(encoder: Any, images: Tensor, output_only: bool) -> Tensor:
    """Return what `Stages` gives, for an encoder that is a part of another module."""
    if output_only or not hasattr(encoder, "forward_intermediates"):
        return bottleneck_of(encoder, images).float()
    last_maps, stages = encoder.forward_intermediates(contiguous_on_mps(images))
    stride = max(1, len(stages) // _FEWEST_STAGES)
    features = [maps.float().flatten(2).mean(2) for maps in stages[::-stride]]
    if last_maps is not stages[-1]:  # more layers follow the last stage, so the output is a feature of its own
        output = pooled(encoder.forward_head(last_maps), has_channels_last(encoder))
        features.insert(0, output.float())
    return torch.cat(features, dim=1)


def mean_and_deviation(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return what standardises the features (n, width) of training images, (width,) each."""
    deviation, mean = torch.std_mean(features, dim=0, correction=0)
    # A channel that is all but dead in training must not explode on a test image.
    least_deviation = _LEAST_DEVIATION_SHARE * float(deviation.mean()) + _LEAST_DEVIATION
    return mean, deviation.clamp(min=least_deviation)


def feature_probe(stages: Stages, image_size: int) -> list[float]:
    """Return a few numbers that sum up the features of a fixed image.

    Versions of timm differ in what they take for a stage. A saved model keeps its probe, to tell whether a later
    version still gives the features that it was trained on.
    """
    return _projected(_features_of_fixed_image(stages, image_size)).tolist()


def matching_stages(encoder: nn.Module, image_size: int, width: int, probe: list[float] | None) -> Stages | None:
    """Return the `Stages` whose features have this width and this probe, or None if the installed timm has none.

    Older model files have no probe.
    """
    # The second serves a model from a timm that did not yet give this encoder's stages.
    for stages in (Stages(encoder), Stages(encoder, output_only=True)):
        features = _features_of_fixed_image(stages, image_size)
        if len(features) != width:
            continue
        if probe is None:
            return stages
        expected = torch.tensor(probe, dtype=torch.float64)
        if torch.dist(_projected(features), expected) <= _PROBE_TOLERANCE * expected.norm():
            return stages
    return None


@torch.no_grad()
def _features_of_fixed_image(stages: Stages, image_size: int) -> Tensor:
    """Return the features (width,) of a pattern of waves, on the CPU. It leaves the encoder in eval mode."""
    image = torch.arange(3 * image_size**2, dtype=torch.float64).sin().view(1, 3, image_size, image_size)
    any_weight = next(stages.parameters())  # for its device and type
    with torch.autocast(any_weight.device.type, enabled=False):
        return stages.eval()(image.to(any_weight.dtype).to(any_weight.device))[0].cpu()


def _projected(features: Tensor) -> Tensor:
    """Return the products of features (width,) with a few fixed waves. They change with the features' order too."""
    frequencies = torch.arange(1, _PROBE_LENGTH + 1, dtype=torch.float64)
    positions = torch.arange(len(features), dtype=torch.float64)
    return torch.outer(frequencies, positions).cos() @ features.double()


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
        adapter.mean, adapter.deviation = mean_and_deviation(training_features)
        return adapter

    def forward(self, features: Tensor) -> Tensor:
        """Return the bottleneck (n, 256) of features (n, inputs)."""
        return self.linear((features - self.mean) / self.deviation).relu()
