"""Augmentation and normalisation of a whole batch, on its device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from kacim.plumbing.errors import UserError

Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean, and its standard deviation

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# These bits of an image's first random byte say how it is flipped. Together they give all eight symmetries.
_LEFT_TO_RIGHT = 0b1000_0000
_TOP_TO_BOTTOM = 0b0100_0000
_ALONG_THE_DIAGONAL = 0b0010_0000


@dataclass(frozen=True)
class Normalize:
    """Turns pixels (n, size, size, 3) from 0 to 255 into an encoder's input, (n, 3, size, size)."""

    mean: tuple[float, ...]  # of each channel, on the scale from 0 to 1
    std: tuple[float, ...]
    channels_last: bool = True  # the layout that convolutions are fastest in, but that `view` refuses

    def __call__(self, pixels: Tensor) -> Tensor:
        mean, std = _constants(self, pixels.device)
        images = (pixels.permute(0, 3, 1, 2) - mean).div_(std)
        return images if self.channels_last else images.contiguous()


class NormalizeChoice:
    """How a data module and all its loaders normalise: as the user has chosen, or else as the model expects."""

    def __init__(self, mean: Sequence[float] | None, std: Sequence[float] | None, channels_last: bool) -> None:
        self._mean = None if mean is None else tuple(map(float, mean))
        self._std = None if std is None else tuple(map(float, std))
        if max(self._mean or [0]) > 1 or max(self._std or [0]) > 1:
            raise UserError(f"mean and std are on the scale from 0 to 1, not {mean} and {std}. Divide them by 255.")
        self._channels_last = channels_last
        self.suit(None)

    def suit(self, expected: Normalization | None) -> None:
        """Take a model's mean and deviation where the user gave none. With neither, they are ImageNet's."""
        mean, std = expected or (IMAGENET_MEAN, IMAGENET_STD)
        self.current = Normalize(self._mean or mean, self._std or std, self._channels_last)

    @property
    def normalization(self) -> Normalization:
        return self.current.mean, self.current.std


@cache
def _constants(normalize: Normalize, device: torch.device) -> tuple[Tensor, ...]:
    """Return the mean and the deviation on the scale of the pixels, (3, 1, 1) each. They go to a device once."""
    constants = 255 * torch.tensor([normalize.mean, normalize.std]).view(2, 3, 1, 1)
    return constants.to(device, non_blocking=device.type == "cuda").unbind()


def renormalized(images: Tensor, present: Normalization, wanted: Normalization) -> Tensor:
    """Return images (n, 3, size, size) that have the `present` normalisation, with the `wanted` one."""
    present_mean, present_std = _constants(Normalize(*present), images.device)
    wanted_mean, wanted_std = _constants(Normalize(*wanted), images.device)
    return ((images * present_std + present_mean - wanted_mean) / wanted_std).to(images.dtype)


def augmented(pixels: Tensor, random_bytes: Tensor, flips: str, crop: float) -> Tensor:
    """Return `pixels` (n, size, size, 3), each image flipped and cropped as its row of `random_bytes` (n, 8) says.

    The first byte chooses the flips, the second the crop's side, and the next two its place.
    """
    pixels = _where_set(random_bytes, _LEFT_TO_RIGHT, pixels.flip(2), pixels)
    if flips == "dihedral":
        pixels = _where_set(random_bytes, _TOP_TO_BOTTOM, pixels.flip(1), pixels)
        pixels = _where_set(random_bytes, _ALONG_THE_DIAGONAL, pixels.transpose(1, 2), pixels).contiguous()
    if crop < 1:
        uniform = random_bytes[:, 1:].float() / 255
        sides = 1 - (1 - crop) * uniform[:, :1]
        places = 2 * uniform[:, 1:3] - 1
        pixels = _cropped(pixels, sides, places)
    return pixels


def _where_set(random_bytes: Tensor, bit: int, flipped: Tensor, pixels: Tensor) -> Tensor:
    """Return `flipped` for the images whose first random byte has that bit set, and `pixels` for the others."""
    is_set = (random_bytes[:, 0] & bit).bool()
    return torch.where(is_set.view(-1, 1, 1, 1), flipped, pixels)


def _cropped(pixels: Tensor, sides: Tensor, places: Tensor) -> Tensor:
    """Return a square of each image, enlarged to the image's size.

    `sides` (n, 1) are shares of the image's side. `places` (n, 2) run from −1 at one edge to 1 at the other.
    """
    images = pixels.permute(0, 3, 1, 2).float()
    scales = torch.diag_embed(sides.expand(-1, 2))  # (n, 2, 2)
    shifts = ((1 - sides) * places)[..., None]  # (n, 2, 1)
    grid = functional.affine_grid(torch.cat([scales, shifts], dim=2), list(images.shape), align_corners=False)
    # MPS has no padding_mode="border", so the grid is kept within the centres of the outermost pixels.
    outermost = 1 - 1 / images.shape[-1]
    cropped = functional.grid_sample(images, grid.clamp(-outermost, outermost), align_corners=False)
    return cropped.permute(0, 2, 3, 1).contiguous()
