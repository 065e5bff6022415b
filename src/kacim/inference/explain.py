"""Heat maps of what drove a prediction, from Captum's integrated gradients.

The method needs only gradients to the input. So it serves any encoder, and a frozen one with all of its stages.
"""

import math

import numpy as np
import torch
from captum.attr import IntegratedGradients
from scipy import ndimage
from torch import Tensor

from kacim.inference.model import SavedModel

_STEPS = 12  # along the path from the blurred image to the real one
_STEPS_WITH_FLIPS = 6  # each of them takes four passes, whose errors average out
_PIXELS_A_PASS = 4 * 224 * 224  # this bounds the memory

# The deviations of two Gaussian blurs, as shares of the image's side.
_BASELINE_BLUR = 1 / 8  # it wipes out marks and structures
_SMOOTHING = 1 / 16  # it evens out the noise of single pixels' gradients


def heat_map(model: SavedModel, image: Tensor, label: int) -> np.ndarray:
    """Return what each place of an image (3, size, size) adds to the log-odds of a class, as (size, size).

    The comparison is with a heavily blurred copy of the image. A negative value speaks against the class.
    """

    def log_odds(images: Tensor) -> Tensor:
        # Unlike the probability, this still has a gradient where the model is certain.
        log_probabilities = model.uncalibrated_log_probabilities(images)
        is_other = torch.arange(len(model.classes), device=images.device) != label
        return log_probabilities[:, label] - log_probabilities[:, is_other].logsumexp(1)

    device = model.mean.device
    blurred = ndimage.gaussian_filter(image.detach().cpu().numpy(), _BASELINE_BLUR * model.image_size, axes=(1, 2))
    attributions = IntegratedGradients(log_odds).attribute(
        image[None].to(device),
        baselines=torch.from_numpy(blurred)[None].to(device),
        n_steps=_STEPS_WITH_FLIPS if model.card.test_flips else _STEPS,
        internal_batch_size=math.ceil(_PIXELS_A_PASS / model.image_size**2),
    )
    by_pixel = attributions[0].sum(0).detach().cpu().numpy()
    # Signs are kept through the smoothing. Gradients are large at any edge, but cancel at one that the model ignores.
    return np.asarray(ndimage.gaussian_filter(by_pixel, _SMOOTHING * model.image_size, mode="constant"))
