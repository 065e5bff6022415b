"""The examples and notebooks run, and show what they say they show."""

import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parents[1]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "score", "low", "high"),
    [
        ("vit_loop", "accuracy", 0.9, 1),
        ("segmentation", "overlap", 0.6, 1),
        ("regression", "squared_error", 0, 0.05),
        ("detection", "cross_entropy", 0, 0.5),
    ],
)
def test_an_example_learns_its_task_and_finds_dependence(name, score, low, high):
    found = example(name)["main"]()
    assert low <= found[score] <= high and found["kappa"] > 0.25


@pytest.mark.slow
def test_the_regression_finds_the_same_dependence_in_its_negated_target():
    source = (ROOT / "examples/regression.py").read_text("utf-8")
    Path("negated.py").write_text(source.replace("(images, contrast)", "(images, -contrast)"), "utf-8")
    plain, negated = (script["main"]()["kappa"] for script in (example("regression"), runpy.run_path("negated.py")))
    assert plain == pytest.approx(negated, abs=0.05) and plain > 0.6


@pytest.mark.slow
def test_a_student_learns_most_from_the_squared_error_and_more_from_many_frequencies_than_from_one():
    script = example("distillation")
    shares = [script["distil"](objective, seed=0) for objective in script["OBJECTIVES"]]
    assert shares == sorted(shares) and shares[-1] > 0.95


@pytest.mark.slow
def test_both_remedies_beat_a_model_that_reads_the_site():
    script = example("nuisance")
    plain, *remedied = (script["train"](remedy, seed=0) for remedy in ("none", "InvarianceLoss", "NuisanceOffset"))
    assert min(remedied) > plain + 0.05


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path):
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=Path.cwd(), timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.slow
def test_fifteen_lines_train_stop_early_reload_test_and_predict():
    done = example("own_trainer")
    data, probabilities = done["data"], torch.cat(done["probabilities"])
    assert len((ROOT / "examples/own_trainer.py").read_text().splitlines()) <= 15
    assert done["trainer"].early_stopping_callback.stopped_epoch > 0
    auroc = roc_auc_score(data.catalog.labels[data.split.test], probabilities[:, 1])
    assert done["scores"]["test/auroc"] == pytest.approx(auroc) and auroc > 0.8
