"""The LightningDataModules: one seed's split of a source, as normalised batches."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pytorch_lightning as pl
import torch

from kacim.config import Settings, load_settings
from kacim.config.named_sources import find_ham10000
from kacim.config.settings import BatchSettings, DataSettings, checked
from kacim.data.batches import Batches, ImageStore, Loader, Steps, loader_workers
from kacim.data.catalog import Catalog
from kacim.data.pixels import PixelCache
from kacim.data.splits import Split, counts_by_nuisance, make_split
from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD, Normalize
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import cores

Function = TypeVar("Function", bound=Callable[..., None])


def _spelling_out_keywords(init: Function) -> Function:
    """Show `help` and LightningCLI each field of `DataSettings` in place of `**keywords`."""
    *own, _ = inspect.signature(init).parameters.values()
    more = [
        inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default, annotation=item.type)
        for item in fields(DataSettings)
        if item.name not in {parameter.name for parameter in own}
    ]
    vars(init)["__signature__"] = inspect.Signature([*own, *more])
    return init


class ImageDataModule(pl.LightningDataModule):
    """Labelled images, decoded once into a cache and split by group.

    Its loaders yield batches that unpack as normalised images (n, 3, size, size) and class indices (n,), with
    or without a Trainer. `predict_dataloader` has the test images, in the order of `catalog.paths[split.test]`.
    Under DDP, `batch_size` counts the images of all ranks, and no image is repeated to fill a batch.

    Args:
        data: As `--data`: demo, or a folder, archive or table. A `Settings` stands for all the flags.
        mean: Of each channel, from 0 to 1, as the encoder expects it.
        std: Likewise.
        seed: Fixes the split, the order and the augmentation.
        validate: Hold out a part of the training side for `val_dataloader`.
        attributes: Further columns of the table. `batch.columns[name]` (n,) has numbers as floats, with NaN
            where one is missing, and text as indices of `catalog.classes_of(name)[0]`, with −1.
        num_workers: Processes that read images which are not on the device. Default: for a GPU, up to 8.
        channels_last: Yield that memory layout, which is faster but which `Tensor.view` may refuse.
        **keywords: The flags of `kacim train` about data, splits and batches, such as `image_size`,
            `batch_size`, `label_column`, `split_column`, `folds`, `flips` and `augment`.
    """

    @_spelling_out_keywords
    def __init__(
        self,
        data: str | Path | DataSettings | None = None,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        *,
        seed: int | None = None,
        validate: bool = True,
        attributes: Sequence[str] = (),
        num_workers: int | None = None,
        channels_last: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__()
        inspect.signature(ImageDataModule).bind(**keywords)  # a TypeError for an unknown one
        if isinstance(data, DataSettings):
            self.settings = replace(data, **checked(keywords))
        else:
            self.settings = load_settings(data=self._source(data), validate=validate, **keywords)
            if self.settings.augment is not None and (unused := self.settings.changed("flips", "crop")):
                raise UserError(f"augment replaces {' and '.join(unused)}. Put those in the pipeline.")
        self.seed = checked({"seed": seed}).get("seed", getattr(self.settings, "seed", 0))
        self.normalize = Normalize(tuple(map(float, mean)), tuple(map(float, std)), channels_last)
        self.attributes = [attributes] if isinstance(attributes, str) else list(attributes)
        self.num_workers = num_workers
        self.augment: Callable[[np.ndarray, int], np.ndarray] | None = None
        if self.settings.augment is not None:
            from kacim.data.augment import Augmentation

            self.augment = Augmentation(self.settings.augment, self.settings.image_size)
        own = {"seed": self.seed, "attributes": self.attributes, "num_workers": num_workers, **vars(self.normalize)}
        self.save_hyperparameters({})
        self.hparams.update(json.loads(json.dumps(self.settings.keywords(DataSettings) | own, default=str)))
        self._passes = 0
        self.features: torch.Tensor | None = None  # by slot; a frozen encoder's, which batches then hold as images
        if isinstance(data, Settings):
            self.setup("fit")

    def _source(self, data: str | Path | None) -> str | Path | None:
        return data

    @property
    def hparams_initial(self) -> Any:
        # For loggers, under a prefix: Lightning refuses a name that the module has too, with another value.
        return {f"data/{name}": value for name, value in self.hparams.items()}

    @property
    def batch_size(self) -> int:
        return int(self.hparams["batch_size"])

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        self.hparams["batch_size"] = value

    @cached_property
    def store(self) -> ImageStore:
        return ImageStore(self.settings, self.attributes)

    @cached_property
    def split(self) -> Split:
        """`train`, `validation` and `test`, as rows of the catalog."""
        return make_split(self.catalog, self.settings, self.seed)

    @property
    def catalog(self) -> Catalog:
        """Each image's entry in `paths`, `labels` and `groups`."""
        return self.store.catalog

    @property
    def cache(self) -> PixelCache:
        return self.store.cache

    @property
    def slots(self) -> np.ndarray:
        return self.store.slots

    @property
    def classes(self) -> list[str]:
        """The names of the class indices. A positive class comes last."""
        return list(self.catalog.description.classes)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def train_counts(self) -> list[int]:
        """The training images of each class."""
        return np.bincount(self.split.labels[self.split.train], minlength=self.num_classes).tolist()

    def nuisance_counts(self) -> list[list[int]] | None:
        """With `nuisance`, the training images of each of its values and each class."""
        if self.settings.nuisance:
            return counts_by_nuisance(
                self.catalog, self.settings.nuisance, self.split.train, self.split.labels
            ).tolist()
        return None

    def use_seed(self, seed: int) -> None:
        """Change to that seed's split, with no need to read the images again."""
        self.seed = self.hparams["seed"] = seed
        self.split = make_split(self.catalog, self.settings, seed)

    def prepare_data(self) -> None:
        _ = self.store

    def setup(self, stage: str | None = None) -> None:
        _ = self.split

    def train_dataloader(self) -> Loader:
        return self._loader(self.split.train, self._next_epoch)

    def val_dataloader(self) -> Loader | list[Loader]:
        return self._loader(self.split.validation) if len(self.split.validation) else []

    def test_dataloader(self) -> Loader:
        return self._loader(self.split.test)

    def predict_dataloader(self) -> Loader:
        return self._loader(self.split.test)

    def _next_epoch(self) -> int:
        """The Trainer's, or else a new one for each pass."""
        self._passes += 1
        return self.trainer.current_epoch if self.trainer and self.trainer.training else self._passes - 1

    def _loader(self, rows: np.ndarray, next_epoch: Callable[[], int] | None = None) -> Loader:
        trainer, settings = self.trainer, self.settings.part(BatchSettings)
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        augment = self.augment if next_epoch else None
        batches = Batches(
            self.store, rows, self.split.labels, self.seed, settings, augment, self.normalize, device, self.features
        )
        ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        # On a CPU, workers would only take cores from the model.
        streams = device.type == "cuda" and not batches.is_resident
        spare = streams * loader_workers(cores() // (trainer.num_devices if trainer else 1))
        return Loader(
            batches,
            batch_size=None,
            sampler=Steps(rows, self.batch_size, self.seed, next_epoch, *ranks),
            num_workers=spare if self.num_workers is None or batches.is_resident else self.num_workers,
            pin_memory=streams,
            generator=torch.Generator(),  # or each epoch draws from the global one
        )


class HAM10000DataModule(ImageDataModule):
    """HAM10000 as benign and malignant, or with `task="multiclass"` its seven diagnoses, split by lesion.

    `data` is its folder or archive, or a folder that holds that. The default is `data/`, where
    `kacim fetch ham10000` puts it. The other arguments are those of `ImageDataModule`.
    """

    def _source(self, data: str | Path | None) -> Path:
        path = Path(data or "data").expanduser()
        found = path if path.is_file() else find_ham10000(path)
        if found is None:
            raise UserError(f"HAM10000 is not in {path}. Run `kacim fetch ham10000 --to {path}`.")
        return found
