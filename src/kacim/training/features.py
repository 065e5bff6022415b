"""A frozen encoder's features of every image, computed once and cached."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kacim.checksums import cached_folder
from kacim.data.cache import PixelCache
from kacim.data.transforms import Normalize
from kacim.progress import bar
from kacim.results.records import short_hash
from kacim.training.encoder import EncoderSource
from kacim.training.frozen import Stages
from kacim.training.hardware import Hardware
from kacim.training.network import autocast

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
