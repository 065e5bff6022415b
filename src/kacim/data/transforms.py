"""Augmentation and normalisation of a whole batch, on its device."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Normalize:
    """(n, size, size, 3) from 0 to 255 → (n, 3, size, size). `mean` and `std` are on the scale from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels_last: bool = True  # the layout that convolutions are fastest in, but that `view` refuses

    def __call__(self, pixels: Tensor) -> Tensor:
        mean, std = _constants(self, pixels.device)
        images = (pixels.permute(0, 3, 1, 2) - mean).div_(std)
        return images if self.channels_last else images.contiguous()


@cache
def _constants(normalize: Normalize, device: torch.device) -> tuple[Tensor, ...]:
    constants = 255 * torch.tensor([normalize.mean, normalize.std]).view(2, 3, 1, 1)
    return constants.to(device, non_blocking=device.type == "cuda").unbind()


def augmented(pixels: Tensor, random_bytes: Tensor, flips: str, crop: float) -> Tensor:
    """`pixels` (n, size, size, 3), each changed by its row of `random_bytes` (n, 8)."""

    def where(bit: int, changed: Tensor) -> Tensor:
        return torch.where((random_bytes[:, 0] & bit).bool().view(-1, 1, 1, 1), changed, pixels)

    pixels = where(128, pixels.flip(2))
    if flips == "dihedral":
        pixels = where(64, pixels.flip(1))
        pixels = where(32, pixels.transpose(1, 2)).contiguous()
    if crop < 1:
        shares = random_bytes[:, 1:].float() / 255
        pixels = _cropped(pixels, 1 - (1 - crop) * shares[:, :1], 2 * shares[:, 1:3] - 1)
    return pixels


def _cropped(pixels: Tensor, sides: Tensor, places: Tensor) -> Tensor:
    """Squares with `sides` (n, 1) as shares of the image, at `places` (n, 2) from −1 to 1, at the image's size."""
    images = pixels.permute(0, 3, 1, 2).float()
    maps = torch.cat([torch.diag_embed(sides.expand(-1, 2)), ((1 - sides) * places)[..., None]], dim=2)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    last = 1 - 1 / images.shape[-1]  # the outermost pixel's centre: MPS has no padding_mode="border"
    cropped = functional.grid_sample(images, grid.clamp(-last, last), align_corners=False)
    return cropped.permute(0, 2, 3, 1).contiguous()
