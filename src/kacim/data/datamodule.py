"""The LightningDataModules: one seed's split of a source, as normalised batches."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch

from kacim.config import Settings, load_settings
from kacim.config.named_sources import find_ham10000
from kacim.config.settings import BatchSettings, DataSettings, checked
from kacim.data.batches import Batches, ImageStore, Loader, Steps, loader_workers, workers_are_forked
from kacim.data.catalog import Catalog
from kacim.data.pixels import PixelCache
from kacim.data.splits import Split, counts_by_nuisance, make_split
from kacim.data.transforms import Normalization, Normalize, NormalizeChoice
from kacim.plumbing.either_lightning import EitherDataModule
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import cores

Function = TypeVar("Function", bound=Callable[..., None])

# LightningCLI passes every default on, and naming one of these changes the split even if it has its usual value.
_MEANT_BY_BEING_GIVEN = ("split", "test_fraction", "pool_sides", "group_copies")


def _spelling_out_keywords(init: Function) -> Function:
    """Show `help` and LightningCLI each field of `DataSettings` in place of `**keywords`."""
    *parameters, _keywords = inspect.signature(init).parameters.values()
    named_already = {parameter.name for parameter in parameters}
    for setting in fields(DataSettings):
        if setting.name not in named_already:
            kind = inspect.Parameter.KEYWORD_ONLY
            default, annotation = setting.default, cast(Any, setting.type)
            if setting.name in _MEANT_BY_BEING_GIVEN:
                default, annotation = None, annotation | None
            parameters.append(inspect.Parameter(setting.name, kind, default=default, annotation=annotation))
    vars(init)["__signature__"] = inspect.Signature(parameters)
    return init


class ImageData(EitherDataModule):
    """Labelled images, decoded once into a cache and split by group, or as the source itself is.

    Its loaders yield batches that unpack as normalised images (n, 3, size, size) and class indices (n,), with
    or without a Trainer. `predict_dataloader` has the test images, in the order of `catalog.paths[split.test]`.
    Under DDP, `batch_size` counts the images of all ranks, and no image is repeated to fill a batch.
    For the Trainer of `import lightning`, take the class from `kacim.lightning`.

    Args:
        data: As `--data`: demo, or a folder, archive or table. A DataFrame serves as a table, and a `Settings`
            stands for all the flags.
        mean: The mean of each channel, from 0 to 1, as the encoder expects it. Default: that of the
            `KacIMClassifier` that it is used with, and else ImageNet's.
        std: The standard deviation of each channel, on the same scale and with the same default.
        seed: Fixes the split, the order and the augmentation. Default: the one that a `KacIMClassifier` was trained
            with, so that it is not tested on its training images, and else 0.
        validate: Hold out a part of the training side for `val_dataloader`.
        attributes: Further columns of the table. `batch.columns[name]` (n,) has numbers as floats, with NaN
            where one is missing, and text as indices of `catalog.classes_of(name)[0]`, with −1.
        num_workers: Processes that read images which are not on the device. Default: for a GPU, up to 8. Where
            Python does not fork its processes, they are threads.
        channels_last: Yield that memory layout, which is faster but which `Tensor.view` may refuse.
        **keywords: The flags of `kacim train` about data, splits and batches, such as `image_size`,
            `batch_size`, `label_column`, `split_column`, `folds`, `flips` and `augment`. `rim` has no effect here,
            since only a study audits.
    """

    @_spelling_out_keywords
    def __init__(
        self,
        data: str | Path | pd.DataFrame | DataSettings | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        *,
        seed: int | None = None,
        validate: bool = True,
        attributes: Sequence[str] = (),
        num_workers: int | None = None,
        channels_last: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__()
        inspect.signature(ImageData).bind(**keywords)  # raises a TypeError for an unknown keyword
        if isinstance(data, DataSettings):
            self.settings = replace(data, **checked(keywords))
        else:
            self.settings = load_settings(data=self._source(data), validate=validate, **keywords)
            _refuse_what_augment_replaces(self.settings)

        default_seed = getattr(self.settings, "seed", 0)  # a whole `Settings` has one
        self.seed = checked({"seed": seed}).get("seed", default_seed)
        self._has_own_seed = seed is not None or isinstance(data, Settings)
        self.choice = NormalizeChoice(mean, std, channels_last)
        self.attributes = [attributes] if isinstance(attributes, str) else list(attributes)
        self.num_workers = num_workers
        self.augment = _augmentation(self.settings)
        # A frozen encoder's features, by slot. Where there are any, batches hold them in place of the images.
        self.features: torch.Tensor | None = None
        self._store: ImageStore | None = None
        self._split: Split | None = None
        self._passes = 0

        self.save_hyperparameters({}, ignore="data")  # it compares each argument with {}, which a DataFrame refuses
        self.hparams.update(self._plain_hyperparameters())
        if isinstance(data, Settings):
            self.setup("fit")

    @property
    def normalize(self) -> Normalize:
        return self.choice.current

    def follow(self, normalization: Normalization | None, seed: int | None) -> None:
        """Take the normalisation and the split's seed of a model, where the data module was not given its own."""
        self.choice.suit(normalization)
        self.hparams.update(mean=list(self.normalize.mean), std=list(self.normalize.std))
        if seed is not None and seed != self.seed and not self._has_own_seed:
            self.use_seed(seed)
            self._has_own_seed = False

    def _source(self, data: str | Path | pd.DataFrame | None) -> str | Path | pd.DataFrame | None:
        """Return where the images are. A subclass for one data set looks for them here."""
        return data

    def _plain_hyperparameters(self) -> dict[str, Any]:
        """Return the arguments as JSON's types, since a `Path` in a checkpoint breaks the default `torch.load`."""
        arguments = self.settings.keywords(DataSettings)
        arguments |= {"seed": self.seed, "attributes": self.attributes, "num_workers": self.num_workers}
        arguments |= {name: getattr(self.normalize, name) for name in ("mean", "std", "channels_last")}
        return dict(json.loads(json.dumps(arguments, default=str)))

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

    @property
    def store(self) -> ImageStore:
        """The catalog and the decoded images, which are read when they are first needed."""
        if self._store is None:
            self._store = ImageStore(self.settings, self.attributes)
        return self._store

    @store.setter
    def store(self, store: ImageStore) -> None:
        self._store = store

    @property
    def split(self) -> Split:
        """`train`, `validation` and `test`, as rows of the catalog."""
        if self._split is None:
            self._split = make_split(self.catalog, self.settings, self.seed)
        return self._split

    @split.setter
    def split(self, split: Split) -> None:
        self._split = split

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
        """Return the number of training images in each class."""
        training_labels = self.split.labels[self.split.train]
        return np.bincount(training_labels, minlength=self.num_classes).tolist()

    def nuisance_counts(self) -> list[list[int]] | None:
        """Return the number of training images for each value of `nuisance` and each class, if there is one."""
        if not self.settings.nuisance:
            return None
        counts = counts_by_nuisance(self.catalog, self.settings.nuisance, self.split.train, self.split.labels)
        return counts.tolist()

    def use_seed(self, seed: int) -> None:
        """Change to that seed's split, with no need to read the images again."""
        self.seed = seed
        self.hparams["seed"] = seed
        self._has_own_seed = True
        self.split = make_split(self.catalog, self.settings, seed)

    def prepare_data(self) -> None:
        _ = self.store

    def setup(self, stage: str | None = None) -> None:
        _ = self.split

    def train_dataloader(self) -> Loader:
        return self._loader(self.split.train, self._next_epoch)

    def val_dataloader(self) -> Loader | list[Loader]:
        if len(self.split.validation) == 0:
            return []  # which tells Lightning to skip validation
        return self._loader(self.split.validation)

    def test_dataloader(self) -> Loader:
        return self._loader(self.split.test)

    def predict_dataloader(self) -> Loader:
        return self._loader(self.split.test)

    def _next_epoch(self) -> int:
        """Return the Trainer's epoch. Outside a Trainer's training loop, each pass counts as a new epoch."""
        self._passes += 1
        if self.trainer and self.trainer.training:
            return self.trainer.current_epoch
        return self._passes - 1

    def _loader(self, rows: np.ndarray, next_epoch: Callable[[], int] | None = None) -> Loader:
        """Return a loader of these rows of the catalog. With `next_epoch`, it shuffles and augments them."""
        trainer = self.trainer
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        rank = trainer.global_rank if trainer else 0
        ranks = trainer.world_size if trainer else 1
        batches = Batches(
            store=self.store,
            rows=rows,
            labels=self.split.labels,
            seed=self.seed,
            settings=self.settings.part(BatchSettings),
            augment=self.augment if next_epoch else None,
            choice=self.choice,
            device=device,
            features=self.features,
        )
        processes = 0
        if workers_are_forked():
            processes = self._workers_for(batches)
        else:
            batches.threads = self._workers_for(batches)
        return Loader(
            batches,
            batch_size=None,
            sampler=Steps(rows, self.batch_size, self.seed, next_epoch, rank, ranks),
            num_workers=processes,
            pin_memory=device.type == "cuda" and not batches.is_resident,
            generator=torch.Generator(),  # or each epoch draws from the global one
        )

    def _workers_for(self, batches: Batches) -> int:
        """Return how many workers read these batches."""
        if batches.is_resident:
            return 0
        if self.num_workers is not None:
            return self.num_workers
        if batches.device.type != "cuda":
            return 0  # workers would only take cores from the model
        devices = self.trainer.num_devices if self.trainer else 1
        return loader_workers(cores() // devices)


class ImageDataModule(ImageData, pl.LightningDataModule):
    __doc__ = ImageData.__doc__


class PreparedDataModule(ImageDataModule):
    """The data module of one run in a study, which is handed what the study has read and split already.

    Args:
        settings: How the batches are made.
        store: The study's catalog and decoded images.
        split: The run's training, validation and test rows.
        features: A frozen encoder's features, (slots, width), which batches then hold in place of the images.
        **keywords: `mean`, `std`, `seed`, `num_workers` and `channels_last`, as for `ImageDataModule`.
    """

    # Nothing is left to prepare, and Lightning must see that the hook is its own empty one. Under DDP it would
    # otherwise connect a new process group in each run, only to wait for the hook.
    prepare_data = pl.LightningDataModule.prepare_data

    def __init__(
        self,
        settings: DataSettings,
        store: ImageStore,
        split: Split,
        features: torch.Tensor | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(settings.part(DataSettings), **keywords)
        self.store = store
        self.split = split
        self.features = features


class HAM10000Data(ImageData):
    """HAM10000 as benign and malignant, or with `task="multiclass"` its seven diagnoses, split by lesion.

    `data` is its folder or archive, or a folder that holds that. The default is `data/`, where
    `kacim fetch ham10000` puts it. The other arguments are those of `ImageDataModule`.
    """

    def _source(self, data: str | Path | pd.DataFrame | None) -> Path:
        if isinstance(data, pd.DataFrame):
            raise UserError("HAM10000DataModule takes a folder or an archive. Give a DataFrame to ImageDataModule.")
        path = Path(data or "data").expanduser()
        source = path if path.is_file() else find_ham10000(path)
        if source is None:
            raise UserError(f"HAM10000 is not in {path}. Run `kacim fetch ham10000 --to {path}`.")
        return source


class HAM10000DataModule(HAM10000Data, ImageDataModule):
    __doc__ = HAM10000Data.__doc__


def _refuse_what_augment_replaces(settings: DataSettings) -> None:
    replaced_flags = settings.changed("flips", "crop")
    if settings.augment is not None and replaced_flags:
        raise UserError(f"augment replaces {' and '.join(replaced_flags)}. Put those in the pipeline.")


def _augmentation(settings: DataSettings) -> Callable[[np.ndarray, int], np.ndarray] | None:
    """Return the albumentations pipeline that the settings describe, if they describe one."""
    if settings.augment is None:
        return None
    from kacim.data.augment import Augmentation  # albumentations is slow to import

    return Augmentation(settings.augment, settings.image_size)
