"""`kacim fit` on real images: its time, its AUROC beside logistic regression, its promises, and unfamiliar images.

    python benchmarks/fit.py PART --ham HAM10000_FOLDER --xrays XRAYS_TABLE

Models go to --work, where a second call finds them. The part `stages` needs an empty --cache-dir.
"""

import argparse
import contextlib
import functools
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import machine
import numpy as np
import onnxruntime
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from torchvision.transforms.functional import gaussian_blur

import kacim
from kacim.cli.main import main as kacim_main
from kacim.config.loading import load_fit_settings
from kacim.config.settings import DataSettings, Recipe
from kacim.plumbing.process import keep_freed_memory
from kacim.scoring.metrics import METRICS
from kacim.scoring.predictions import Predictions
from kacim.training.hardware import Hardware
from kacim.training.workspace import Workspace

STAGES = {
    "Decoding, the rims and the search for copies": "kacim.data.catalog.decode_manifest",
    "Encoding": "kacim.training.workspace.cached_features",
    "Training six networks": "kacim.study.executor.fit",
    "The measure of unfamiliar images": "kacim.study.executor.model_of_run",
    "Auditing the rim": "kacim.study.runner.add_controls",
    "Auditing the attributes": "kacim.api.fit.summarize",
    "The report": "kacim.api.fit.report_html",
    "The ONNX file": "kacim.api.fit._export",
}
DRAWS = {200: 5, 1000: 3, None: 2}  # of each number of images; None is all of them, in other folds


def tables(args: argparse.Namespace) -> dict[str, pd.DataFrame]:
    """Return the images of both sets, with the columns path, label and group."""
    skin = pd.read_csv(args.ham / "HAM10000_metadata.csv")
    files = {file.stem: str(file.resolve()) for file in args.ham.rglob("ISIC_*")}
    labels = skin.dx.isin(["mel", "bcc", "akiec"]).map({True: "malignant", False: "benign"})
    chest = pd.read_csv(args.xrays, dtype=str)
    paths = chest.path.map(lambda path: str((args.xrays.parent / path).resolve()))
    return {
        "HAM10000": pd.DataFrame({"path": skin.image_id.map(files), "label": labels, "group": skin.lesion_id}),
        "X-rays": pd.DataFrame({"path": paths, "label": chest.label, "group": chest.patient_id.fillna(chest.path)}),
    }


def fitted(args: argparse.Namespace, name: str, table: pd.DataFrame, **settings: object) -> Path:
    """Return the folder of a model, which is fitted if need be. It gets no ONNX file."""
    out = args.work / name
    if not (out / "report.html").exists():
        with patch("kacim.api.fit._export"):
            kacim.fit(table, out, cache_dir=args.cache_dir, **settings)
    return out


def predicted(model: Path, table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the output of `kacim predict` for the table's images."""
    images, out = (model.with_name(f"{model.name}-{name}-{suffix}.csv") for suffix in ("images", "predictions"))
    if not out.exists():
        table.to_csv(images, index=False)
        kacim_main(["predict", str(model), str(images), "--out", str(out)])
    return pd.read_csv(out)


def auroc(truth: pd.Series, probabilities: np.ndarray) -> float:
    """Return the AUROC in percent, from probabilities whose classes are in alphabetical order."""
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities / probabilities.sum(1, keepdims=True)
    return 100 * roc_auc_score(truth, scores, multi_class="ovr")


def mean_auroc_of_folds(model: Path) -> float:
    folds = [pd.read_csv(file) for file in model.glob("folds*/runs/*/predictions.csv")]
    return np.mean([auroc(fold.truth, fold.filter(regex="^p_").sort_index(axis=1).to_numpy()) for fold in folds])


def stages(args: argparse.Namespace) -> None:
    """Time each stage of `kacim fit` on HAM10000. The imports of this script are not counted."""
    seconds = dict.fromkeys(STAGES, 0.0)

    def timed(stage: str, function: object, *arguments: object, **keywords: object) -> object:
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        seconds[stage] += time.perf_counter() - start
        return result

    with contextlib.ExitStack() as patches:
        for stage, target in STAGES.items():
            function, _ = patch(target).get_original()
            patches.enter_context(patch(target, functools.partial(timed, stage, function)))
        command = ["fit", str(args.ham), "--out", str(args.work / "whole"), "--cache-dir", args.cache_dir]
        total = machine.seconds(lambda: kacim_main(command))
    machine.header("stage", "seconds")
    for stage, time_taken in (seconds | {"The rest": total - sum(seconds.values()), "In all": total}).items():
        machine.row([stage, f"{time_taken:.0f}"])


def logistic_aurocs(args: argparse.Namespace, table: pd.DataFrame, model: Path) -> list[float]:
    """Return the AUROCs of scikit-learn's default and of a tuned logistic regression, on a fit's features and folds."""
    settings = load_fit_settings(table, cache_dir=args.cache_dir)
    workspace = Workspace.open(settings.part(DataSettings), settings.part(Recipe), Hardware.choose(settings))
    catalog = workspace.store.catalog
    features = workspace.features[workspace.store.slots].numpy()
    rows = pd.read_csv(model / "predictions.csv").set_index("path").loc[catalog.paths]
    aurocs = []
    for fold in rows.held_out_in.unique():
        is_test = (rows.held_out_in == fold).to_numpy()
        standardised = StandardScaler().fit(features[~is_test]).transform(features)
        training = standardised[~is_test], rows.truth[~is_test]
        inner_folds = list(StratifiedGroupKFold(3).split(*training, catalog.groups[~is_test]))
        tuned = LogisticRegressionCV(Cs=np.logspace(-4, 0, 9), cv=inner_folds, scoring="neg_log_loss")
        with warnings.catch_warnings(action="ignore"):
            regressions = [regression.fit(*training) for regression in (LogisticRegression(), tuned)]
        aurocs.append([auroc(rows.truth[is_test], each.predict_proba(standardised[is_test])) for each in regressions])
    return list(np.mean(aurocs, axis=0))


def logistic(args: argparse.Namespace) -> None:
    """Compare the held-out AUROC with that of logistic regression, on random draws of images."""
    machine.header("set", "images", "draws", "kacim fit", "logistic regression", "the same, tuned")
    for name, table in tables(args).items():
        for count, draws in DRAWS.items():
            aurocs = []
            for seed in range(draws):
                drawn = table.sample(count, random_state=seed) if count else table
                model = fitted(args, f"{name}-{count or 'all'}-{seed}", drawn, seed=seed, rim=False)
                aurocs.append([mean_auroc_of_folds(model), *logistic_aurocs(args, drawn, model)])
            machine.row([name, len(drawn), draws, *(f"{mean:.1f}" for mean in np.mean(aurocs, axis=0))])


def halves_of(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_first = table.group.isin(table.group.drop_duplicates().sample(frac=0.5, random_state=seed))
    return table[is_first], table[~is_first]


def halves(args: argparse.Namespace) -> None:
    """Fit on half of HAM10000's lesions for a sensitivity of 90%, and score the other half."""
    machine.header("halving", "the card's AUROC", "AUROC", "sensitivity", "calibration error", "unfamiliar")
    rows = []
    for seed in range(5):
        first, second = halves_of(tables(args)["HAM10000"], seed)
        model = fitted(args, f"half-{seed}", first, sensitivity=0.9, rim=False)
        new = predicted(model, second, "own")
        is_malignant = (new.truth == "malignant").to_numpy()
        scores = new[["p_benign", "p_malignant"]].to_numpy()
        error = METRICS["calibration_error"].compute(Predictions(is_malignant.astype(int), scores))
        rates = [(new.label[is_malignant] == "malignant").mean(), error, new.unfamiliar.mean()]
        rows.append([mean_auroc_of_folds(model), auroc(new.truth, scores), *(100 * rate for rate in rates)])
        machine.row([seed, *(f"{figure:.1f}" for figure in rows[-1])])
    machine.row(["mean", *(f"{figure:.1f}" for figure in np.mean(rows, axis=0))])


def unfamiliar(args: argparse.Namespace) -> None:
    """Count the images that models of each set flag, and compare their ONNX files with `kacim predict`."""
    skin, chest = tables(args).values()
    skin_half, other_skin = halves_of(skin, 0)
    chest_half, other_chest = halves_of(chest, 0)
    fine_tuned = {"config": "tuned", "image_size": 48}
    models = {
        "HAM10000, frozen": (fitted(args, "half-0", skin_half, sensitivity=0.9, rim=False), other_skin, chest),
        "X-rays, frozen": (fitted(args, "chest", chest_half), other_chest, skin),
        "X-rays, fine-tuned": (fitted(args, "chest-tuned", chest_half, **fine_tuned), other_chest, skin),
    }
    machine.header("model", "own kind", "blurred", "dimmed", "other kind", "a black image", "ONNX gaps")
    for name, (folder, own_kind, other_kind) in models.items():
        own, other = predicted(folder, own_kind, "own"), predicted(folder, other_kind, "other")
        model = kacim.load_model(folder)
        onnx_file = folder.with_suffix(".onnx")
        kacim_main(["export", str(folder), "--out", str(onnx_file)])
        rows = pd.concat([own[:50], other[:50]])
        images = torch.stack([model.preprocess(path) for path in rows.path])
        probabilities, distances = onnxruntime.InferenceSession(onnx_file).run(None, {"images": images.numpy()})
        assert np.array_equal(distances > 1, rows.unfamiliar)
        with torch.no_grad():
            black = float(model.unfamiliarity(torch.zeros_like(images[:1])))
            gaps = (
                probabilities - rows.filter(regex="^p_").to_numpy(),
                distances / model.unfamiliarity(images).numpy() - 1,
            )
            familiar = torch.stack([model.preprocess(path) for path in own.path[:500]])
            changed = [model.unfamiliarity(each) > 1 for each in (gaussian_blur(familiar, 3, 0.5), 0.9 * familiar)]
        shares = [f"{100 * np.asarray(flags).mean():.1f}" for flags in (own.unfamiliar, *changed, other.unfamiliar)]
        machine.row([name, *shares, f"{black:.1f}", " and ".join(f"{np.abs(gap).max():.0e}" for gap in gaps)])


PARTS = {part.__name__: part for part in (stages, logistic, halves, unfamiliar)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--ham", type=Path, required=True, help="the folder of HAM10000")
    parser.add_argument("--xrays", type=Path, required=True, help="a table with path, label and patient_id")
    parser.add_argument("--work", type=Path, default=Path("results/fit"))
    parser.add_argument("--cache-dir", default="data/.cache")
    arguments = parser.parse_args()
    keep_freed_memory()
    print(machine.describe())
    for part in arguments.parts:
        PARTS[part](arguments)
