"""Generated stand-ins for skin lesions: grouped, with unequal classes that overlap."""

from pathlib import Path

import numpy as np
from PIL import Image

from kacim.plumbing import atomic
from kacim.plumbing.checksums import cached_folder
from kacim.tables.writing import csv_text

_LESIONS = 420
_MALIGNANT_SHARE = 0.3
_SIZE = 64


def demo_table(cache_dir: Path) -> Path:
    """The table of the demo images, which are drawn into the cache on first use."""
    return cached_folder(cache_dir / "demo-1", _draw) / "demo.csv"


def _draw(folder: Path) -> None:
    random = np.random.default_rng(0)
    rows = []
    for lesion in range(_LESIONS):
        malignant = lesion < _LESIONS * _MALIGNANT_SHARE
        # The classes' severities overlap, so no classifier is perfect.
        severity = float(np.clip(random.normal(0.68 if malignant else 0.32, 0.15), 0, 1))
        for view, pixels in enumerate(_views(severity, random)):
            name = f"lesion{lesion:03}-{view}.png"
            Image.fromarray(pixels).save(folder / name)
            rows.append([name, "malignant" if malignant else "benign", f"lesion{lesion:03}"])
    atomic.write_text(folder / "demo.csv", csv_text(["path", "label", "group"], rows))


def _views(severity: float, random: np.random.Generator) -> list[np.ndarray]:
    """One to three photographs of a spot that grows darker, rougher and more mottled with severity."""
    skin = random.normal([220, 175, 160], 10)
    spot = random.normal(np.array([175, 120, 85]) - severity * np.array([125, 80, 25]), 7)
    radius = random.uniform(0.4, 0.6)
    lobes = random.normal(0, 0.02 + 0.1 * severity, 4)
    y, x = np.mgrid[-1 : 1 : _SIZE * 1j, -1 : 1 : _SIZE * 1j]
    views = []
    for _ in range(random.choice([1, 2, 3], p=[0.6, 0.3, 0.1])):
        across, down = x - random.normal(0, 0.08), y - random.normal(0, 0.08)
        angle = np.arctan2(down, across) + random.uniform(0, 2 * np.pi)
        edge = radius * (1 + sum(size * np.cos(order * angle) for order, size in enumerate(lobes, 3)))
        inside = np.clip((edge - np.hypot(across, down)) * 12 + 0.5, 0, 1)[..., None]
        mottle = 30 * severity * (np.sin(11 * across) * np.cos(9 * down))[..., None]
        pixels = (skin * (1 - inside) + (spot + mottle) * inside) * random.normal(1, 0.04)
        views.append(np.clip(pixels + random.normal(0, 5, pixels.shape), 0, 255).astype(np.uint8))
    return views
