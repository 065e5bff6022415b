"""The rim, on real images. docs/methods/rim-and-copies.md has the figures.

python benchmarks/image_controls.py HAM10000 PAPERS_SET
"""

import argparse
from pathlib import Path

import numpy as np

from kacim.audit.figures import strongest
from kacim.audit.rim import cross_fitted_rim
from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.data.formats.decoder import open_image
from kacim.data.rims import rim_numbers


def square(image, span):
    """Return the box that covers `span`, as shares of the side, along both axes."""
    return tuple(round(share * side) for share in span for side in image.size)


def catalog_of(source, cache_dir, **settings):
    return inspect_data(load_settings(data=source, cache_dir=str(cache_dir), **settings))


def cross_validated(numbers, labels, groups):
    """Return the rim's AUROC, and whether it raises the warning."""
    control = strongest(cross_fitted_rim(numbers, labels, groups, labels.max() + 1).controls(labels))
    return control.auroc, control.is_a_concern


def measure_rim(sources, cache_dir):
    random = np.random.default_rng(0)
    for source in sources:
        catalog = catalog_of(source, cache_dir)
        traits = catalog.traits
        groups = traits.groups_with_copies(catalog.groups)
        print(f"{catalog.description.name}: {cross_validated(traits.rims, catalog.labels, groups)[0]:.3f}")
        firsts, group_indices = np.unique(groups, return_inverse=True)
        shuffles = [random.permutation(catalog.labels[firsts])[group_indices] for _ in range(5)]
        aurocs = [cross_validated(traits.rims, labels, groups)[0] for labels in shuffles]
        print(f"  labels shuffled by group, five times: {min(aurocs):.3f} to {max(aurocs):.3f}")

    for class_count in (2, 4):
        labels = np.arange(80) % class_count
        draws = (traits.rims[random.choice(firsts, 80, replace=False)] for _ in range(300))
        warnings = sum(cross_validated(rims, labels, np.arange(80))[1] for rims in draws)
        print(f"Random rims in {class_count} classes: a warning in {warnings} of 300 sets of 80 images")

    # The labels below are made up, and only what is painted onto the last source's images carries them.
    images = [rgb_image(catalog.files[row]) for row in random.choice(firsts, 1500, replace=False)]
    middles = [
        [rim_numbers(painted(image, (1 / 16, 15 / 16), colour)) for colour in ("black", "white")] for image in images
    ]
    warnings = 0
    for _ in range(100):
        rows = random.choice(len(images), 300, replace=False)
        labels = random.integers(2, size=300)
        warnings += cross_validated(np.array(middles)[rows, labels], labels, np.arange(300))[1]
    print(f"Only the middle carries the label: a warning in {warnings} of 100 trials on 300 images")

    labels = random.integers(2, size=len(images))
    is_marked = random.random(len(images)) < np.where(labels, 0.9, 0.1)
    marked = [
        painted(image, (0, 1 / 20), "white") if mark else image for image, mark in zip(images, is_marked, strict=True)
    ]
    auroc, _ = cross_validated(np.array([rim_numbers(image) for image in marked]), labels, np.arange(len(images)))
    print(f"A white square in one corner of 90% of the positives and 10% of the negatives: {auroc:.3f}")


def painted(image, span, colour):
    """Return a copy in which the `square` of that span has one colour."""
    copy = image.copy()
    copy.paste(colour, square(image, span))
    return copy


def rgb_image(file):
    with open_image(file) as image:
        return image.convert("RGB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--cache-dir", type=Path, default=Path("data/.cache"))
    args = parser.parse_args()
    measure_rim(args.sources, args.cache_dir)
