"""Which batch and rate suit a small set? Compare recipes on validation lesions of HAM10000.

    python benchmarks/small_sets.py data/ham10000

The lesions are shuffled once, and one image of each is kept. The first 2000 may train, and the next 1000 validate.
Three draws of 500 of the others then test the rule, with no flag for the training.
"""

import argparse
import math
import tempfile
from pathlib import Path

import pandas as pd

import kacim

MALIGNANT = ["mel", "bcc", "akiec"]
LEAST_STEPS = 100
# Each entry is a preset, its epochs, the number of training images, and the pairs of batch size and rate to compare.
TRIALS = [
    ("default", 3, 250, [(128, 0.0002), (32, 0.0002), (32, 0.0005), (32, 0.001), (32, 0.002), (16, 0.001)]),
    ("tuned", 12, 250, [(32, 0.001), (32, 0.002)]),
    ("default", 3, 2000, [(128, 0.0002), (32, 0.001)]),
]


def lesions(folder: Path) -> pd.DataFrame:
    """Return one image of each lesion, in a fixed random order."""
    table = pd.read_csv(folder / "HAM10000_metadata.csv").drop_duplicates("lesion_id").sample(frac=1, random_state=0)
    table["label"] = table["dx"].isin(MALIGNANT).map({True: "malignant", False: "benign"})
    return table[["image_id", "lesion_id", "label"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    table = lesions(folder)
    shared = {"image_root": str(folder), "image_size": 48, "lam": 0, "runs": 3, "rim": False, "group_copies": False}
    for preset, least_epochs, images, recipes in TRIALS:
        for batch_size, rate in recipes:
            epochs = max(least_epochs, math.ceil(LEAST_STEPS / max(1, images // batch_size)))
            recipe = {"epochs": epochs, "batch_size": batch_size, "lr": rate}
            with tempfile.TemporaryDirectory() as out:
                sides = {"data": table[:images], "test_data": table[2000:3000]}
                runs = kacim.run_study(preset, out=out, gallery=False, **sides, **recipe, **shared).runs
            print(f"{preset}, {images} images, {recipe}: AUROC {100 * runs['auroc'].mean():.1f}", flush=True)

    for start in (3000, 3500, 4000):
        with tempfile.TemporaryDirectory() as out:
            runs = kacim.run_study(data=table[start : start + 500], out=out, **shared | {"group_copies": True}).runs
        print(f"500 other lesions: AUROC {100 * runs['auroc'].mean():.1f}", flush=True)


if __name__ == "__main__":
    main()
