"""What predicts a source's labels with no model of a study: the files' size and format, and the images' rims."""

import hashlib
from pathlib import Path

import numpy as np

import kacim
from kacim.audit.figures import Control
from kacim.audit.rim import NoRim, Rim, cross_fitted_rim
from kacim.data.catalog import Catalog
from kacim.plumbing.caches import cached_folder


def file_controls(catalog: Catalog, cache_dir: Path) -> dict[str, list[Control]]:
    """Return how well the files' size, and their format, predict each class, for those of the two that vary."""
    assert catalog.traits is not None
    widths, heights = catalog.traits.sizes.T
    numbers_by_trait = {
        "size in pixels": np.column_stack([widths, heights, widths / heights]),
        "format": catalog.traits.formats[:, None] == np.unique(catalog.traits.formats),
    }
    varying = {name: numbers for name, numbers in numbers_by_trait.items() if (numbers != numbers[0]).any()}
    try:
        return {name: cross_fitted_controls(numbers, catalog, cache_dir) for name, numbers in varying.items()}
    except NoRim:  # the rim's own note says why
        return {}


def cross_fitted_controls(numbers: np.ndarray, catalog: Catalog, cache_dir: Path) -> list[Control]:
    """Return how well the images' `numbers` (n, d) predict each class. The trees are slow, so their scores are kept."""
    assert catalog.traits is not None
    labels = catalog.labels
    groups = catalog.traits.groups_with_copies(catalog.groups)
    class_count = len(catalog.classes.names)

    def write_scores(folder: Path) -> None:
        np.save(folder / "scores.npy", cross_fitted_rim(numbers, labels, groups, class_count).scores)

    inputs = hashlib.sha256(f"{kacim.__version__} {class_count}".encode())
    for values in (numbers, labels, groups):
        inputs.update(values.tobytes())
    folder = cached_folder(cache_dir / f"rim-{inputs.hexdigest()[:16]}", write_scores)
    return Rim(np.arange(len(labels)), np.load(folder / "scores.npy"), groups.tolist()).controls(labels)
