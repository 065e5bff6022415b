"""A saved model as one module, from images to probabilities. Every use of a saved model goes through it."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kacim.config.settings import SPECS
from kacim.data.formats.depth import Depth
from kacim.data.formats.header import BadImage
from kacim.data.pixels import read_image
from kacim.inference.calibration import LEAST_LOG_PROBABILITY
from kacim.plumbing.errors import UserError
from kacim.scoring.predictions import decide
from kacim.training.memory import Memory
from kacim.training.model_file import ModelCard, model_file_at, read_network
from kacim.training.network import ContiguousOnMps, contiguous_on_mps, probabilities, view_logits

_WHITE = 255


class SavedModel(ContiguousOnMps):
    """Maps images (n, 3, size, size) from 0 to 1 to probabilities (n, classes). `load_model` makes one."""

    mean: Tensor
    std: Tensor
    biases: Tensor

    def __init__(self, network: nn.Module, card: ModelCard, memory: Memory | None = None) -> None:
        super().__init__()
        self.network = network
        self.card = card
        self.memory = memory
        self.classes = list(card.classes)
        self.image_size = card.image_size
        self.threshold = card.threshold
        # Training normalises pixels from 0 to 255. The same scale here gives the same rounding.
        self.register_buffer("mean", _WHITE * torch.tensor(card.mean).view(3, 1, 1))
        self.register_buffer("std", _WHITE * torch.tensor(card.std).view(3, 1, 1))
        if card.calibration is not None:
            self.slope = card.calibration["slope"]
            self.register_buffer("biases", torch.tensor(card.calibration["biases"]))

    def forward(self, images: Tensor) -> Tensor:
        """Return the probabilities (n, classes) of images (n, 3, size, size) from 0 to 1."""
        return self.probabilities_of(self.view_logits(images))

    def probabilities_of(self, logits: Tensor) -> Tensor:
        """Return the probabilities (n, classes) for the network's logits (views, n, classes), with any calibration."""
        if self.card.calibration is None:
            return probabilities(logits)
        log_probabilities = _log_of_mean_probabilities(logits).clamp(min=LEAST_LOG_PROBABILITY)
        return (self.slope * log_probabilities + self.biases).softmax(1)

    def uncalibrated_log_probabilities(self, images: Tensor) -> Tensor:
        """Return the logarithms (n, classes) of the probabilities before calibration, after the mean over any flips.

        They still tell images apart, and still have gradients, where a probability rounds to 0 or 1.
        """
        return _log_of_mean_probabilities(self.view_logits(images))

    def view_logits(self, images: Tensor) -> Tensor:
        """Return the network's logits (views, n, classes)."""
        size = self.image_size
        if not images.is_floating_point() or images.shape[1:] != (3, size, size):
            raise UserError(
                f"The model takes floats from 0 to 1 of the shape (n, 3, {size}, {size}), not {images.dtype} of the "
                f"shape {tuple(images.shape)}. Stack what `model.preprocess(image)` returns."
            )
        normalised = (images * _WHITE - self.mean) / self.std
        return view_logits(self.network, contiguous_on_mps(normalised), self.card.test_flips)

    def depth(self, bit_depth: int | None = None) -> Depth:
        """Return the scale of files with more than 8 bits: that of `bit_depth`, or else the model's own."""
        if bit_depth is None:
            return Depth(self.card.bit_depth)
        return Depth(SPECS["bit_depth"].parsed(bit_depth), is_given=True)

    def preprocess(self, image: Image.Image | str | Path, bit_depth: int | None = None) -> Tensor:
        """Return a file or a PIL image as training saw it: upright, in RGB and resized, (3, size, size) from 0 to 1.

        `bit_depth` is as `--bit-depth`.
        """
        source = image if isinstance(image, Image.Image) else Path(image).expanduser()
        try:
            return as_images(np.stack([read_image(source, self.image_size, self.depth(bit_depth))]))[0]
        except BadImage as reason:
            raise UserError(f"{source if isinstance(source, Path) else 'The image'} can't be used: {reason}.") from None

    def labels(self, probabilities: Tensor) -> list[str]:
        """Return the class that `kacim predict` names for each row of probabilities (n, classes)."""
        indices = decide(probabilities.detach().cpu().numpy(), self.threshold)
        return [self.classes[index] for index in indices]


def _log_of_mean_probabilities(logits: Tensor) -> Tensor:
    """Return the logarithm (n, classes) of the mean probability over the views of `logits` (views, n, classes)."""
    view_count = logits.shape[0]
    return logits.log_softmax(2).logsumexp(0) - math.log(view_count)


def as_images(pixels: np.ndarray) -> Tensor:
    """Return pixels (n, size, size, 3) from 0 to 255 as a model's input, (n, 3, size, size) from 0 to 1."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / _WHITE


def load_model(path: str | Path) -> SavedModel:
    """Return a saved model as an `nn.Module` in eval mode, on the CPU and in float32. Nothing is fetched.

    The module maps images (n, 3, size, size) from 0 to 1 to probabilities (n, classes). Normalisation, any flips and
    any calibration are inside it, and gradients reach its input. This is research software, not a medical device.

    `model.preprocess(image)` returns a path or a PIL image as (3, size, size), and takes `bit_depth` as the commands
    take that flag. `model.labels(probabilities)` returns the names of the predicted classes. `model.classes` and
    `model.image_size` describe the model. `model.threshold` is None until `kacim calibrate` has chosen one.

    Args:
        path: A model's file, or the run's folder that holds it.
    """
    with torch.random.fork_rng(devices=[]):  # the network is built with random weights, which the file's replace
        return SavedModel(*read_network(model_file_at(path))).eval()
