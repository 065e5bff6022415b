"""A source's catalog and pixels: the costly part of the data, which all runs share."""

import logging

import numpy as np
import torch
from torch import Tensor

from kacim.config.settings import DataSettings
from kacim.data.catalog import load_data
from kacim.data.classes import ambiguous_positive

log = logging.getLogger(__name__)

_RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the model and its activations


class ImageStore:
    def __init__(self, settings: DataSettings) -> None:
        self.catalog, self.cache = load_data(settings)
        description = self.catalog.description
        if len(description.classes) == 2 and description.positive is None and settings.task != "multiclass":
            raise ambiguous_positive(description.classes)
        self.slots = np.array([self.cache.slots[digest] for digest in self.catalog.digests])  # by catalog row
        self._resident: dict[torch.device, Tensor | None] = {}

    def resident(self, device: torch.device) -> Tensor | None:
        """The pixels on `device`, if it is a GPU with room for them."""
        if device.type == "cuda" and device not in self._resident:
            fits = self.cache.bytes <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
            self._resident[device] = self._copied_to(device) if fits else None
            if not fits:
                log.info("The images take %.1f GB, too much for the GPU: streaming them.", self.cache.bytes / 1e9)
        return self._resident.get(device)

    def _copied_to(self, device: torch.device) -> Tensor:
        """A little at a time, so that the host's memory stays flat."""
        pixels = torch.empty(self.cache.shape, dtype=torch.uint8, device=device)
        for start in range(0, len(pixels), 512):
            pixels[start : start + 512] = torch.from_numpy(np.array(self.cache.pixels[start : start + 512]))
        return pixels
