"""The rim and the search for copies, on real images. docs/evidence/rim-and-copies.md has the figures.

python benchmarks/image_controls.py rim HAM10000 PAPERS_SET
python benchmarks/image_controls.py copies HAM10000 PAPERS_SET    # also draws weakest-matches.png
python benchmarks/image_controls.py speed FOLDER --images 10000 100000
"""

import argparse
import io
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from kacim.data.copies import correlations_by_orientation, find_copies, thumbnail_of
from PIL import Image, ImageEnhance

from kacim.audit.rim import cross_fitted_rim
from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.data.decoding import SMALL_SIDE, digest_of
from kacim.data.pixels import open_image
from kacim.data.rims import rim_numbers
from kacim.data.traits import load_traits


def resaved(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def square(image, span):
    """Return the box that covers `span`, as shares of the side, along both axes."""
    return tuple(round(share * side) for share in span for side in image.size)


COPYING = {
    "JPEG at quality 30": lambda image: resaved(image, 30),
    "half the size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "416 px and JPEG": lambda image: resaved(image.resize((416, 416)), 75),
    "64 px and JPEG": lambda image: resaved(image.resize((64, 64)), 85),
    "brightness × 0.7": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "brightness × 1.25": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "brightness × 1.4": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
    "a quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "2% cropped at each edge": lambda image: image.crop(square(image, (0.02, 0.98))),
}


def catalog_of(source, cache_dir, **settings):
    return inspect_data(load_settings(data=source, cache_dir=str(cache_dir), **settings))


def cross_validated(numbers, labels, groups):
    """Return the rim's AUROC, and whether it raises the warning."""
    control = cross_fitted_rim(numbers, labels, groups, 2).control(labels)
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

    # The labels below are made up, and only what is painted onto the last source's images carries them.
    images = [open_image(catalog.files[row]) for row in random.choice(firsts, 1500, replace=False)]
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


def measure_copies(sources, cache_dir):
    ham = catalog_of(sources[0], cache_dir, task="multiclass")
    files = ham.files + catalog_of(sources[1], cache_dir).files
    thumbnails = np.array([thumbnail_of(open_image(file)) for file in files])

    random = np.random.default_rng(2026)
    originals = {kind: random.choice(len(files), 300, replace=False) for kind in COPYING}
    planted = [thumbnail_of(COPYING[kind](open_image(files[row]))) for kind in COPYING for row in originals[kind]]
    sets = find_copies(np.concatenate([thumbnails, planted])).sets
    for kind, planted_sets in zip(COPYING, sets[len(files) :].reshape(len(COPYING), -1), strict=True):
        print(f"{kind}: {np.mean(planted_sets == sets[originals[kind]]):.1%} of 300 found")

    sets = find_copies(thumbnails).sets
    count = len(ham.files)
    is_matched = np.isin(sets[:count], sets[count:])
    is_melanoma = ham.labels == list(ham.description.classes).index("mel")
    melanomas = is_matched[is_melanoma].sum()
    print(f"Matched to the paper's set: {melanomas} melanomas, and {is_matched.sum() - melanomas} other images")
    later = np.flatnonzero(sets != np.arange(len(files)))
    in_ham = later[later < count]
    print(
        f"Copies inside HAM10000: {len(in_ham)}, {np.sum(ham.groups[in_ham] == ham.groups[sets[in_ham]])} of one lesion"
    )
    print(f"Copies inside the paper's set: {len(files) - count - len(set(sets[count:]))}")

    pairs = thumbnails[[sets[later], later]].astype(np.float32)
    correlations = correlations_by_orientation(*pairs).max(axis=1)
    sheet = Image.new("RGB", (5 * 270, 10 * 134), "white")
    for place, pair in enumerate(np.argsort(correlations)[:50]):
        for side, row in enumerate((sets[later[pair]], later[pair])):
            sheet.paste(open_image(files[row]).resize((128, 128)), (place % 5 * 270 + side * 130, place // 5 * 134))
    sheet.save("weakest-matches.png")
    print("The 50 weakest matches are in weakest-matches.png, from", np.sort(correlations)[[0, 49]].round(2))


def measure_speed(folder, counts):
    """Time the traits of that many different images. Each is a random crop of one in `folder`, at 224 px."""
    originals = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".webp", ".png"))
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.jpg") for number in range(max(counts))]
        for start, original in enumerate(originals[: len(files)]):
            image = open_image(original)
            for file in files[start :: len(originals)]:
                box = np.concatenate([random.uniform(0, 0.3, 2) * image.size, random.uniform(0.7, 1, 2) * image.size])
                image.resize((224, 224), Image.Resampling.BILINEAR, tuple(box)).save(file, quality=90)
        digests = list(map(digest_of, files))
        for count in counts:
            for attempt in ("first", "cached"):
                started = time.perf_counter()
                load_traits(dict(zip(digests[:count], files, strict=False)), SMALL_SIDE, Path(scratch))
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
                print(f"{count} images, {attempt}: {time.perf_counter() - started:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["rim", "copies", "speed"])
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--cache-dir", type=Path, default=Path("data/.cache"))
    args = parser.parse_args()
    if args.what == "speed":
        measure_speed(Path(args.sources[0]), args.images)
    else:
        {"rim": measure_rim, "copies": measure_copies}[args.what](args.sources, args.cache_dir)
