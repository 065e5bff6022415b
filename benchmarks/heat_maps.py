"""Do heat maps peak on a planted mark that decides the label? python benchmarks/heat_maps.py HAM10000_FOLDER"""

import argparse
from pathlib import Path

import machine
import numpy as np
import pandas as pd
from PIL import Image

import kacim
from kacim.config import load_settings
from kacim.inference.explain import heat_map
from kacim.plumbing.process import keep_freed_memory
from kacim.study.runner import run_study

SMALL_FROZEN = {"config": "frozen", "batch_size": 32, "epochs": 20}
SMALL_FINE_TUNED = {"head": "linear", "batch_size": 32, "lr": 0.001, "image_size": 64}
DINOV2 = {"encoder": "vit_small_patch14_dinov2.lvd142m", "image_size": 84}

MARK_COLOURS = {"green": (0, 160, 0), "blue": (0, 0, 160)}
MARK_SIDE = 28  # pixels, in an image of 224
MARKED_SIDE = 224


def trained(args: argparse.Namespace, name: str, data: Path, **settings: object) -> Path:
    """Return the folder of a study's only run, and train it if need be."""
    out = args.work / name
    options = {"lambdas": 0, "runs": 1, "save_models": True, "group_copies": False, "cache_dir": args.cache_dir}
    run_study(load_settings(data=str(data), out=str(out), **options, **settings))
    return out / "runs/baseline-seed0"


def ham_table(ham: Path) -> pd.DataFrame:
    """Return HAM10000's images with the columns path, label and group."""
    metadata = pd.read_csv(ham / "HAM10000_metadata.csv")
    files = {file.stem: file.resolve() for file in ham.rglob("ISIC_*")}
    return pd.DataFrame({"path": metadata.image_id.map(files), "label": metadata.dx, "group": metadata.lesion_id})


def saved(table: pd.DataFrame, path: Path) -> Path:
    table.to_csv(path, index=False)
    return path


def plant_marks(args: argparse.Namespace, telling_colour: str) -> Path:
    """Return a table of images. Half have the mark that is their label, and independently half have the other mark."""
    folder = args.work / f"marked-{telling_colour}-{args.seed}"
    if (folder / "marks.csv").exists():
        return folder / "marks.csv"
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(args.seed)
    backgrounds = ham_table(args.ham).drop_duplicates("group").sample(400, random_state=args.seed).path
    (other_colour,) = MARK_COLOURS.keys() - {telling_colour}

    rows = []
    for number, background in enumerate(backgrounds):
        pixels = np.array(Image.open(background).convert("RGB").resize((MARKED_SIDE, MARKED_SIDE)))
        corners = generator.integers(0, MARKED_SIDE - MARK_SIDE, (2, 2))
        while np.abs(corners[0] - corners[1]).max() < 2 * MARK_SIDE:  # so that "beside" one is never "on" the other
            corners = generator.integers(0, MARKED_SIDE - MARK_SIDE, (2, 2))
        has_mark = number % 2 == 1
        has_other = number % 4 >= 2
        for colour, (top, left), is_there in zip(
            (telling_colour, other_colour), corners, (has_mark, has_other), strict=True
        ):
            if is_there:
                pixels[top : top + MARK_SIDE, left : left + MARK_SIDE] = MARK_COLOURS[colour]
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
        label = "positive" if has_mark else "negative"
        rows.append([f"{number}.bmp", label, *corners[0], "yes" if has_other else "no"])
    return saved(pd.DataFrame(rows, columns=["path", "label", "top", "left", "other"]), folder / "marks.csv")


def marks(args: argparse.Namespace) -> None:
    """Count the test images whose heat map peaks on the telling mark, or within half a mark's side of it."""
    recipes = {
        "frozen ResNet18": ("green", SMALL_FROZEN | {"image_size": 64}),
        "frozen DINOv2-small": ("blue", SMALL_FROZEN | DINOV2),
        "fine-tuned ResNet18": ("blue", SMALL_FINE_TUNED | {"epochs": 6}),
        "fine-tuned ResNet18, flips": ("green", SMALL_FINE_TUNED | {"epochs": 6, "test_flips": True}),
    }
    machine.header("model", "telling mark", "test accuracy", "peaks at it", "of those with both marks")
    for number, (name, (colour, recipe)) in enumerate(recipes.items()):
        table_file = plant_marks(args, colour)
        run = trained(args, f"marks-{number}-{args.seed}", table_file, test_fraction=0.25, **recipe)
        tested = pd.read_csv(run / "predictions.csv").merge(pd.read_csv(table_file))
        accuracy = ((tested.p_positive > 0.5) == (tested.label == "positive")).mean()
        marked = tested[tested.label == "positive"]

        model = kacim.load_model(run)
        hits = []
        for image in marked.itertuples():
            heat = heat_map(model, model.preprocess(Image.open(table_file.parent / image.path)), label=1)
            peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * MARKED_SIDE / model.image_size
            centre = np.array([image.top, image.left]) + MARK_SIDE / 2
            hits.append(np.abs(peak - centre).max() <= MARK_SIDE)
        hits_with_both = np.array(hits)[marked.other == "yes"]
        counts = [f"{sum(values)} of {len(values)}" for values in (hits, hits_with_both)]
        machine.row([name, colour, f"{100 * accuracy:.0f}%", *counts])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ham", type=Path, help="the folder of HAM10000")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("results/heat-maps"))
    parser.add_argument("--cache-dir", default="data/.cache")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    print(machine.describe())
    marks(arguments)
