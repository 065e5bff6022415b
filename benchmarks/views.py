"""The search for copies and other views, on real images. docs/methods/rim-and-copies.md has the figures.

python benchmarks/views.py lesions HAM10000 [PAPERS_SET]   # also draws weakest-links.png
python benchmarks/views.py patients XRAYS
python benchmarks/views.py planted SOURCE --images 2000 --copies 100
python benchmarks/views.py augmented HAM10000 OUT          # writes a set for `kacim train`
python benchmarks/views.py speed --images 10000 100000

With --peer, the first three give cleanvision's figures on the same images. Install that first.
"""

import argparse
import io
import itertools
import resource
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageOps

from kacim.config import load_settings
from kacim.data.decoding import SMALL_SIDE, digests_of
from kacim.data.formats.decoder import open_image
from kacim.data.sources.reading import read_manifest
from kacim.data.traits import load_traits
from kacim.data.views.alignment import strength_of_link
from kacim.data.views.search import find_views, one_thread_a_task
from kacim.data.views.sketches import Sketch
from kacim.plumbing.process import in_parallel, keep_freed_memory
from kacim.tables.groups import linked_rows, members_by_key

RANDOM = np.random.default_rng(2027)


def resaved(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def cropped(image, least, most=0.95):
    """Return a part at a random place, whose side is a random share of the image's, at the image's size."""
    share = RANDOM.uniform(least, most)
    corner = RANDOM.uniform(0, 1 - share, 2) * image.size
    return image.resize(image.size, Image.Resampling.BILINEAR, (*corner, *(corner + share * np.array(image.size))))


def turned(image):
    return image.rotate(RANDOM.uniform(0, 360), Image.Resampling.BILINEAR)


def padded(image):
    across, down = (round(RANDOM.uniform(0, 0.25) * side) for side in image.size)
    return ImageOps.expand(image, (across, down), fill=RANDOM.choice(["black", "white"]))


def stretched(image):
    return image.resize((round(image.width * RANDOM.uniform(1.1, 1.5)), image.height))


def mixed(image):
    image = cropped(turned(ImageOps.mirror(image)), 0.7)
    return resaved(ImageEnhance.Brightness(image).enhance(RANDOM.uniform(0.8, 1.2)), 75)


COPYING = {
    "cropped to 60% to 95% of the side": lambda image: cropped(image, 0.6),
    "turned by any angle": turned,
    "padded": padded,
    "stretched": stretched,
    "flipped, turned, cropped, brightened and JPEG": mixed,
    "JPEG at quality 30": lambda image: resaved(image, 30),
    "half the size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "416 px and JPEG": lambda image: resaved(image.resize((416, 416)), 75),
    "64 px and JPEG": lambda image: resaved(image.resize((64, 64)), 85),
    "brightness × 0.7": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "brightness × 1.25": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "brightness × 1.4": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
    "a quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "2% cropped at each edge": lambda image: ImageOps.crop(image, round(0.02 * min(image.size))),
}


def images_of(source):
    """Return a frame with each image's file, label and first id."""
    entries = read_manifest(source, load_settings(data=source)).entries
    ids = [entry.groups[0][1] if entry.groups else None for entry in entries]
    return pd.DataFrame(
        {"file": [entry.file for entry in entries], "label": [entry.label for entry in entries], "id": ids}
    )


class Search:
    """Finds the sets among files, with kacim or with its peer. Each file is sketched only once."""

    def __init__(self, uses_peer):
        self.uses_peer = uses_peer
        self.sketches = {}

    def __call__(self, files):
        files = list(files)
        if self.uses_peer:
            return self.by_cleanvision(files)
        new_files = [file for file in files if file not in self.sketches]
        with one_thread_a_task():
            sketches = in_parallel(lambda file: Sketch.of(rgb_image(file)), new_files, "Sketching")
            self.sketches.update(zip(new_files, sketches, strict=True))
            return find_views([self.sketches[file] for file in files]).sets

    @staticmethod
    def by_cleanvision(files):
        from cleanvision import Imagelab

        lab = Imagelab(filepaths=list(map(str, files)), verbose=False)
        lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False)
        columns = []
        for kind in ("exact_duplicates", "near_duplicates"):
            numbers = {path: number for number, paths in enumerate(lab.info[kind]["sets"]) for path in paths}
            columns.append([numbers.get(str(file)) for file in files])
        return linked_rows(columns, len(files))


def joins(images, column):
    """Return how many links it takes to join the different values of a column within each set."""
    return int((images.groupby("set")[column].nunique() - 1).clip(lower=0).sum())


def say_partners(images):
    repeats = images[images.duplicated("id", keep=False)]
    partnered = repeats.duplicated(["id", "set"], keep=False)
    print(f"Of {len(repeats)} images that share an id, {partnered.sum()} ({partnered.mean():.1%}) are with a partner")
    links = len(images) - images["set"].nunique()
    print(f"Of {links} links, {joins(images, 'id')} join two ids and {joins(images, 'label')} two labels")
    print(f"The largest set has {images['set'].value_counts().max()} images")


def measure_lesions(search, ham10000, papers_set=None):
    images = images_of(ham10000)
    images["set"] = search(images.file)
    say_partners(images)
    if not search.uses_peer:
        draw_weakest_links(images, [search.sketches[file] for file in images.file])
    if papers_set:
        sets = search([*images.file, *images_of(papers_set).file])
        is_matched = np.isin(sets[: len(images)], sets[len(images) :])
        print("Matched to the paper's set:", images.label[is_matched].value_counts().to_dict())


def draw_weakest_links(images, sketches):
    """Draw the 50 images whose best partner in their set agrees least with them, each beside that partner."""
    best = {}
    for members in members_by_key(images["set"].to_numpy(), np.arange(len(images))):
        for pair in itertools.permutations(members.tolist(), 2):
            first, second = sorted(pair)
            strength = max(strength_of_link(sketches[first], sketches[second], mirror) for mirror in (False, True))
            best[pair[0]] = max(best.get(pair[0], (-1,)), (strength, first, second))
    weakest = sorted(set(best.values()))[:50]
    sheet = Image.new("RGB", (5 * 330, 10 * 166), "white")
    for place, (_, *pair) in enumerate(weakest):
        for side, row in enumerate(pair):
            picture = rgb_image(images.file[row]).resize((160, 160))
            sheet.paste(picture, (place % 5 * 330 + side * 162, place // 5 * 166))
    sheet.save("weakest-links.png")
    of_one_id = sum(images.id[first] == images.id[second] for _, first, second in weakest)
    print(f"Of the 50 weakest links, in weakest-links.png, {of_one_id} are within one id")


def measure_patients(search, source):
    images = images_of(source)
    images["set"] = search(images.file)
    say_partners(images.dropna(subset="id"))


def measure_planted(search, source, image_count, copy_count):
    files = RANDOM.permutation(images_of(source).file)[:image_count].tolist()
    originals = {kind: RANDOM.choice(len(files), copy_count, replace=False) for kind in COPYING}
    with tempfile.TemporaryDirectory() as scratch:
        planted = []
        for kind, rows in originals.items():
            for row in rows:
                planted.append(Path(scratch, f"{len(planted)}.png"))
                COPYING[kind](rgb_image(files[row])).save(planted[-1], compress_level=1)
        sets = search(files + planted)
    for kind, planted_sets in zip(COPYING, sets[len(files) :].reshape(len(COPYING), -1), strict=True):
        print(f"{kind}: {np.mean(planted_sets == sets[originals[kind]]):.1%} of {copy_count} found")


def write_augmented(ham10000, out):
    """Write 1000 lesions, each as four turned and cropped versions, into class folders, and their ids beside those."""
    lesions = images_of(ham10000).drop_duplicates("id").sample(1000, random_state=0)
    names = iter(RANDOM.permutation(4 * len(lesions)))
    rows = []
    for file, label, lesion in lesions.itertuples(index=False):
        folder = Path(out, "images", "malignant" if label in ("mel", "bcc", "akiec") else "benign")
        folder.mkdir(parents=True, exist_ok=True)
        for _ in range(4):
            path = folder / f"{next(names)}.jpg"
            cropped(turned(rgb_image(file)), 0.6, 0.9).save(path, quality=90)
            rows.append((path.relative_to(out).as_posix(), folder.name, lesion))
    pd.DataFrame(rows, columns=["path", "label", "lesion_id"]).to_csv(Path(out, "lesions.csv"), index=False)


def write_blotches(file):
    """Write a JPEG of 224 px that is unlike any other: noise at three scales, as shades, spots and grain."""
    random = np.random.default_rng(int(file.stem))
    layers = [cv2.resize(random.standard_normal((side, side), np.float32), (224, 224)) for side in (6, 30, 112)]
    levels = 128 + 20 * layers[0] + 10 * layers[1] + 5 * layers[2]
    Image.fromarray(levels.clip(0, 255).astype(np.uint8)).convert("RGB").save(file, quality=90)


def measure_speed(counts):
    """Time the decoding and the search for that many different images."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.jpg") for number in range(max(counts))]
        list(in_parallel(write_blotches, files, "Drawing"))
        digests = list(digests_of(files))
        for count in counts:
            for attempt in ("first", "cached"):
                started = time.perf_counter()
                traits = load_traits(dict(zip(digests[:count], files, strict=False)), SMALL_SIDE, Path(scratch))
                seconds = time.perf_counter() - started
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
                sets = len(set(traits.copy_sets))
                print(f"{count} images in {sets} sets, {attempt}: {seconds:.1f} s, peak {peak:.2f} GB", flush=True)


def rgb_image(file):
    with open_image(file) as image:
        return image.convert("RGB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["lesions", "patients", "planted", "augmented", "speed"])
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--copies", type=int, default=100, help="of each kind")
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    keep_freed_memory()
    if args.what == "speed":
        measure_speed(args.images)
    elif args.what == "augmented":
        write_augmented(*args.sources)
    elif args.what == "planted":
        measure_planted(Search(args.peer), *args.sources, args.images[0], args.copies)
    else:
        {"lesions": measure_lesions, "patients": measure_patients}[args.what](Search(args.peer), *args.sources)
