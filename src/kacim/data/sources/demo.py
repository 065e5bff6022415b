"""The demo: drawn stand-ins for skin lesions, in groups, with unequal classes that overlap."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from kacim.plumbing import atomic
from kacim.plumbing.caches import cached_folder
from kacim.tables.writing import csv_text

_LESIONS = 420
_MALIGNANT_SHARE = 0.3
_SIZE = 64

# A lesion's severity, from 0 to 1, decides how it looks. The classes' severities overlap, so no classifier is perfect.
_MEAN_SEVERITY = {"benign": 0.32, "malignant": 0.68}
_SEVERITY_DEVIATION = 0.15

_SKIN_COLOUR = np.array([220, 175, 160])
_MILDEST_COLOUR = np.array([175, 120, 85])
_MOST_DARKENING = np.array([125, 80, 25])


def demo_table(cache_dir: Path) -> Path:
    """Return the path of the demo's table. The images are drawn into the cache on first use."""
    return cached_folder(cache_dir / "demo-1", _draw_demo) / "demo.csv"


def _draw_demo(folder: Path) -> None:
    """Write the images and their table. The order of the random draws fixes them, and the demo's results folders."""
    random = np.random.default_rng(0)
    rows = []
    for number in range(_LESIONS):
        label = "malignant" if number < _LESIONS * _MALIGNANT_SHARE else "benign"
        group = f"lesion{number:03}"
        lesion = _Lesion.draw(label, random)
        photographs = random.choice([1, 2, 3], p=[0.6, 0.3, 0.1])
        for view in range(photographs):
            name = f"{group}-{view}.png"
            Image.fromarray(lesion.photograph(random)).save(folder / name)
            rows.append([name, label, group])
    atomic.write_text(folder / "demo.csv", csv_text(["path", "label", "group"], rows))


@dataclass(frozen=True)
class _Lesion:
    """A spot on the skin, which grows darker, rougher and more mottled with its severity."""

    severity: float
    skin_colour: np.ndarray  # (3,)
    spot_colour: np.ndarray  # (3,)
    radius: float  # the image runs from −1 to 1
    lobes: np.ndarray  # (4,) heights of the waves that go 3, 4, 5 and 6 times around the outline

    @classmethod
    def draw(cls, label: str, random: np.random.Generator) -> Self:
        """Return a random lesion of that class."""
        severity = float(np.clip(random.normal(_MEAN_SEVERITY[label], _SEVERITY_DEVIATION), 0, 1))
        return cls(
            severity=severity,
            skin_colour=random.normal(_SKIN_COLOUR, scale=10),
            spot_colour=random.normal(_MILDEST_COLOUR - severity * _MOST_DARKENING, scale=7),
            radius=random.uniform(0.4, 0.6),
            lobes=random.normal(scale=0.02 + 0.1 * severity, size=4),
        )

    def photograph(self, random: np.random.Generator) -> np.ndarray:
        """Return a photograph (size, size, 3) as uint8, with a shift, a turn, an exposure and noise of its own."""
        y, x = np.mgrid[-1 : 1 : _SIZE * 1j, -1 : 1 : _SIZE * 1j]
        across = x - random.normal(scale=0.08)
        down = y - random.normal(scale=0.08)
        angle = np.arctan2(down, across) + random.uniform(0, 2 * np.pi)

        waves = sum(height * np.cos(order * angle) for order, height in enumerate(self.lobes, start=3))
        outline = self.radius * (1 + waves)
        depth = outline - np.hypot(across, down)  # positive inside the spot
        coverage = np.clip(depth * 12 + 0.5, 0, 1)[..., None]  # from skin to spot within about three pixels
        mottle = 30 * self.severity * (np.sin(11 * across) * np.cos(9 * down))[..., None]
        colours = self.skin_colour * (1 - coverage) + (self.spot_colour + mottle) * coverage

        exposure = random.normal(1, scale=0.04)
        noise = random.normal(scale=5, size=colours.shape)
        return np.clip(colours * exposure + noise, 0, 255).astype(np.uint8)
