"""Which images each step sees, and how they are augmented: a pure function of (seed, epoch, image)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from kacim.config.settings import BatchSettings
from kacim.data.draws import draws, shuffled
from kacim.data.store import ImageStore
from kacim.data.transforms import Normalize, augmented


@dataclass
class Batch:
    """Unpacks and indexes as (images, labels)."""

    images: Tensor  # (n, 3, size, size), normalised
    labels: Tensor  # (n,) class indices
    columns: dict[str, Tensor] = field(default_factory=dict)  # further values, (n,) each
    weight: float = 1.0  # n over the ranks' mean n: DDP averages the ranks' losses as if they were equal

    def __getitem__(self, index: Any) -> Any:
        return (self.images, self.labels)[index]

    def __len__(self) -> int:
        return 2


class Step(NamedTuple):
    rows: np.ndarray  # of the catalog
    epoch: int | None = None  # None outside training
    weight: float = 1.0


def steps_per_epoch(images: int, batch_size: int) -> int:
    """An incomplete batch is dropped, unless it is the only one."""
    return max(1, images // batch_size)


def loader_workers(cores: int) -> int:
    """For a process with `cores` that streams images to a GPU."""
    return max(0, min(8, cores - 1))


@dataclass
class Steps(DistributedSampler[Step]):
    """Each rank takes every `ranks`-th image of the global batch. None is padded in, so each counts once."""

    rows: np.ndarray
    batch_size: int
    seed: int
    next_epoch: Callable[[], int] | None  # None outside training
    rank: int = 0
    ranks: int = 1

    def __len__(self) -> int:
        images = len(self.rows)
        return steps_per_epoch(images, self.batch_size) if self.next_epoch else -(-images // self.batch_size)

    def __iter__(self) -> Iterator[Step]:
        epoch = self.next_epoch() if self.next_epoch else None
        order = self.rows if epoch is None else shuffled("order", self.seed, self.rows, epoch)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            whole = order[start : start + self.batch_size]
            own = whole[(self.rank - start * (epoch is None)) % self.ranks :: self.ranks]
            yield Step(own, epoch, len(own) * self.ranks / len(whole))


class _Unfinished(NamedTuple):
    pixels: Tensor  # (n, size, size, 3) uint8, or their slots where they are on the device already
    labels: Tensor
    columns: dict[str, Tensor]
    random_bytes: Tensor | None  # (n, 8), for the augmentation that is still to be done
    weight: float


@dataclass
class Batches(Dataset[_Unfinished]):
    """Reads a step's images, perhaps in a worker, and finishes them on the device."""

    store: ImageStore
    rows: np.ndarray
    labels: np.ndarray  # by catalog row
    seed: int
    settings: BatchSettings
    augment: Callable[[np.ndarray, int], np.ndarray] | None
    normalize: Normalize
    device: torch.device
    features: Tensor | None = None  # by slot, in place of the pixels

    def __post_init__(self) -> None:
        self.is_resident = self.features is not None or (
            not self.augment and self.store.resident(self.device) is not None
        )
        self.features = None if self.features is None else self.features.to(self.device)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, step: Step) -> _Unfinished:
        slots, random_bytes = self.store.slots[step.rows], None
        pixels = slots if self.is_resident else self.store.cache.pixels[slots]
        if step.epoch is not None and self.features is None:
            seeds = draws("augment", self.seed, step.rows, step.epoch)
            if self.augment:
                pixels = np.stack(list(map(self.augment, pixels, seeds.tolist())))
            else:
                random_bytes = torch.from_numpy(seeds.astype(">u8").view(np.uint8).reshape(-1, 8))
        labels = torch.from_numpy(self.labels[step.rows])
        columns = {name: torch.from_numpy(values[step.rows]) for name, values in self.store.columns.items()}
        return _Unfinished(torch.from_numpy(pixels), labels, columns, random_bytes, step.weight)

    def finish(self, read: _Unfinished) -> Batch:
        def moved(values: Tensor) -> Tensor:
            return values.to(self.device, non_blocking=self.device.type == "cuda")

        pixels, columns = moved(read.pixels), {name: moved(values) for name, values in read.columns.items()}
        if self.features is not None:
            return Batch(self.features[pixels], moved(read.labels), columns, read.weight)
        if self.is_resident and (resident := self.store.resident(self.device)) is not None:
            pixels = resident[pixels]
        if read.random_bytes is not None:
            pixels = augmented(pixels, moved(read.random_bytes), self.settings.flips, self.settings.crop)
        return Batch(self.normalize(pixels), moved(read.labels), columns, read.weight)


class Loader(DataLoader[Any]):
    dataset: Batches

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        # A generator, so that workers start only once a resumed Trainer knows its epoch.
        yield from map(self.dataset.finish, super().__iter__())
