"""What is costly and shared by a study's runs: the images, the starting weights and a frozen encoder's features."""

import copy
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import timm
import torch
from torch import Tensor, nn

from kacim.config.settings import DataSettings, ModelSettings, Recipe
from kacim.data.batches import ImageStore
from kacim.data.pixels import PixelCache
from kacim.data.splits import Split, make_split, with_validation, without_remembered
from kacim.data.transforms import Normalization, Normalize
from kacim.plumbing.caches import cached_folder
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import bar
from kacim.results.records import short_hash
from kacim.tables.spelling import text_key
from kacim.training.encoder import EncoderSource
from kacim.training.frozen import Adapter, Stages
from kacim.training.hardware import Hardware
from kacim.training.memory import short_hashes
from kacim.training.network import autocast
from kacim.training.trainer import isolated

_POOLING_VERSION = 1  # part of the cache's name: raise it when `Stages` gives other features
_FEATURES_FILE = "features.npy"
# The pixels in a batch that is encoded. On a CPU, it should stay in the processor's cache.
_CPU_BATCH_PIXELS = 8 * 224**2
_GPU_BATCH_PIXELS = 64 * 224**2


@dataclass(frozen=True)
class Workspace:
    """All that a run needs beside its `RunSpec`."""

    data: DataSettings
    store: ImageStore  # the catalog, and the pixels on the device
    encoder: EncoderSource  # the starting weights
    hardware: Hardware

    @classmethod
    def open(cls, data: DataSettings, model: ModelSettings, hardware: Hardware) -> Self:
        """Read the images into the cache, and return the workspace."""
        encoder = EncoderSource(model.encoder, model.weights, data.image_size)  # a wrong name is refused first
        store = ImageStore(data, with_traits=hardware.is_global_zero)
        return cls(replace(data, split_column=store.catalog.split_column), store, encoder, hardware)

    @cached_property
    def features(self) -> Tensor:
        """What the encoder, frozen, gives for each of the store's slots: (distinct images, width)."""
        with isolated(self.hardware):
            return cached_features(self.store.cache, self.encoder, self.hardware)

    def features_of(self, rows: np.ndarray, trained_encoder: nn.Module | None) -> Tensor:
        """Return the features (rows, width) of the catalog's `rows`, from a trained encoder or else the frozen one."""
        slots = self.store.slots[rows]
        if trained_encoder is None:
            return self.features[slots]
        encoder = copy.deepcopy(trained_encoder)
        with isolated(self.hardware):
            features = _encoded(encoder, self.encoder.normalization, self.store.cache, slots, self.hardware, None)
        return torch.from_numpy(features)

    @cached_property
    def _weight_memory(self) -> list[Tensor]:
        """The tensors on the device that hold the weights of each compiled run in turn."""
        return []

    def __getstate__(self) -> dict[str, Any]:
        # A worker reads the features from the cache, and has a device of its own.
        return {name: value for name, value in vars(self).items() if name not in ("features", "_weight_memory")}

    @torch.no_grad()
    def put_at_fixed_addresses(self, *networks: nn.Module) -> None:
        """Move the networks' weights to the device, into the memory that held those of the run before.

        A CUDA graph is tied to the addresses of its weights. At new ones torch records another graph, and each graph
        keeps its run's weights for good. Only the memory is shared: each run still has modules of its own.
        """
        together = nn.ModuleList(networks).to(self.hardware.device)
        weights = [*together.parameters(), *together.buffers()]
        if not self._weight_memory:
            self._weight_memory.extend(values.detach() for values in weights)
            return
        for values, memory in zip(weights, self._weight_memory, strict=True):
            memory.copy_(values)
            values.data = memory

    def bottleneck_width(self, recipe: Recipe) -> int:
        """Return the width of the features on which the regulariser acts."""
        encoder_width = self.encoder.feature_width  # also if it is frozen, since this tries it on the image size
        return Adapter.width if recipe.freeze else encoder_width

    def split(self, seed: int) -> Split:
        """Return the seed's training, validation and test images."""
        return self._without_remembered(make_split(self.store.catalog, self.data, seed))

    def with_validation(self, split: Split, seed: int) -> Split:
        """Return the split with a validation part, on which a setting can be tuned."""
        return self._without_remembered(with_validation(split, self.store.catalog, self.data.validation_fraction, seed))

    def _without_remembered(self, split: Split) -> Split:
        catalog = self.store.catalog
        if len(self.encoder.memory) == 0:
            return split
        return without_remembered(split, catalog.groups, np.isin(short_hashes(catalog.digests), self.encoder.memory))

    def distinct_splits(self) -> int:
        """Return how many seeds in a row test each fold or left-out value once. For other splits it is 1."""
        if self.data.leave_out:
            values, _ = self.store.catalog.classes_of(self.data.leave_out)
            return len(values)
        return self.data.folds or 1

    def check(self, seeds: Sequence[int], tunes: bool) -> None:
        """Refuse a fold or site that can't be trained on, before any run."""
        ranks = self.hardware.ranks
        for seed in seeds[: self.distinct_splits()]:
            split = self.split(seed)
            if tunes:
                split = self.with_validation(split, seed)
            batch_size = min(self.data.batch_size, len(split.train))
            if batch_size < 2 * ranks:
                raise UserError(
                    f"A batch of {batch_size} images is too small for {ranks} ranks: BatchNorm needs two on "
                    "each. Raise --batch-size, which counts the images of all ranks, or use fewer devices."
                )

    def identity(self) -> dict[str, str | None]:
        """Return what the names of the columns and the encoder stand for, as a results folder has it."""
        columns = {setting: text_key(column) for setting, column in self.data.columns().items()}
        encoder = {"encoder": self.encoder.name, "weights": self.encoder.weights_identity()}
        return {**columns, **encoder}


def cached_features(cache: PixelCache, encoder: EncoderSource, hardware: Hardware) -> Tensor:
    """Return the frozen encoder's features (distinct images, width), in the order of the pixels. They are made once."""
    depends_on = [
        _POOLING_VERSION,
        timm.__version__,  # versions differ in what they take for a stage
        cache.folder.name,
        encoder.name,
        encoder.options,
        encoder.normalization,
        encoder.weights_identity(),
        hardware.accelerator,
        hardware.precision,
    ]
    folder = cache.folder.with_name(f"features-{short_hash(depends_on, 16)}")
    cached_folder(folder, lambda draft: _write_features(draft, cache, encoder, hardware))
    return torch.from_numpy(np.load(folder / _FEATURES_FILE))


def _write_features(folder: Path, cache: PixelCache, encoder: EncoderSource, hardware: Hardware) -> None:
    slots = np.arange(len(cache.pixels))
    features = _encoded(encoder.load(0), encoder.normalization, cache, slots, hardware, "Encoding images")
    content = io.BytesIO()  # writing to a file itself, NumPy would not say that the disk is full
    np.save(content, features)
    (folder / _FEATURES_FILE).write_bytes(content.getbuffer())


def _encoded(
    encoder: nn.Module,
    normalization: Normalization,
    cache: PixelCache,
    slots: np.ndarray,
    hardware: Hardware,
    title: str | None,
) -> np.ndarray:
    """Return the features of the encoder's stages, (slots, width). The encoder is moved to the device."""
    device = hardware.device
    network = Stages(encoder).to(memory_format=torch.channels_last).to(device).eval()
    normalize = Normalize(*normalization)
    batch_pixels = _CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS
    image_size = cache.shape[1]
    batch_size = max(1, batch_pixels // image_size**2)

    starts = range(0, len(slots), batch_size)
    features = []
    with torch.inference_mode(), autocast(device, hardware.precision), bar(title, len(starts)) as advance:
        for start in starts:
            pixels = torch.from_numpy(np.array(cache.pixels[slots[start : start + batch_size]])).to(device)
            features.append(network(normalize(pixels)).cpu().numpy())
            advance()
    return np.concatenate(features)
