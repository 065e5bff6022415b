"""A source's catalog and pixels: the costly part of the data, which all runs share."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from kacim.config.settings import DataSettings
from kacim.data.catalog import load_data
from kacim.data.classes import ambiguous_positive
from kacim.tables.writing import spreadsheet_text

log = logging.getLogger(__name__)

NUISANCE = "--nuisance"  # among a batch's columns: each image's subgroup
_RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the model and its activations


class ImageStore:
    def __init__(self, settings: DataSettings, attributes: Sequence[str] = ()) -> None:
        self.catalog, self.cache = load_data(settings, attributes)
        description = self.catalog.description
        if len(description.classes) == 2 and description.positive is None and settings.task != "multiclass":
            raise ambiguous_positive(description.classes)
        self.slots = np.array([self.cache.slots[digest] for digest in self.catalog.digests])  # by catalog row
        self.columns = {name: self.catalog.values_of(name) for name in (*settings.columns().values(), *attributes)}
        if settings.nuisance:
            self.columns[NUISANCE] = self.catalog.nuisance(settings.nuisance).indices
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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_resident": {}}

    def thumbnail(self, path: str) -> Image.Image | None:
        """The image that predictions.csv calls `path`, as the model gets it or smaller."""
        rows = (row for row, own in enumerate(self.catalog.paths) if own in path and spreadsheet_text(own) == path)
        if (row := next(rows, None)) is None:  # it was renamed since the run
            return None
        return Image.fromarray(self.cache.pixels[self.slots[row]]).resize((min(224, self.cache.shape[1]),) * 2)
