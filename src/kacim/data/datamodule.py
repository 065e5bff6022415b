"""The LightningDataModule: one seed's split of a catalog, as normalised batches."""

import logging
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from kacim.config import Settings
from kacim.data.batches import Batches, RawBatch, Step, TrainingSteps
from kacim.data.cache import cores
from kacim.data.catalog import load_data
from kacim.data.classes import ambiguous_positive
from kacim.data.splits import make_split
from kacim.data.transforms import augmented, normalized

log = logging.getLogger(__name__)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the model and its activations


class ImageDataModule(pl.LightningDataModule):
    """Yields (images (n, 3, size, size), class indices (n,)) for the split that `use_seed` last chose."""

    def __init__(
        self, settings: Settings, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
    ) -> None:
        super().__init__()
        self.settings = settings
        self.augment: Callable[[np.ndarray, int], np.ndarray] | None = None
        if settings.augment is not None:
            from kacim.data.augment import Augmentation

            self.augment = Augmentation(settings.augment, settings.image_size)
        self.catalog, self.cache = load_data(settings)
        description = self.catalog.description
        if len(description.classes) == 2 and description.positive is None and settings.task != "multiclass":
            raise ambiguous_positive(description.classes)
        self.slots = np.array([self.cache.slots[digest] for digest in self.catalog.digests])
        self.mean = 255 * torch.tensor(mean).view(3, 1, 1)
        self.std = 255 * torch.tensor(std).view(3, 1, 1)
        self.device = torch.device("cpu")
        self.resident: Tensor | None = None
        self.use_seed(settings.seed)

    def use_seed(self, seed: int) -> None:
        self.seed = seed
        self.split = make_split(self.catalog, self.settings, seed)

    def train_counts(self) -> list[int]:
        classes = len(self.catalog.description.classes)
        return np.bincount(self.split.labels[self.split.train], minlength=classes).tolist()

    def setup(self, stage: str) -> None:
        device = self.trainer.strategy.root_device if self.trainer else self.device
        if device != self.device:
            self.device, self.resident = device, None
            self.mean, self.std = self.mean.to(device), self.std.to(device)
            if device.type != "cuda":
                return
            if self.augment:
                log.info("albumentations runs on the CPU, so training images are streamed to the GPU.")
            if self.cache.bytes <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                self.make_resident()
            else:
                log.info("The images take %.1f GB, too much for the GPU: streaming them.", self.cache.bytes / 1e9)

    def make_resident(self) -> None:
        """Copy the cache to the device, a little at a time, so that the host's memory stays flat."""
        self.resident = torch.empty(self.cache.shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(self.resident), 512):
            self.resident[start : start + 512] = torch.from_numpy(np.array(self.cache.pixels[start : start + 512]))

    def train_dataloader(self) -> DataLoader[RawBatch]:
        def current_epoch() -> int:
            return self.trainer.current_epoch if self.trainer else 0

        steps = TrainingSteps(self.split.train, self.settings.batch_size, self.seed, current_epoch, *self._rank())
        return self._loader(steps, self.augment)

    def test_dataloader(self) -> DataLoader[RawBatch]:
        """Rank r has the test images r, r + ranks, …: none is padded in, so each counts once."""
        rank, ranks = self._rank()
        size = ranks * max(1, self.settings.batch_size // ranks)
        rows = self.split.test
        return self._loader([Step(rows[i : i + size][rank::ranks], None) for i in range(0, len(rows), size)], None)

    def _rank(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(
        self, steps: Iterable[Step], augment: Callable[[np.ndarray, int], np.ndarray] | None
    ) -> DataLoader[RawBatch]:
        resident = None if augment else self.resident
        # On a CPU, workers would only take cores from the model.
        streams = self.device.type == "cuda" and resident is None
        return DataLoader(
            Batches(self.cache, self.slots, self.split.labels, self.seed, resident, augment),
            batch_size=None,
            sampler=steps,
            num_workers=min(8, (self.settings.threads or cores()) - 1) if streams else 0,
            pin_memory=streams,
            generator=torch.Generator(),  # or each epoch draws from the global one
        )

    def on_after_batch_transfer(self, batch: RawBatch, dataloader_idx: int) -> tuple[Tensor, Tensor]:
        pixels = batch.pixels if batch.dice is None else augmented(batch.pixels, batch.dice, self.settings)
        return normalized(pixels, self.mean, self.std), batch.labels
