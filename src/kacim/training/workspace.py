"""What is costly, and shared by the runs of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kacim.config.settings import DataSettings, ModelSettings, Recipe
from kacim.data.batches import ImageStore
from kacim.data.pixels import PixelCache
from kacim.data.splits import Split, make_split, with_validation
from kacim.data.transforms import Normalize
from kacim.plumbing.checksums import cached_folder
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import bar
from kacim.results.records import short_hash
from kacim.tables.spelling import text_key
from kacim.training.encoder import EncoderSource
from kacim.training.frozen import Adapter, Stages
from kacim.training.hardware import Hardware
from kacim.training.network import autocast
from kacim.training.trainer import isolated


@dataclass(frozen=True)
class Workspace:
    data: DataSettings
    store: ImageStore  # the catalog, and the pixels on the device
    encoder: EncoderSource  # the starting weights
    hardware: Hardware

    @classmethod
    def open(cls, data: DataSettings, model: ModelSettings, hardware: Hardware) -> Self:
        encoder = EncoderSource(model.encoder, model.weights, data.image_size)  # a wrong name is refused first
        return cls(data, ImageStore(data), encoder, hardware)

    @cached_property
    def features(self) -> Tensor:
        """What the encoder, frozen, gives for each of the store's slots."""
        with isolated(self.hardware):
            return cached_features(self.store.cache, self.encoder, self.hardware)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "features"}  # a worker reads the cache

    def bottleneck_width(self, recipe: Recipe) -> int:
        """It also tries the encoder on the image size."""
        width = self.encoder.feature_width
        return Adapter.width if recipe.freeze else width

    def split(self, seed: int) -> Split:
        return make_split(self.store.catalog, self.data, seed)

    def distinct_splits(self) -> int:
        """The seeds in a row that test each fold or left-out value once. 1 for the other kinds of split."""
        column = self.data.leave_out
        return len(self.store.catalog.classes_of(column)[0]) if column else self.data.folds or 1

    def check(self, seeds: Sequence[int], tunes: bool) -> None:
        """Refuse a fold or site that can't be trained on, before any run."""
        for seed in seeds[: self.distinct_splits()]:
            split, ranks = self.split(seed), self.hardware.ranks
            if tunes:
                split = with_validation(split, self.store.catalog.groups, self.data.validation_fraction, seed)
            if (batch := min(self.data.batch_size, len(split.train))) < 2 * ranks:
                raise UserError(
                    f"A batch of {batch} images is too small for {ranks} ranks: BatchNorm needs two on "
                    "each. Raise --batch-size, which counts the images of all ranks, or use fewer devices."
                )

    def identity(self) -> dict[str, str | None]:
        """What the names of the encoder and the sources stand for."""
        catalog = self.store.catalog
        own, tested = np.flatnonzero(~catalog.fixed_test), np.flatnonzero(catalog.fixed_test)
        columns = self.data.columns()
        return {name: text_key(column) for name, column in columns.items()} | {
            "encoder": self.encoder.name,
            "weights": self.encoder.weights_identity(),
            "data": catalog.fingerprint(own, columns.values()),
            "test_data": catalog.fingerprint(tested) if len(tested) else None,
        }


_POOLING = 1  # part of the cache's name: raise it when `Stages` gives other features
_CPU_PIXELS = 8 * 224**2  # of a batch, which should stay in the processor's cache


def cached_features(cache: PixelCache, encoder: EncoderSource, hardware: Hardware) -> Tensor:
    """(distinct images, width), in the order of the pixels."""
    made_by = encoder.name, encoder.weights_identity(), hardware.accelerator, hardware.precision
    folder = cache.folder.with_name(f"features-{short_hash([_POOLING, cache.folder.name, *made_by], 16)}")
    cached_folder(folder, lambda draft: _write_features(draft, cache, encoder, hardware))
    return torch.from_numpy(np.load(folder / "features.npy"))


def _write_features(folder: Path, cache: PixelCache, encoder: EncoderSource, hardware: Hardware) -> None:
    device, normalize = hardware.device, Normalize(tuple(encoder.mean), tuple(encoder.std))
    network = Stages(encoder.load(0)).to(device).to(memory_format=torch.channels_last).eval()
    batch, rows = max(1, _CPU_PIXELS * (1 if device.type == "cpu" else 8) // cache.shape[1] ** 2), []
    starts = range(0, len(cache.pixels), batch)
    with torch.inference_mode(), autocast(device, hardware.precision), bar("Encoding images", len(starts)) as advance:
        for start in starts:
            pixels = torch.from_numpy(np.array(cache.pixels[start : start + batch])).to(device)
            rows.append(network(normalize(pixels)).cpu().numpy())
            advance()
    np.save(folder / "features.npy", np.concatenate(rows))
