"""A source's catalog and pixels: the costly part of the data, which all runs share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from kacim.config.settings import BatchSettings, DataSettings
from kacim.data.catalog import load_data
from kacim.data.classes import ambiguous_positive
from kacim.data.splits import draws, shuffled
from kacim.data.transforms import Normalize, augmented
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
