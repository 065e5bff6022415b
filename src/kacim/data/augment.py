"""An albumentations pipeline from its YAML description, with draws that the caller fixes."""

import os
import random
from typing import Any

import numpy as np
from PIL import Image

from kacim.plumbing.errors import UserError, short_cause, suggestion

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls the network
import albumentations

_TRIALS = 8  # a transform acts only on some draws, so one trial could miss a fault
_MID_GREY = 128


class Augmentation:
    """A pipeline for images of one size. It is tried at once, so that a fault shows before any training.

    Args:
        description: A list of transforms, each a name or `{name: arguments}`. An argument called `transforms` is
            such a list again.
        size: The side of the images that go in and come out.
    """

    def __init__(self, description: Any, size: int) -> None:
        self.size = size
        try:
            # Without `strict`, a misspelt argument would only get a warning.
            self.pipeline = albumentations.Compose(_transforms(description), strict=True)
            for seed in range(_TRIALS):
                self(np.full((size, size, 3), _MID_GREY, np.uint8), seed)
        except UserError:
            raise
        except Exception as error:  # the transforms raise errors of many kinds, all about their arguments
            raise UserError(f"The augment pipeline fails on {size} px images: {short_cause(error)}") from None

    def __call__(self, image: np.ndarray, seed: int) -> np.ndarray:
        """Return the image, (size, size, 3) uint8, changed as the seed decides."""
        # Left alone, albumentations repeats the same draws in every worker and epoch.
        self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        changed = self.pipeline(image=image)["image"]
        is_rgb = isinstance(changed, np.ndarray) and changed.dtype == np.uint8 and changed.shape[2:] == (3,)
        if not is_rgb:
            raise UserError(
                "The augment pipeline must return 8-bit RGB. Leave out Normalize, ToFloat and ToTensorV2: "
                "kacim normalises training and test images alike."
            )
        square = (self.size, self.size)
        if changed.shape[:2] == square:
            return changed
        return np.asarray(Image.fromarray(changed).resize(square, Image.Resampling.BILINEAR))


def _transforms(description: Any) -> list[Any]:
    """Return the transforms that a YAML list describes."""
    if not isinstance(description, list):
        raise UserError("augment must be a list of transforms, such as `- HorizontalFlip: {p: 0.5}`.")
    return [_transform(entry) for entry in description]


def _transform(entry: Any) -> Any:
    """Return the transform that a name, or `{name: arguments}`, describes."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise UserError(f"Write each augment entry like `- HorizontalFlip: {{p: 0.5}}`, not {entry!r}.")
    name, arguments = next(iter(entry.items()))
    classes = _transform_classes()
    if name not in classes:
        raise UserError(f"albumentations has no transform {name!r}. {suggestion(str(name), classes)}")
    arguments = dict(arguments or {})
    if "transforms" in arguments:
        arguments["transforms"] = _transforms(arguments["transforms"])
    return classes[name](**arguments)


def _transform_classes() -> dict[str, type]:
    """Return the transforms of albumentations, and its ways to compose them, by name."""
    bases = (albumentations.BasicTransform, albumentations.BaseCompose)
    classes = {name: value for name, value in vars(albumentations).items() if isinstance(value, type)}
    return {name: candidate for name, candidate in classes.items() if issubclass(candidate, bases)}
