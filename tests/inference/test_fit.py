"""`kacim fit`, from a source to its folder."""

import re
from pathlib import Path
from unittest.mock import Mock

import markdown
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors
from samples import TINY, class_folders, read_rows, write_table
from saved_models import write_model
from sklearn.metrics import roc_auc_score

import kacim
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.config.loading import load_fit_settings
from kacim.config.settings import Recipe
from kacim.plumbing.errors import UserError
from kacim.study.executor import Executor

FLAGS = [text for key, value in TINY.items() for text in ("--" + key.replace("_", "-"), str(value))]


@pytest.fixture
def no_onnx(monkeypatch):
    monkeypatch.setattr("kacim.api.fit.require_extra", Mock(side_effect=UserError("It is not installed.")))


@pytest.fixture
def runs_done(monkeypatch):
    runs = []
    real = Executor.__call__
    monkeypatch.setattr(Executor, "__call__", lambda self, run, *rest: runs.append(run) or real(self, run, *rest))
    return runs


@pytest.mark.slow
def test_the_folder_has_one_model_of_all_images_and_a_card_of_held_out_scores(lesions, capsys):
    assert main(["fit", str(lesions), "--out", "model", "--sensitivity", "0.8", *FLAGS]) == 0
    assert "The classifier has an AUROC" in capsys.readouterr().out
    table = pd.read_csv("model/predictions.csv")
    assert sorted(table.path) == sorted(row["path"] for row in read_rows(lesions))
    assert table.held_out_in.nunique() == 5 and (table.groupby("group").held_out_in.nunique() == 1).all()

    model = kacim.load_model("model")
    assert len(model.memory.head) == len(table)
    assert ((table.p_malignant >= model.threshold) == (table.label == "malignant")).all()
    card = Path("model/README.md").read_text("utf-8")
    auroc = np.mean([roc_auc_score(fold.truth, fold.p_malignant) for _, fold in table.groupby("held_out_in")])
    sensitivity = (table.label[table.truth == "malignant"] == "malignant").mean()
    assert f"AUROC is {100 * auroc:.1f} (95%" in card and f"its sensitivity is {100 * sensitivity:.1f} (" in card
    assert f"its sensitivity is {100 * sensitivity:.1f} (" in Path("model/report.html").read_text("utf-8")

    with safetensors.safe_open("model/model.safetensors", "pt") as file:
        stored = file.metadata()
    exported = onnxruntime.InferenceSession("model/model.onnx").get_modelmeta().custom_metadata_map
    assert stored["card"] == exported["card"] == card
    assert not re.search(r"lesion|\.png|pytest", str(stored) + str(exported))
    assert not list(Path("model").rglob("*.png"))

    class_folders(Path("clinic"), {"benign": 9, "malignant": 9}, first_seed=900)
    assert main(["calibrate", "model", "clinic", "--specificity", "0.7", "--out", "clinic.safetensors"]) == 0
    new_card = kacim.load_model("clinic.safetensors").card_text
    assert "a specificity of 70%" in new_card and "a sensitivity of" not in new_card
    assert main(["train", "--data", str(lesions), "--out", "model", *FLAGS]) == 2


@pytest.mark.slow
def test_a_stopped_fit_goes_on_and_another_threshold_trains_nothing(lesions, no_onnx, runs_done, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("kacim.study.executor.model_of_run", stop)
        kacim.fit(lesions, "model", **TINY)
    assert kacim.fit(lesions, "model", **TINY).threshold is None and len(runs_done) == 7
    Path("model/model.onnx").write_text("of the earlier threshold")
    Path("model/.kacim/model.onnx.mark").touch()
    assert kacim.fit(lesions, "model", specificity=0.8, **TINY).threshold > 0 and len(runs_done) == 7
    assert not Path("model/model.onnx").exists()

    card = Path("model/README.md").read_text("utf-8")
    kacim.fit(lesions, "model", seed=1, **TINY)
    assert kacim.fit(lesions, "model", specificity=0.8, **TINY).card_text == card
    Path("model/README.md").write_text(f"{card}My notes.", "utf-8")
    with pytest.raises(ValueError, match="Move it away"):
        kacim.fit(lesions, "model", **TINY)


@pytest.mark.slow
def test_the_card_names_what_was_not_tested_and_a_class_that_is_missed(no_onnx):
    class_folders(Path("photos"), {"a": 12, "b": 12, "rare": 2})
    card = kacim.fit("photos", "first", config="tuned", **TINY).card_text
    assert "so few images were tested: rare (2)." in card and "rare (0 of 2)" in card

    class_folders(Path("new"), {"a": 11}, first_seed=100)
    model = kacim.fit("photos", "second", test_data="new", **TINY)
    assert "has no AUROC" in model.card_text and "tested: b (0), rare (0)." in model.card_text


@pytest.mark.slow
def test_nothing_is_fitted_on_a_sources_own_test_side(no_onnx):
    models = []
    for name, test_seed in (("a", 200), ("b", 300)):
        class_folders(Path(name, "train"), {"benign": 10, "malignant": 2})
        class_folders(Path(name, "val"), {"benign": 3, "malignant": 1}, first_seed=100)
        class_folders(Path(name, "test"), {"benign": 6, "malignant": 5}, first_seed=test_seed)
        models.append(kacim.fit(name, f"model-{name}", sensitivity=0.5, **TINY))
    table = pd.read_csv("model-b/predictions.csv")
    assert ((table.held_out_in == "test") == table.path.str.startswith("test/")).all() and len(table) == 27
    assert set(table.held_out_in) == {"fold 1", "fold 2", "fold 3", "test"}
    test = table[table.held_out_in == "test"]
    assert f"AUROC is {100 * roc_auc_score(test.truth, test.p_malignant):.1f} (95%" in models[1].card_text
    assert "a test side of 11 images" in models[1].card_text and "on 16 images" in models[1].card_text
    assert np.array_equal(models[0].memory.head, models[1].memory.head) and len(models[0].memory.head) == 16
    assert models[0].card.origin["calibrated_on"]["counts"] == [13, 3]


@pytest.mark.slow
def test_with_a_regulariser_the_score_is_that_of_its_arm(lesions, no_onnx, runs_done):
    model = kacim.fit(pd.read_csv(lesions), "model", image_root=str(lesions.parent), lam=0.9, **TINY | {"lr": 0.05})
    assert [run.arm.name for run in runs_done] == ["baseline", "kacim-0.9"] * 5 + ["kacim-0.9"]
    folds = [pd.read_csv(file) for file in Path("model/folds-kacim-0.9-seed0/runs").glob("kacim*/predictions.csv")]
    auroc = np.mean([roc_auc_score(fold.truth, fold.p_malignant) for fold in folds])
    assert f"AUROC is {100 * auroc:.1f} (95%" in model.card_text and "kacim-0.9" in model.card_text


@pytest.mark.parametrize(
    ("counts", "flags", "message"),
    [
        ({"benign": 6, "malignant": 1}, [], "at least 2 groups"),
        ({"benign": 6, "malignant": 6}, ["--sensitivity", "0.9"], "at least 9 patients"),
        ({"a": 3, "b": 3, "c": 3}, ["--sensitivity", "0.5"], "for two classes"),
        ({"benign": 6, "malignant": 6}, ["--lambda", "0.1", "0.2"], "one --lambda"),
        ({"benign": 6, "malignant": 6}, ["--split", "image"], "a split by image"),
        ({"benign": 6, "malignant": 6}, ["--config", "few-labels"], "train_fraction"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_there_is_a_folder(counts, flags, message, capsys):
    assert main(["fit", str(class_folders(Path("photos"), counts)), "--out", "model", *FLAGS, *flags]) == 2
    assert message in capsys.readouterr().err and not Path("model").exists()


def test_a_users_readme_is_not_replaced(lesions, capsys):
    readme = write_table(Path("project/README.md"), [["mine"]])
    assert main(["fit", str(lesions), "--out", "project", *FLAGS]) == 2
    assert "README.md" in capsys.readouterr().err and readme.read_text().strip() == "mine"


def test_a_preset_is_used_as_in_a_study_and_a_file_of_data_settings_keeps_the_encoder_frozen():
    Path("mine.yaml").write_text("positive: dog")
    Path("child.yaml").write_text("extends: tuned")
    tuned = load_settings("tuned", data="photos").part(Recipe)
    for config, flags in (("tuned", {}), ("child.yaml", {}), (None, {"freeze": False})):
        settings = load_fit_settings("photos", config, **flags)
        assert settings.part(Recipe) == tuned and settings.lambdas == (0,)
    assert load_fit_settings("photos", "mine.yaml").part(Recipe) == load_fit_settings("photos").part(Recipe)
    assert load_fit_settings("photos").freeze


def test_users_names_stay_text_in_the_card():
    names = ["<img src=x onerror=a()> | *b* `c`", "[d](http://e.org)\n# _f_ &amp; g_h"]
    card = kacim.load_model(write_model(classes=names)).card_text
    page = markdown.markdown(card, extensions=["tables"])
    assert set(re.findall(r"<(\w+)", page)) <= {
        "h1",
        "h2",
        "p",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert page.count("<td>") == 6 and page.count("<h1>") == 1 and "g_h" in card
