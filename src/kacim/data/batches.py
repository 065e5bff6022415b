"""From a catalog's rows to batches on the device.

`ImageStore` holds what all runs share. `Steps` says which rows each step takes, `Batches` reads and finishes their
images, and `Loader` joins the two.
"""

import copy
import logging
import math
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from kacim.config.settings import BatchSettings, DataSettings
from kacim.data.catalog import load_data
from kacim.data.classes import ambiguous_positive
from kacim.data.splits import draws, shuffled
from kacim.data.transforms import Normalization, NormalizeChoice, augmented

log = logging.getLogger(__name__)

NUISANCE = "--nuisance"  # the name, among a batch's columns, of each image's subgroup
_RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the model and its activations
_IMAGES_COPIED_AT_ONCE = 512
_MOST_WORKERS = 8
_STEPS_AHEAD = 2  # for each thread that reads, as a DataLoader has it for each worker


class ImageStore:
    """A source's catalog and pixels: the costly part of the data, which all runs share."""

    def __init__(self, settings: DataSettings, attributes: Sequence[str] = (), with_traits: bool = False) -> None:
        self.catalog, self.cache = load_data(settings, attributes, with_traits)
        description = self.catalog.description
        if len(description.classes) == 2 and description.positive is None and settings.task != "multiclass":
            raise ambiguous_positive(description.classes)

        # Each row's place in the cache, (n,).
        self.slots = np.array([self.cache.slots[digest] for digest in self.catalog.digests])
        # What batches carry beside the images and labels, (n,) each.
        self.columns = {name: self.catalog.values_of(name) for name in (*settings.columns().values(), *attributes)}
        if settings.nuisance:
            self.columns[NUISANCE] = self.catalog.attributes[settings.nuisance].subgroups().indices
        self._resident: dict[torch.device, Tensor | None] = {}
        self._resident_features: dict[tuple[Tensor, torch.device], Tensor] = {}  # a tensor is hashed by its identity

    def resident(self, device: torch.device) -> Tensor | None:
        """Return the pixels on `device`, (slots, size, size, 3), if it is a GPU with room for them."""
        if device.type != "cuda":
            return None
        if device not in self._resident:
            free_bytes, _ = torch.cuda.mem_get_info(device)
            if self.cache.bytes <= _RESIDENT_SHARE * free_bytes:
                self._resident[device] = self._copied_to(device)
            else:
                self._resident[device] = None
                log.info("The images take %.1f GB, too much for the GPU: streaming them.", self.cache.bytes / 1e9)
        return self._resident[device]

    def resident_features(self, features: Tensor, device: torch.device) -> Tensor:
        """Return a frozen encoder's features, (slots, width), on `device`. All loaders share one copy there."""
        if (features, device) not in self._resident_features:
            self._resident_features = {(features, device): features.to(device)}
        return self._resident_features[features, device]

    def _copied_to(self, device: torch.device) -> Tensor:
        """Return a copy of the pixels on `device`. It is made in parts, so that the host's memory stays flat."""
        pixels = torch.empty(self.cache.shape, dtype=torch.uint8, device=device)
        for start in range(0, len(pixels), _IMAGES_COPIED_AT_ONCE):
            part = slice(start, start + _IMAGES_COPIED_AT_ONCE)
            pixels[part] = torch.from_numpy(np.array(self.cache.pixels[part]))
        return pixels

    def __getstate__(self) -> dict[str, Any]:
        """Leave what is on a device out of a pickle. Another process has a device of its own."""
        return vars(self) | {"_resident": {}, "_resident_features": {}}


@dataclass
class Batch:
    """The images of one step on one rank. It unpacks and indexes as (images, labels), and its columns are its keys."""

    images: Tensor  # (n, 3, size, size), normalised
    labels: Tensor  # (n,) class indices
    columns: dict[str, Tensor] = field(default_factory=dict)  # further values, (n,) each
    weight: float = 1.0  # n over the ranks' mean n: DDP averages the ranks' losses as if they were equal
    normalization: Normalization | None = None  # of the images
    choice: NormalizeChoice | None = None  # of the normalisation, for the batches that follow

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return ({"image": self.images, "label": self.labels} | self.columns)[index]
        return (self.images, self.labels)[index]

    def __len__(self) -> int:
        return 2


class Step(NamedTuple):
    """What one rank reads for one step."""

    rows: np.ndarray  # of the catalog
    epoch: int | None = None  # None outside training
    weight: float = 1.0  # as in `Batch`


def steps_per_epoch(images: int, batch_size: int) -> int:
    """Return the number of training steps in an epoch. An incomplete batch is dropped, unless it is the only one."""
    return max(1, images // batch_size)


def loader_workers(cores: int) -> int:
    """Return the number of workers for a process that has `cores` and streams images to a GPU."""
    spare_cores = max(0, cores - 1)
    return min(_MOST_WORKERS, spare_cores)


def workers_are_forked() -> bool:
    """Return whether a DataLoader's workers start as forks of this process.

    On macOS, on Windows and from Python 3.14 they don't. Each would then import torch again in every epoch, and run
    the user's script again too.
    """
    default_method = multiprocessing.get_all_start_methods()[0]
    return (multiprocessing.get_start_method(allow_none=True) or default_method) == "fork"


@dataclass
class Steps(DistributedSampler[Step]):
    """The steps of one pass over `rows`.

    Each rank takes every `ranks`-th image of the global batch. None is padded in, so each image counts once.
    """

    rows: np.ndarray
    batch_size: int  # over all ranks
    seed: int
    next_epoch: Callable[[], int] | None  # None outside training, where rows keep their order
    rank: int = 0
    ranks: int = 1

    def __len__(self) -> int:
        if self.next_epoch:
            return steps_per_epoch(len(self.rows), self.batch_size)
        return math.ceil(len(self.rows) / self.batch_size)

    def __iter__(self) -> Iterator[Step]:
        epoch = self.next_epoch() if self.next_epoch else None
        order = self.rows if epoch is None else shuffled("order", self.seed, self.rows, epoch)
        for step in range(len(self)):
            start = step * self.batch_size
            global_rows = order[start : start + self.batch_size]
            # Outside training the turns go on from batch to batch, so a rank gets every `ranks`-th row of the pass.
            first = (self.rank - start) % self.ranks if epoch is None else self.rank
            rank_rows = global_rows[first :: self.ranks]
            yield Step(rank_rows, epoch, weight=len(rank_rows) * self.ranks / len(global_rows))


class _Unfinished(NamedTuple):
    """A batch as it is read on the host."""

    pixels: Tensor  # (n, size, size, 3) uint8, or their slots (n,) where they are on the device already
    labels: Tensor
    columns: dict[str, Tensor]
    random_bytes: Tensor | None  # (n, 8), for the augmentation that is still to be done
    weight: float

    def pinned(self) -> "_Unfinished":
        """Return the batch in page-locked memory, from which a GPU copies while the host goes on."""
        return _Unfinished(
            pixels=self.pixels.pin_memory(),
            labels=self.labels.pin_memory(),
            columns={name: values.pin_memory() for name, values in self.columns.items()},
            random_bytes=None if self.random_bytes is None else self.random_bytes.pin_memory(),
            weight=self.weight,
        )


@dataclass
class Batches(Dataset[_Unfinished]):
    """Reads a step's images, perhaps in a worker, and finishes them on the device."""

    store: ImageStore
    rows: np.ndarray
    labels: np.ndarray  # for every row of the catalog
    seed: int
    settings: BatchSettings
    augment: Callable[[np.ndarray, int], np.ndarray] | None  # on the host, in place of the flips and crops
    choice: NormalizeChoice
    device: torch.device
    features: Tensor | None = None  # by slot, in place of the pixels
    threads: int = 0  # that read ahead, in place of a DataLoader's workers

    def __post_init__(self) -> None:
        # Resident images are on the device already, so a step has only their slots to read.
        if self.features is not None:
            self.features = self.store.resident_features(self.features, self.device)
            self.is_resident = True
        elif self.augment:
            self.is_resident = False
        else:
            self.is_resident = self.store.resident(self.device) is not None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, step: Step) -> _Unfinished:
        slots = self.store.slots[step.rows]
        pixels = slots if self.is_resident else self.store.cache.pixels[slots]

        random_bytes = None
        if step.epoch is not None and self.features is None:
            seeds = draws("augment", self.seed, step.rows, step.epoch)
            if self.augment:
                seeded_images = zip(pixels, seeds.tolist(), strict=True)
                pixels = np.stack([self.augment(image, seed) for image, seed in seeded_images])
            else:
                big_endian = seeds.astype(">u8")  # so that every machine gets the bytes in one order
                random_bytes = torch.from_numpy(big_endian.view(np.uint8).reshape(-1, 8))

        labels = _as_tensor(self.labels[step.rows])
        columns = {name: _as_tensor(values[step.rows]) for name, values in self.store.columns.items()}
        return _Unfinished(torch.from_numpy(pixels), labels, columns, random_bytes, step.weight)

    def read_ahead(self, steps: Iterable[Step]) -> Iterator[_Unfinished]:
        """Yield the steps' batches in order, while threads read the next ones.

        Threads serve because NumPy and OpenCV release the interpreter's lock while they work on pixels.
        """
        under_way: deque[Future[_Unfinished]] = deque()
        pool = ThreadPoolExecutor(self.threads)
        try:
            for step in steps:
                under_way.append(pool.submit(self._read_in_thread, step))
                if len(under_way) > _STEPS_AHEAD * self.threads:
                    yield under_way.popleft().result()
            while under_way:
                yield under_way.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_in_thread(self, step: Step) -> _Unfinished:
        reader = copy.copy(self)
        reader.augment = copy.deepcopy(self.augment)  # a pipeline holds its random state, so threads can't share one
        return reader[step]

    def finish(self, read: _Unfinished) -> Batch:
        """Return the batch on the device, augmented and normalised."""
        columns = {name: self._on_device(values) for name, values in read.columns.items()}
        labels = self._on_device(read.labels)
        return Batch(self._images(read), labels, columns, read.weight, self.choice.normalization, self.choice)

    def _images(self, read: _Unfinished) -> Tensor:
        """Return the network's input: images (n, 3, size, size), or a frozen encoder's features (n, width)."""
        pixels_or_slots = self._on_device(read.pixels)
        if self.features is not None:
            return self.features[pixels_or_slots]
        resident = self.store.resident(self.device) if self.is_resident else None
        pixels = pixels_or_slots if resident is None else resident[pixels_or_slots]
        if read.random_bytes is not None:
            pixels = augmented(pixels, self._on_device(read.random_bytes), self.settings.flips, self.settings.crop)
        return self.choice.current(pixels)

    def _on_device(self, values: Tensor) -> Tensor:
        return values.to(self.device, non_blocking=self.device.type == "cuda")


def _as_tensor(values: np.ndarray) -> Tensor:
    """Return the values with whole numbers as int64, which the losses need. On Windows, NumPy 1 makes int32."""
    if values.dtype.kind == "i":
        values = values.astype(np.int64, copy=False)
    return torch.from_numpy(values)


class Loader(DataLoader[Any]):
    """A DataLoader over `Batches` that yields each `Batch` finished."""

    dataset: Batches

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        # This is a generator, so that workers start only once a resumed Trainer knows its epoch.
        if self.dataset.threads == 0:
            yield from map(self.dataset.finish, super().__iter__())
            return
        pins = self.pin_memory and torch.accelerator.is_available()  # as a DataLoader decides it
        for read in self.dataset.read_ahead(self.sampler):
            # Memory is pinned here, because only this thread has chosen its GPU.
            yield self.dataset.finish(read.pinned() if pins else read)
