"""Small images, tables and settings that the tests make for themselves."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from kacim.config import load_settings

# A study of a few seconds, with no download.
TINY = {"encoder": "test_resnet", "weights": "none", "image_size": 16, "batch_size": 8, "epochs": 2, "threads": 1}


def write_image(path, seed, brightness=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).normal(brightness, 40, (12, 12, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_table(path, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def class_folders(root, counts, first_seed=0):
    seeds = iter(range(first_seed, 10**6))
    for position, (name, count) in enumerate(counts.items()):
        for number in range(count):
            write_image(root / name / f"{number}.png", next(seeds), 100 + 8 * position)
    return root


def lesions(root, count=46):
    """A table of lesions with one or two images each. A third are malignant, and a little brighter."""
    rows = [["path", "label", "group"]]
    for lesion in range(count):
        malignant = lesion % 3 == 0
        for view in range(1 + (lesion % 4 == 0)):
            write_image(root / f"{lesion}-{view}.png", 10 * lesion + view, 100 + 8 * malignant)
            rows.append([f"{lesion}-{view}.png", "malignant" if malignant else "benign", f"lesion{lesion}"])
    return write_table(root / "lesions.csv", rows)


def with_columns(table, path="more.csv", **columns):
    """A copy of a table of `lesions` elsewhere, with further columns: each a function of the lesion's number."""
    rows = [["path", "label", "group", *columns]]
    for row in read_rows(table):
        lesion = int(row["group"].removeprefix("lesion"))
        rows.append([table.parent / row["path"], row["label"], row["group"], *(f(lesion) for f in columns.values())])
    return write_table(Path(path), rows)


def tiny_settings(data, **overrides):
    return load_settings(**TINY | {"data": str(data), "runs": 2, "out": "out"} | overrides)


def tiny_flags(data, **overrides):
    options = TINY | {"data": data, "runs": 2, "out": "out"} | overrides
    return [text for key, value in options.items() for text in ("--" + key.replace("_", "-"), str(value))]
