"""A saved model as one module, from images to probabilities. Every use of a saved model goes through it."""

import math
from pathlib import Path
from typing import Any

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
from kacim.training.card_text import card_text
from kacim.training.frozen import matching_stages, stage_features
from kacim.training.memory import Memory
from kacim.training.model_file import ModelCard, model_file_at, read_network
from kacim.training.network import ContiguousOnMps, contiguous_on_mps, probabilities, view_logits
from kacim.training.unfamiliarity import Unfamiliarity

_WHITE = 255
_OVERSHOOT = 0.25  # past 0 or 1, which resampling or a little noise can give, and normalised images exceed


class SavedModel(ContiguousOnMps):
    """Maps images (n, 3, size, size) from 0 to 1 to probabilities (n, classes). `load_model` makes one."""

    mean: Tensor
    std: Tensor
    biases: Tensor

    def __init__(
        self, network: nn.Module, card: ModelCard, memory: Memory | None = None, distance: Unfamiliarity | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.card = card
        self.memory = memory
        self.distance = distance
        if distance and not card.frozen_width:
            # A fine-tuned network predicts under any timm, but its distance needs the stages that it was fitted on.
            encoder = network.get_submodule("encoder")
            stages = matching_stages(encoder, card.image_size, len(distance.mean), card.origin["feature_probe"])
            self.distance = distance if stages else None
            self._output_only = bool(stages and stages.output_only)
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

    def unfamiliarity(self, images: Tensor) -> Tensor:
        """Return a number (n,) for images as `forward` takes them. Above 1, an image is unlike the training images."""
        _, unfamiliarity = self.logits_and_unfamiliarity(images)
        if unfamiliarity is None:
            raise UserError(self.why_no_unfamiliarity)
        return unfamiliarity

    @property
    def why_no_unfamiliarity(self) -> str:
        """A sentence for a model that has no `distance`."""
        origin = self.card.origin
        if "feature_probe" in origin and not self.card.frozen_width:
            return f"This model can tell unfamiliar images only after `pip install timm=={origin['timm']}`."
        return "This model can't tell unfamiliar images, as those of earlier releases can't. `kacim fit` makes one."

    @property
    def card_text(self) -> str:
        """The model card, as Markdown."""
        return card_text(self.card, knows_unfamiliar=self.distance is not None)

    def logits_and_unfamiliarity(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return `view_logits`, and the unfamiliarity (n,) if the model has one. A frozen encoder runs only once."""
        if self.distance is None:
            return self.view_logits(images), None
        network: Any = self.network
        if self.card.frozen_width:
            features = network.encoder(self._normalised(images))
            logits = network.head(network.adapter(features)).float()[None]
        else:
            features = stage_features(network.encoder, self._normalised(images), self._output_only)
            logits = self.view_logits(images)
        return logits, self.distance(features)

    def probabilities_of(self, logits: Tensor) -> Tensor:
        """Return the probabilities (n, classes) for the network's logits (views, n, classes), with any calibration."""
        if self.card.calibration is None:
            return probabilities(logits)
        return self._calibrated_logits(logits).softmax(1)

    def log_probabilities_of(self, logits: Tensor) -> Tensor:
        """Return the logarithms of `probabilities_of`, which tell images apart where a probability rounds to 1."""
        if self.card.calibration is None:
            return log_of_mean_probabilities(logits)
        return self._calibrated_logits(logits).log_softmax(1)

    def _calibrated_logits(self, logits: Tensor) -> Tensor:
        return self.slope * log_of_mean_probabilities(logits).clamp(min=LEAST_LOG_PROBABILITY) + self.biases

    def uncalibrated_log_probabilities(self, images: Tensor) -> Tensor:
        """Return the logarithms (n, classes) of the probabilities before calibration, after the mean over any flips.

        They still tell images apart, and still have gradients, where a probability rounds to 0 or 1.
        """
        return log_of_mean_probabilities(self.view_logits(images))

    def view_logits(self, images: Tensor) -> Tensor:
        """Return the network's logits (views, n, classes)."""
        return view_logits(self.network, self._normalised(images), self.card.test_flips)

    def _normalised(self, images: Tensor) -> Tensor:
        """Return the images as the network takes them. Refuse another shape, type or range than the model's."""
        size = self.image_size
        remedy = "Stack what `model.preprocess(image)` returns."
        if not images.is_floating_point() or images.shape[1:] != (3, size, size):
            raise UserError(
                f"The model takes floats from 0 to 1 of the shape (n, 3, {size}, {size}), not {images.dtype} of the "
                f"shape {tuple(images.shape)}. {remedy}"
            )
        # A traced graph can't hold a check of values.
        if not torch.compiler.is_compiling() and not torch.jit.is_tracing() and len(images) > 0:
            least, most = map(float, images.detach().aminmax())
            if not -_OVERSHOOT <= least <= most <= 1 + _OVERSHOOT:
                raise UserError(
                    f"The model takes values from 0 to 1, and these run from {least:.3g} to {most:.3g}. {remedy}"
                )
        return contiguous_on_mps((images * _WHITE - self.mean) / self.std)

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


def log_of_mean_probabilities(logits: Tensor) -> Tensor:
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
    take that flag. `model.labels(probabilities)` returns the names of the predicted classes.
    `model.unfamiliarity(images)` is above 1 for an image that is unlike the training images. `model.classes`,
    `model.image_size` and `model.card_text` describe the model. `model.threshold` is None unless one was chosen.

    Args:
        path: A model's file, or the folder that holds it.
    """
    with torch.random.fork_rng(devices=[]):  # the network is built with random weights, which the file's replace
        return SavedModel(*read_network(model_file_at(path))).eval()
