"""The LightningDataModule: one seed's split of a source, as normalised batches."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pytorch_lightning as pl
import torch

from kacim.config.settings import BatchSettings, DataSettings
from kacim.data.batches import Batches, Loader, Steps
from kacim.data.cache import PixelCache
from kacim.data.catalog import Catalog
from kacim.data.splits import Split, make_split
from kacim.data.store import ImageStore
from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from kacim.parallel import cores


class ImageDataModule(pl.LightningDataModule):
    def __init__(
        self,
        data: DataSettings,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        *,
        seed: int | None = None,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.mean, self.std, self.num_workers = data, mean, std, num_workers
        self.seed = getattr(data, "seed", 0) if seed is None else seed
        self.augment: Callable[[np.ndarray, int], np.ndarray] | None = None
        if data.augment is not None:
            from kacim.data.augment import Augmentation

            self.augment = Augmentation(data.augment, data.image_size)

    @cached_property
    def store(self) -> ImageStore:
        return ImageStore(self.settings)

    @cached_property
    def split(self) -> Split:
        return make_split(self.catalog, self.settings, self.seed)

    @property
    def catalog(self) -> Catalog:
        return self.store.catalog

    @property
    def cache(self) -> PixelCache:
        return self.store.cache

    @property
    def slots(self) -> np.ndarray:
        return self.store.slots

    def train_counts(self) -> list[int]:
        classes = len(self.catalog.description.classes)
        return np.bincount(self.split.labels[self.split.train], minlength=classes).tolist()

    def train_dataloader(self) -> Loader:
        return self._loader(self.split.train, lambda: self.trainer.current_epoch if self.trainer else 0)

    def test_dataloader(self) -> Loader:
        return self._loader(self.split.test)

    def _loader(self, rows: np.ndarray, next_epoch: Callable[[], int] | None = None) -> Loader:
        trainer, settings = self.trainer, self.settings.part(BatchSettings)
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        mean, std = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (self.mean, self.std))
        augment = self.augment if next_epoch else None
        batches = Batches(self.store, rows, {"": self.split.labels}, self.seed, settings, augment, mean, std)
        ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        # On a CPU, workers would only take cores from the model.
        streams = device.type == "cuda" and batches.resident is None
        return Loader(
            batches,
            batch_size=None,
            sampler=Steps(rows, settings.batch_size, self.seed, next_epoch, *ranks),
            num_workers=streams * (min(8, cores() - 1) if self.num_workers is None else self.num_workers),
            pin_memory=streams,
            generator=torch.Generator(),  # or each epoch draws from the global one
        )
