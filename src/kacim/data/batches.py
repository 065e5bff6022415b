"""Which images each step sees, and how they are augmented: a pure function of (seed, epoch, image)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from kacim.data.cache import PixelCache
from kacim.data.draws import draws, shuffled


class Step(NamedTuple):
    rows: np.ndarray  # of the catalog
    epoch: int | None  # None in a test


class RawBatch(NamedTuple):
    pixels: Tensor  # (n, size, size, 3) uint8
    labels: Tensor
    dice: Tensor | None  # (n, 8) random bytes, for the augmentation that is still to be done


def steps_per_epoch(images: int, batch_size: int) -> int:
    """An incomplete batch is dropped, unless it is the only one."""
    return max(1, images // batch_size)


@dataclass
class TrainingSteps(Sampler[Step]):
    """The current epoch's batches. Each rank takes every `ranks`-th image of the global batch."""

    rows: np.ndarray
    batch_size: int
    seed: int
    current_epoch: Callable[[], int]
    rank: int = 0
    ranks: int = 1

    def __len__(self) -> int:
        return steps_per_epoch(len(self.rows), self.batch_size)

    def __iter__(self) -> Iterator[Step]:
        epoch = self.current_epoch()
        order = shuffled("order", self.seed, self.rows, epoch)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            yield Step(order[start : start + self.batch_size][self.rank :: self.ranks], epoch)


@dataclass
class Batches(Dataset[RawBatch]):
    """Reads a step's images from the device if they are resident there, and else from the mapped cache."""

    cache: PixelCache
    slots: np.ndarray  # catalog row → its place in the cache
    labels: np.ndarray
    seed: int
    resident: Tensor | None = None
    augment: Callable[[np.ndarray, int], np.ndarray] | None = None

    def __getitem__(self, step: Step) -> RawBatch:
        slots, labels = self.slots[step.rows], torch.from_numpy(self.labels[step.rows])
        if step.epoch is None:
            return RawBatch(self._pixels(slots), labels, None)
        seeds = draws("augment", self.seed, step.rows, step.epoch)
        if self.augment is None:
            dice = seeds.astype(">u8").view(np.uint8).reshape(-1, 8)
            return RawBatch(self._pixels(slots), labels, torch.from_numpy(dice))
        images = list(map(self.augment, self.cache.pixels[slots], seeds.tolist()))
        return RawBatch(torch.from_numpy(np.stack(images)), labels, None)

    def _pixels(self, slots: np.ndarray) -> Tensor:
        if self.resident is None:
            return torch.from_numpy(self.cache.pixels[slots])
        return self.resident[torch.from_numpy(slots).to(self.resident.device, non_blocking=True)]
