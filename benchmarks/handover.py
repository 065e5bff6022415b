"""The figures of docs/evidence/saved-models.md: thresholds, a new hospital, ONNX against the model, and heat maps.

    python benchmarks/handover.py PART --ham HAM10000_FOLDER

Studies and models go to --work, where a second call finds them.
"""

import argparse
import contextlib
import io
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import machine
import numpy as np
import onnxruntime
import pandas as pd
import torch
from PIL import Image
from sklearn.metrics import brier_score_loss, roc_auc_score

import kacim
from kacim.cli.main import main as kacim_main
from kacim.config import load_settings
from kacim.inference.calibrate import calibrate
from kacim.inference.calibration import Goal
from kacim.inference.explain import heat_map
from kacim.inference.heat_map_folder import HeatMapFolder
from kacim.inference.labelled import GivenImage, given_images
from kacim.inference.model import SavedModel
from kacim.inference.predict import Ensemble, labelled_predictions, predict
from kacim.plumbing.process import keep_freed_memory
from kacim.scoring.metrics import METRICS
from kacim.scoring.predictions import Predictions
from kacim.study.runner import run_study

STORED = Path(__file__).parents[1] / "tests/stored"
FROZEN = {"config": "frozen", "image_size": 96}
SMALL_FROZEN = {"config": "frozen", "batch_size": 32, "epochs": 20}
SMALL_FINE_TUNED = {"head": "linear", "batch_size": 32, "lr": 0.001, "image_size": 64}
DINOV2 = {"encoder": "vit_small_patch14_dinov2.lvd142m", "image_size": 84}

MARK_COLOURS = {"green": (0, 160, 0), "blue": (0, 0, 160)}
MARK_SIDE = 28  # pixels, in an image of 224
MARKED_SIDE = 224


def command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if kacim_main([str(argument) for argument in arguments]):
            raise SystemExit(f"kacim {arguments[0]} failed.")


def trained(args: argparse.Namespace, name: str, data: Path, runs: int = 1, **settings: object) -> Path:
    """Return the folder of a study's first run, and train the study if need be."""
    out = args.work / name
    if not (out / f"runs/baseline-seed{runs - 1}/model.safetensors").exists():
        options = {"lambdas": 0, "save_models": True, "gallery": False, "cache_dir": args.cache_dir}
        run_study(load_settings(data=str(data), runs=runs, out=str(out), **options, **settings))
    return out / "runs/baseline-seed0"


def ham_table(ham: Path) -> pd.DataFrame:
    """Return HAM10000's images with the columns path, label and group."""
    metadata = pd.read_csv(ham / "HAM10000_metadata.csv")
    files = {file.stem: file.resolve() for file in ham.rglob("ISIC_*")}
    return pd.DataFrame({"path": metadata.image_id.map(files), "label": metadata.dx, "group": metadata.lesion_id})


def saved(table: pd.DataFrame, path: Path) -> Path:
    table.to_csv(path, index=False)
    return path


def thresholds(args: argparse.Namespace) -> None:
    """Choose each of 20 runs' threshold for 95% sensitivity on its validation images, and score its test side."""
    first_run = trained(args, "ham", args.ham, runs=20, validate=True, **FROZEN)
    rows = []
    for seed in range(20):
        run = first_run.with_name(f"baseline-seed{seed}")
        out = args.work / f"thresholds/seed{seed}.safetensors"
        calibrated = calibrate(run, [], load_settings(), Goal("sensitivity", 0.95), out)
        names = ("sensitivity", "specificity", "calibration_error")
        for stage, test in zip(("before", "after"), calibrated.tests, strict=True):
            rows.append({"stage": stage} | {name: 100 * METRICS[name].compute(test) for name in names})
    print(pd.DataFrame(rows).groupby("stage", sort=False).agg(["mean", "std", "min", "max"]).round(1).to_string())


def hospital(args: argparse.Namespace) -> None:
    """Train on --other, calibrate on 500 images of HAM10000, and predict the images of its other lesions."""
    run = trained(args, "paper", args.other, test_fraction=0, **FROZEN)
    table = ham_table(args.ham)
    lesion_sizes = table.groupby("group").size().sample(frac=1, random_state=0)
    is_chosen = table.group.isin(lesion_sizes.index[lesion_sizes.cumsum() <= 500])
    calibrated = args.work / "hospital.safetensors"
    chosen = saved(table[is_chosen], args.work / "chosen.csv")
    command("calibrate", run, chosen, "--sensitivity", 0.95, "--out", calibrated)
    print(f"Calibrated on {is_chosen.sum()} images: {kacim.load_model(calibrated).card.origin['calibrated_on']}")

    # The network's logits give the figures before calibration, which spares a second pass over the images.
    models = Ensemble([calibrated])
    logits = []
    models.models[0].network.register_forward_hook(lambda network, images, output: logits.append(output.cpu()))
    others = saved(table[~is_chosen], args.work / "others.csv")
    after = labelled_predictions(models, predict(models, given_images([str(others)], load_settings(), models.task)))
    truth = after.truth == 1
    before = torch.cat(logits).double().softmax(1).numpy()
    stages = {
        "before": (before, before[:, 1] > 0.5),
        "after": (after.scores, after.predicted == 1),
    }

    machine.header("model", "images", "calibration error", "AUROC", "Brier score", "sensitivity", "specificity")
    for name, (probabilities, is_called_positive) in stages.items():
        scores = [
            METRICS["calibration_error"].compute(Predictions(truth.astype(int), probabilities)),
            roc_auc_score(truth, probabilities[:, 1]),
            brier_score_loss(truth, probabilities[:, 1]),
            is_called_positive[truth].mean(),
            1 - is_called_positive[~truth].mean(),
        ]
        machine.row([name, len(truth), *(f"{100 * score:.2f}" for score in scores)])
    print(f"The best constant's Brier score: {100 * truth.var():.2f}")


def agreement(args: argparse.Namespace) -> None:
    """Compare `load_model` and the ONNX file with `kacim predict` on 14 images, at batch sizes 1 and 7."""
    table = ham_table(args.ham)
    few = saved(table.groupby("label").sample(20, random_state=0), args.work / "few.csv")
    images = table.groupby("label").sample(2, random_state=1)
    images_table = saved(images, args.work / "images.csv")

    frozen = trained(args, "paper", args.other, test_fraction=0, **FROZEN)
    seven = trained(args, "seven", few, epochs=2, task="multiclass", test_flips=True, **SMALL_FINE_TUNED)
    command("calibrate", frozen, few, "--sensitivity", 0.95, "--out", args.work / "frozen.safetensors")
    models = {
        "frozen DINOv2-small": trained(args, "dinov2", few, task="binary", **SMALL_FROZEN, **DINOV2),
        "fine-tuned ResNet18, seven classes, flips": seven,
        "frozen ResNet18, calibrated": args.work / "frozen.safetensors",
        "format 1": STORED / "format-1/model.safetensors",
        "frozen ResNet18": frozen,
    } | {path: Path(path) for path in args.models}

    machine.header("model", "range of probabilities", "load_model", "ONNX", "the same labels")
    for number, (name, path) in enumerate(models.items()):
        onnx_file = args.work / f"model-{number}.onnx"
        predictions_file = onnx_file.with_suffix(".csv")
        command("predict", path, images_table, "--out", predictions_file)
        command("export", path, "--out", onnx_file)
        predictions = pd.read_csv(predictions_file)
        expected = predictions.filter(regex="^p_").to_numpy()

        model = kacim.load_model(path)
        session = onnxruntime.InferenceSession(onnx_file)
        inputs = torch.stack([model.preprocess(Image.open(file)) for file in images.path])
        gaps = {"load_model": [], "ONNX": []}
        same_labels = True
        for batch_size in (1, 7):
            batches = inputs.split(batch_size)
            with torch.no_grad():
                from_torch = np.concatenate([model(batch) for batch in batches])
            from_onnx = np.concatenate([session.run(None, {"images": batch.numpy()})[0] for batch in batches])
            for engine, probabilities in (("load_model", from_torch), ("ONNX", from_onnx)):
                gaps[engine].append(np.abs(probabilities - expected).max())
                same_labels &= model.labels(torch.from_numpy(probabilities)) == list(predictions.label)
        spread = f"{expected[:, 1].min():.3f} to {expected[:, 1].max():.3f}"
        machine.row([name, spread, *(f"{max(values):.0e}" for values in gaps.values()), same_labels])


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


def explain(models: Ensemble, image: GivenImage, folder: HeatMapFolder) -> None:
    folder.write(models, predict(models, [image]))


def speed(args: argparse.Namespace) -> None:
    """Time the prediction, heat map and picture of an image at 224 px, with a ResNet18."""
    models = Ensemble([trained(args, "paper", args.other, test_fraction=0, **FROZEN)], "cpu")
    (model,) = models.models
    images = given_images(list(map(str, ham_table(args.ham).path[:3])), load_settings(), models.task)
    for test_flips in (False, True):
        # The time does not depend on the size that the weights were trained at.
        models.models = [SavedModel(model.network, replace(model.card, image_size=224, test_flips=test_flips))]
        folder = HeatMapFolder(args.work / "timed", images)
        wall_times = []
        processor_times = []  # on a shared machine, only these tell anything
        for image in images:
            start = time.process_time()
            wall_times.append(machine.seconds(partial(explain, models, image, folder)))
            processor_times.append(time.process_time() - start)
        wall, processor = statistics.median(wall_times), statistics.median(processor_times)
        print(f"With test_flips={test_flips}, the median is {wall:.2f} s, and {processor:.2f} s of processor time.")


PARTS = {part.__name__: part for part in (thresholds, hospital, agreement, marks, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--ham", type=Path, required=True, help="the folder of HAM10000")
    parser.add_argument("--other", type=Path, help="benign and malignant images that are not in HAM10000")
    parser.add_argument("--models", nargs="+", default=[], help="for agreement: further models")
    parser.add_argument("--seed", type=int, default=0, help="for marks")
    parser.add_argument("--work", type=Path, default=Path("results/handover"))
    parser.add_argument("--cache-dir", default="data/.cache")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    print(machine.describe())
    for part in arguments.parts:
        PARTS[part](arguments)
