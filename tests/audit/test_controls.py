"""The rim and the copies, from the files to the report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import COPYING, photo, save
from PIL import ImageFilter
from samples import class_folders, read_rows, tiny_flags, write_table
from sklearn.metrics import roc_auc_score

import kacim
from kacim.analysis import controls
from kacim.audit.auditing import audit_attribute
from kacim.audit.rim import Rim, cross_fitted_rim
from kacim.cli.main import main
from kacim.data import traits
from kacim.data.rims import rim_numbers
from kacim.scoring.predictions import Predictions

SIDE = 64


def painted(image, box, colour):
    copy = image.copy()
    copy.paste(colour, box)
    return copy


def framed(image):
    black = painted(image, (0, 0, SIDE, SIDE), "black")
    black.paste(image.crop((1, 1, SIDE - 1, SIDE - 1)), (1, 1))
    return black


SIGNS = {
    "tint": lambda image: image.point([min(255, level + shift) for shift in (30, 0, 0) for level in range(256)]),
    "frame": framed,
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "noise": lambda image: image.effect_spread(3),
    "corner mark": lambda image: painted(image, (SIDE - 3, SIDE - 3, SIDE, SIDE), "white"),
}


@pytest.fixture(scope="module")
def photos():
    return [photo(seed, SIDE) for seed in range(120)]


def rim_control(images, labels, groups):
    rim = cross_fitted_rim(np.array([rim_numbers(image) for image in images]), labels, groups, 2)
    (control,) = rim.controls(labels)
    assert control.auroc == pytest.approx(roc_auc_score(labels, rim.scores[:, 1]))
    return control


@pytest.mark.slow
@pytest.mark.parametrize("sign", SIGNS)
def test_the_rim_notices_each_kind_of_sign(photos, sign):
    labels = np.arange(len(photos)) % 2
    images = [SIGNS[sign](image) if label else image for image, label in zip(photos, labels, strict=True)]
    assert rim_control(images, labels, np.arange(len(labels))).auroc > 0.9


@pytest.mark.parametrize("size", [(64, 64), (600, 450), (33, 100)])
def test_nothing_inside_the_rim_changes_its_numbers(size):
    image = photo(0).resize(size)
    across, down = size[0] // 16, size[1] // 16
    hidden = painted(image, (across, down, size[0] - across, size[1] - down), "white")
    np.testing.assert_array_equal(rim_numbers(hidden), rim_numbers(image))


def test_each_of_several_classes_is_judged_within_the_bins_of_its_own_rim_score():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=600)
    rim = random.normal(np.eye(3)[truth])
    model = rim + random.normal(np.eye(3)[truth])
    rows = np.arange(600)
    audit = audit_attribute(Predictions(truth, model, classes=["a", "b", "c"], groups=rows), Rim(rows, rim, rows))

    by_class = []
    for label in range(3):
        bins = pd.qcut(rim[:, label], 20, labels=False)
        positives, negatives = np.flatnonzero(truth == label), np.flatnonzero(truth != label)
        is_alike = bins[positives, None] == bins[negatives]
        by_class.append((model[positives, label, None] > model[negatives, label])[is_alike].mean())
    assert audit.figures.auroc_within == pytest.approx(np.mean(by_class))
    assert audit.figures.pvalue < 0.01


def write_folder(root, photos, sign=None, share=1.0, copy=None):
    """Class folders, in which `sign` is on that share of the malignant images and on the rest of the benign ones."""
    for number, image in enumerate(photos):
        is_malignant = number % 2 == 1
        if sign and (number < share * len(photos)) == is_malignant:
            image = SIGNS[sign](image)
        folder = root / ("malignant" if is_malignant else "benign")
        save(image, folder / f"{number}.png")
        if copy:
            save(COPYING[copy](image), folder / f"{number}-copy.png")
    return root


def train(data, *flags, **settings):
    assert main(["train", *tiny_flags(data, **{"runs": 1, "epochs": 1} | settings), "--lambda", "0", *flags]) == 0
    return json.loads(Path(settings.get("out", "out"), "summary.json").read_bytes())


def rim_rows(out="out"):
    file = Path(out, "audit.csv")
    return [row for row in read_rows(file) if row["attribute"] == "rim"] if file.exists() else []


@pytest.mark.slow
def test_a_plain_folder_gets_the_rims_warning_and_its_strip_until_they_are_turned_off(photos, monkeypatch, capsys):
    root = write_folder(Path("images"), photos, "frame", share=0.85)
    summary = train(root)
    (row,) = rim_rows()
    assert 0.7 < float(row["auroc_alone"]) < 0.99 and row["auroc_within"] and row["pvalue"]
    assert "rims alone" in summary["warnings"][0]
    assert capsys.readouterr().out.count("Warning: The images' rims alone") == 1
    page = Path("out/report.html").read_text("utf-8")
    assert "whose rims score alike" in page and 'class="rim"' in Path("out/images.html").read_text("utf-8")

    code = "import sys; from kacim.cli.main import main; main(['report', 'out', '--no-gallery']); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
    assert not list(Path("out").glob("gallery/*")) and not Path("out/figures/rim.png").exists()
    assert rim_rows() == [row]

    monkeypatch.delattr(traits, "open_image")  # the images were looked at once
    train(root, "--no-rim")
    assert rim_rows() == []
    assert main(["report", "out", "--rim", "--no-gallery"]) == 0
    assert rim_rows() == [row]
    train(root, "--attributes", "none")
    assert rim_rows() == []


@pytest.mark.slow
def test_a_rim_that_separates_the_classes_gets_the_strongest_warning_and_no_within_figure(photos):
    summary = train(write_folder(Path("images"), photos, "frame"))
    (row,) = rim_rows()
    assert float(row["auroc_alone"]) == 1 and row["auroc_within"] == row["pvalue"] == ""
    assert "rims give the label away" in summary["warnings"][0]


@pytest.mark.slow
def test_copies_are_counted_and_left_out_of_the_rim_until_they_are_grouped(photos, capsys):
    root = write_folder(Path("images"), photos[:80], copy="re-saved")
    summary = train(root, "--no-group-copies")
    predictions = pd.read_csv("out/runs/baseline-seed0/predictions.csv")
    pictures = predictions.path.str.replace("-copy", "")
    unleaked = predictions[pictures.duplicated(keep=False)]  # both copies are tested
    (run,) = read_rows("out/runs.csv")
    assert int(run["n_leaked"]) == len(predictions) - len(unleaked) > 20
    expected = roc_auc_score(unleaked.truth == "malignant", unleaked.p_malignant)
    assert float(run["auroc_unleaked"]) == pytest.approx(expected)
    assert sum("--no-group-copies" in warning for warning in summary["warnings"]) == 1
    assert Path("out/figures/copies.png").exists()
    assert pd.read_csv("out/copies.csv").groupby("set").size().tolist() == [2] * 80
    # The labels are random, so only memory could score.
    assert not any("rims alone" in warning for warning in summary["warnings"])
    assert sum(int(row["n"]) for row in read_rows("out/subgroups.csv")) == len(unleaked)

    assert main(["train", *tiny_flags(root)]) == 2
    assert "go on with --no-group-copies" in capsys.readouterr().err
    summary = train(root, out="grouped")
    assert read_rows("grouped/runs.csv")[0]["n_leaked"] == "0" and summary["data"]["groups"] == 80


@pytest.mark.slow
def test_copies_in_a_fixed_test_set_are_found_and_the_rim_can_be_added_later(photos, capsys):
    trained = write_folder(Path("trained"), photos[:60], "tint", share=0.9)
    tested = write_folder(Path("tested"), photos[60:], "tint", share=0.9)
    save(COPYING["turned"](photos[0]), tested / "benign" / "turned.png")
    train(trained, "--no-rim", "--no-group-copies", test_data=tested)
    assert read_rows("out/runs.csv")[0]["n_leaked"] == "1"

    assert main(["report", "out", "--rim"]) == 0
    assert float(rim_rows()[0]["auroc_alone"]) > 0.7
    assert read_rows("out/runs.csv")[0]["n_leaked"] == "1"
    shutil.rmtree(tested)
    assert main(["report", "out", "--rim"]) == 2 and "does not exist" in capsys.readouterr().err
    assert main(["report", "out"]) == 0 and rim_rows()


@pytest.mark.slow
def test_the_arms_of_a_seed_share_one_fit_and_shards_do_their_own_runs(photos, monkeypatch):
    seeds = []

    def counting(*arguments, fit=controls.rim_scores):
        seeds.append(arguments[-1])
        return fit(*arguments)

    monkeypatch.setattr(controls, "rim_scores", counting)
    flags = tiny_flags(write_folder(Path("images"), photos[:60]), epochs=1)
    for shard in ("1/2", "0/2"):
        assert main(["train", *flags, "--shard", shard, "--no-gallery"]) == 0
    assert seeds == [1, 0] and len(rim_rows()) == 4


@pytest.mark.slow
def test_too_few_images_get_a_line_and_no_figure(capsys):
    root = class_folders(Path("images"), {"benign": 9, "malignant": 9})
    summary = train(root)
    assert rim_rows() == [] and any("too few images" in note for note in summary["notes"])
    assert main(["data", str(root)]) == 0 and "too few images" in capsys.readouterr().out


@pytest.mark.slow
def test_the_rim_is_no_nuisance_but_a_column_of_that_name_wins(photos, capsys):
    root = write_folder(Path("images"), photos[:60], "frame")
    assert main(["train", *tiny_flags(root), "--nuisance", "rim"]) == 2
    assert "did worse on other images" in capsys.readouterr().err and not Path("out").exists()
    assert main(["data", str(root), "--attributes", "rim"]) == 0 and "rims alone" in capsys.readouterr().out

    rows = [[file, file.parent.name, "ab"[place % 2]] for place, file in enumerate(sorted(root.rglob("*.png")))]
    summary = train(write_table(Path("own.csv"), [["path", "label", "rim"], *rows]), attributes="rim")
    assert {row["value"] for row in read_rows("out/subgroups.csv")} == {"a", "b"}
    assert any("your own column" in note for note in summary["notes"])


@pytest.mark.slow
def test_data_lists_copies_and_says_what_else_predicts_the_label(photos, capsys):
    for number, image in enumerate(photos[:60]):
        save(image.resize((80, 64)), Path(f"images/malignant/{number}.jpg"))
    for number, image in enumerate([photos[0], *photos[60:]]):
        save(image, Path(f"images/benign/{number}.png"))
    assert main(["data", "images"]) == 0
    printed = capsys.readouterr().out
    assert "size in pixels alone predicts" in printed and "format alone predicts" in printed
    assert "benign/0.png (benign), malignant/0.jpg (malignant)" in printed
    assert main(["data", "images", "--json", "--no-rim"]) == 0
    overview = json.loads(capsys.readouterr().out)
    assert overview["copies"] == [["benign/0.png", "malignant/0.jpg"]] and overview["auroc_alone"] == {}


@pytest.mark.slow
def test_folds_keep_copies_together_so_that_random_labels_raise_no_warning(photos, capsys):
    root = write_folder(Path("images"), photos, copy="re-saved")
    assert main(["data", str(root), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["auroc_alone"]["rim"] < 0.62
    doubled = [*photos, *map(COPYING["re-saved"], photos)]
    assert rim_control(doubled, np.arange(240) % 2, np.arange(240)).is_a_concern  # if they were parted


@pytest.mark.slow
def test_any_models_predictions_get_the_rim_from_their_images(photos, capsys):
    root = write_folder(Path("images"), photos, "frame", share=0.85)
    numbers = np.arange(len(photos))
    has_frame = (numbers < 0.85 * len(photos)) == (numbers % 2 == 1)
    noise = np.random.default_rng(0).uniform(0, 0.4, (2, len(photos)))
    frame = pd.DataFrame({"image": numbers, "y": numbers % 2, "leaning": 0.5 * has_frame + noise[0]})
    frame["honest"] = 0.2 * frame.y + noise[1]
    audit = kacim.run_audit(frame, truth="y", score=["leaning", "honest"], image_root=root)
    pvalues = audit.summary.set_index("arm").pvalue
    assert pvalues["leaning"] < 0.01 and pvalues["honest"] > 0.05
    assert set(audit.comparisons.attribute.dropna()) == {"rim"}
    assert list(Path().iterdir()) == [root]

    frame.to_csv("predictions.csv", index=False)
    (root / "benign" / "0.png").unlink()
    command = ["audit", "predictions.csv", "--truth", "y", "--score", "leaning", "--image-root", str(root)]
    assert main(command) == 2 and "--skip-bad" in capsys.readouterr().err
    assert main([*command, "--skip-bad"]) == 0 and "on the 119 rows" in capsys.readouterr().out
