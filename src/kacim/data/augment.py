"""An albumentations pipeline from its YAML description, with draws that the caller fixes."""

import os
import random
import warnings
from typing import Any

import numpy as np
from PIL import Image

from kacim.plumbing.errors import UserError, suggestion

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls the network
import albumentations


class Augmentation:
    """`description` lists transforms, each a name or `{name: arguments}`; `transforms` arguments nest."""

    def __init__(self, description: Any, size: int) -> None:
        self.size = size
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", message=".*not valid for transform")  # a misspelt argument
                self.pipeline = albumentations.Compose(_transforms(description))
            for seed in range(8):
                self(np.full((size, size, 3), 128, np.uint8), seed)
        except UserError:
            raise
        except Exception as error:  # the transforms raise errors of many kinds, all about their arguments
            reason = " ".join(str(error).split())
            raise UserError(f"The augment pipeline fails on {size} px images: {reason}") from None

    def __call__(self, image: np.ndarray, seed: int) -> np.ndarray:
        # Left alone, albumentations repeats the same draws in every worker and epoch.
        self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        result = self.pipeline(image=image)["image"]
        if not (isinstance(result, np.ndarray) and result.dtype == np.uint8 and result.shape[2:] == (3,)):
            raise UserError(
                "The augment pipeline must return 8-bit RGB. Leave out Normalize, ToFloat and ToTensorV2: "
                "kacim normalises training and test images alike."
            )
        if result.shape[:2] != (self.size, self.size):
            result = np.asarray(Image.fromarray(result).resize((self.size,) * 2, Image.Resampling.BILINEAR))
        return result


def _transforms(description: Any) -> list[Any]:
    if not isinstance(description, list):
        raise UserError("augment must be a list of transforms, such as `- HorizontalFlip: {p: 0.5}`.")
    return [_transform(item) for item in description]


def _transform(item: Any) -> Any:
    if isinstance(item, str):
        item = {item: None}
    if not isinstance(item, dict) or len(item) != 1:
        raise UserError(f"Write each augment entry like `- HorizontalFlip: {{p: 0.5}}`, not {item!r}.")
    ((name, arguments),) = item.items()
    bases = (albumentations.BasicTransform, albumentations.BaseCompose)
    known = {
        key: kind for key, kind in vars(albumentations).items() if isinstance(kind, type) and issubclass(kind, bases)
    }
    if name not in known:
        raise UserError(f"albumentations has no transform {name!r}. {suggestion(str(name), known)}")
    arguments = dict(arguments or {})
    if "transforms" in arguments:
        arguments["transforms"] = _transforms(arguments["transforms"])
    return known[name](**arguments)
