"""With no flag, nothing that shows one thing or one patient is on both sides of a split."""

import base64
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from photos import VIEWING, photo, save, video
from samples import class_folders, read_rows, tiny_flags, write_image, write_table

import kacim
from kacim.analysis.summary import summarize
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.data import traits
from kacim.data.catalog import inspect_data
from kacim.data.splits import make_split
from kacim.data.views import search
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder

CLASSES = ("benign", "malignant")


def train(source, *flags, **settings):
    options = {"runs": 1, "epochs": 1, "lambda": 0} | settings
    return main(["train", *tiny_flags(source, **options), "--no-rim", *flags])


def inspect(source, **settings):
    return inspect_data(load_settings(data=source, **settings))


def sides(source, **settings):
    """Return the paths that train, validate and test."""
    data = kacim.ImageDataModule(source, image_size=8, **{"validate": False} | settings)
    return [
        {data.catalog.paths[row] for row in rows} for rows in (data.split.train, data.split.validation, data.split.test)
    ]


def rows_tested(out="out", seed=0):
    return read_rows(f"{out}/runs/baseline-seed{seed}/predictions.csv")


@pytest.fixture(scope="module")
def augmented(tmp_path_factory):
    """Twenty things, each as it is, turned and cropped. A file's name begins with its thing's number."""
    root = tmp_path_factory.mktemp("augmented") / "set"
    for thing in range(20):
        for kind, view in {"plain": lambda image: image, **VIEWING}.items():
            if kind in ("plain", "turned", "cropped"):
                save(view(photo(thing)), root / CLASSES[thing % 2] / f"{thing}-{kind}.png")
    return root


def things(paths):
    return {Path(path).name.split("-")[0] for path in paths}


def test_views_stay_on_one_side_unless_a_flag_says_otherwise(augmented):
    parts = list(map(things, sides(augmented, validate=True)))
    assert sum(map(len, parts)) == len(set.union(*parts)) == 20
    for settings in ({"group_copies": False}, {"split": "image"}):
        training, _, test = map(things, sides(augmented, **settings))
        assert training & test


@pytest.mark.slow
def test_a_fixed_test_side_counts_each_picture_once_and_loses_its_copies_from_training(augmented):
    shutil.copytree(augmented, "own/train", ignore=shutil.ignore_patterns("1?-*"))
    shutil.copytree(augmented, "own/test", ignore=shutil.ignore_patterns("?-*"))
    save(VIEWING["padded"](photo(10)), Path("own/train/malignant/leak.png"))
    assert train("own") == 0

    record = json.loads(Path("out/runs/baseline-seed0/run.json").read_text())
    assert (record["n_train"], record["n_test"], record["n_dropped"]) == (30, 30, 1)
    assert len({row["group"] for row in rows_tested()}) == 10
    report = Path("out/report.html").read_text("utf-8")
    assert (
        "different labels: 1." in report
        and "leak.png" not in report
        and "leak.png" in Path("out/copies.csv").read_text()
    )

    shown = [picture.path for picture in summarize(ResultsFolder.open("out")).gallery.mistakes]
    assert len(things(shown)) == len(shown) > 0


@pytest.mark.slow
def test_the_report_holds_none_of_the_images(augmented):
    assert train(augmented, "--no-group-copies") == 0
    report, images = (Path(f"out/{name}.html").read_text("utf-8") for name in ("report", "images"))
    for name in ("mistakes", "copies"):
        picture = base64.b64encode(Path(f"out/figures/{name}.png").read_bytes()).decode()
        assert picture in images and picture not in report and f"images.html#{name}" in report
    assert main(["report", "out", "--no-gallery"]) == 0
    assert not Path("out/images.html").exists() and "images.html" not in Path("out/report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out", None])
def test_later_runs_use_the_stored_sets_even_if_the_search_now_differs(augmented, monkeypatch, out):
    options = {"data": augmented, "encoder": "test_resnet", "weights": "none", "image_size": 16, "epochs": 1}
    options |= {"lam": 0, "rim": False, "runs": 2, "out": out}
    first = kacim.run_study(**options, shard="0/2")
    monkeypatch.setattr(search, "show_one_thing", lambda *pair: False)
    second = kacim.run_study(**options, shard="1/2", cache_dir="other")
    assert second.path == first.path and len(second.runs) == 2
    assert len(rows_tested(second.path, seed=1)) == 3 * len(
        things(row["path"] for row in rows_tested(second.path, seed=1))
    )


@pytest.mark.slow
def test_a_folder_from_before_the_defaults_is_refused_with_the_flags_that_continue_it(augmented, capsys):
    for number, file in enumerate(sorted(augmented.rglob("*.png"))):
        folder = Path("own", ("train", "test")[number % 5 == 0], file.parent.name, f"p{number // 2}")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    earlier = ["--split", "group", "--group-column", "none", "--no-group-copies"]
    assert train("own", *earlier) == 0
    assert train("own", runs=2) == 2
    flags = shlex.split(re.search(r"go on with (.*)\.", " ".join(capsys.readouterr().err.split()))[1])
    assert flags == earlier and train("own", *flags, runs=2) == 0


def test_a_video_leaves_too_few_groups_and_the_refusal_says_so():
    for number, frame in enumerate(video(0, 12, pan=2, speed=0)):
        save(frame, Path("frames", CLASSES[number % 2], f"{number}.png"))
    for other_image in range(3):
        with pytest.raises(UserError, match=r"video's frames.*--no-group-copies"):
            sides("frames")
        write_image(Path("frames", CLASSES[other_image % 2], f"other{other_image}.png"), other_image)


def test_past_the_limit_a_study_needs_ids_and_the_overview_only_says_so(monkeypatch, lesions):
    monkeypatch.setattr(traits, "MAX_IMAGES", 3)
    folder = class_folders(Path("set"), {"no": 4, "yes": 4})
    with pytest.raises(UserError, match=r"limit of 3.*--no-group-copies"):
        sides(folder)
    assert not Path("data").exists()
    assert inspect(folder).traits is None and all(sides(lesions)[::2]) and all(sides(folder, group_copies=False)[::2])


# Ids


def patients(pattern, count=24):
    """Write two images of each patient, and return their paths, labels and patients."""
    rows = []
    for patient in range(count):
        for visit in range(2):
            path = Path(pattern.format(label=CLASSES[patient % 2], patient=patient, visit=visit))
            rows.append([write_image(path, 2 * patient + visit), CLASSES[patient % 2], patient])
    return rows


@pytest.mark.parametrize("name", ["subject_id", "Subject", "case", "Case ID", "participant_id", "patient"])
def test_one_rule_finds_the_ids_for_a_study_an_audit_and_a_measure(name, capsys):
    random = np.random.default_rng(0)
    rows = [[*row, *random.random(2), random.choice(["A", "B"])] for row in patients("i/{patient}-{visit}.png")]
    write_table(Path("t.csv"), [["path", "label", name, "p", "x", "site"], *rows])
    assert inspect("t.csv").description.groups == 24
    audit = ["audit", "t.csv", "--truth", "label", "--score", "p", "--attributes", "site"]
    for command in (audit, ["measure", "t.csv", "--x", "x", "--y", "p"]):
        for flags, is_grouped in (([], True), (["--groups", "none"], False)):
            assert main(command + flags) == 0
            assert ("24 groups" in "".join(capsys.readouterr())) == is_grouped
    assert main(["measure", "t.csv", "--x", "x", "--y", "p", "--method", "dcor"]) == 0
    assert main(["measure", "t.csv", "--x", name, "--y", "p"]) == 0 and "24 groups" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["case", "group"])
def test_a_vague_column_with_few_values_is_a_question(name, capsys):
    rows = [
        [path, label, patient // 2 % 3, patient / 7] for path, label, patient in patients("i/{patient}-{visit}.png")
    ]
    write_table(Path("t.csv"), [["path", "label", name, "x"], *rows])
    with pytest.raises(UserError, match=f"--group-column {name}.*--group-column none"):
        inspect("t.csv")
    assert inspect("t.csv", group_column=name).description.groups == 3
    for settings in ({"group_column": "none"}, {"attributes": name}, {"label_column": name}):
        assert inspect("t.csv", **settings).description.groups == 48
    assert main(["measure", "t.csv", "--x", "x", "--y", "label"]) == 0
    assert "not taken for patients" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("layout", "settings", "groups"),
    [
        ("{label}/p{patient}/{visit}.png", {}, 24),
        ("{label}/scans/p{patient}/visit{visit}/0.png", {}, 24),
        ("train/{label}/p{patient}/{visit}.png", {}, 24),
        ("{label}/p{patient}/{visit}.png", {"group_column": "none"}, 48),
        ("{label}/only/{patient}-{visit}.png", {}, 48),
        ("{label}/person{patient}_{visit}.png", {"group_pattern": r"person\d+"}, 24),
        ("{label}/batch{visit}/{patient}_{visit}.png", {"group_pattern": r"/(\d+)_\d"}, 24),
    ],
)
def test_ids_in_paths(layout, settings, groups):
    patients(f"set/{layout}")
    assert inspect("set", **settings).description.groups == groups


def test_equal_folders_under_two_classes_are_one_patient():
    patients("set/{label}/p{patient}/{visit}.png")
    write_image(Path("set/benign/P1/2.png"), 99)
    assert inspect("set").description.groups == 24


def test_a_folder_that_may_wrap_one_classs_patients_is_refused():
    patients("set/{label}/p{patient}/{visit}.png", 48)
    shutil.move("set/benign", "images")
    Path("set/benign").mkdir()
    shutil.move("images", "set/benign")
    with pytest.raises(UserError, match="benign has the one folder images"):
        inspect("set")


def test_few_folders_and_a_pattern_that_fits_nothing_are_refused():
    patients("set/{label}/batch{visit}/day{patient}/0.png")
    with pytest.raises(UserError, match=r"--group-pattern '(.*)'.*--group-column none") as refusal:
        inspect("set")
    assert inspect("set", group_pattern=re.search("'(.*)'", str(refusal.value))[1]).description.groups == 2
    for pattern, cause in (("person", "fits none"), ("(", "regular expression")):
        with pytest.raises(UserError, match=cause):
            inspect("set", group_pattern=pattern)


# The source's own split


def own_split(layout, names):
    for number in range(8 * len(names)):
        side = names[number // 8]
        write_image(Path("set", layout.format(side=side, label=CLASSES[number % 2]), f"{side}-{number}.png"), number)


@pytest.mark.parametrize("layout", ["{side}/{label}", "{label}/{side}", "table"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "test"], [{"train"}, set(), {"test"}]),
        (["Training", "valid", "Testing"], [{"Training"}, {"valid"}, {"Testing"}]),
        (["train", "val"], [{"train"}, set(), {"val"}]),
    ],
)
def test_a_sources_own_split_is_used_as_it_is(layout, names, expected):
    own_split("{label}" if layout == "table" else layout, names)
    source = "set"
    if layout == "table":
        rows = [[file, file.parent.name, file.name.split("-")[0]] for file in Path("set").rglob("*.png")]
        source = write_table(Path("t.csv"), [["path", "label", "Split"], *rows])
    assert list(map(things, sides(source))) == expected


@pytest.mark.parametrize("folder", ["test", "test/unknown", "", "-1"])
def test_where_the_test_side_has_no_labels_the_validation_side_is_tested(folder):
    own_split("{side}/{label}", ["train", "val"])
    is_a_table = not folder.startswith("test")
    unlabelled = write_image(Path("set", "test" if is_a_table else folder, "test-0.png"), 99)
    source = "set"
    if is_a_table:
        rows = [[file, file.parent.name, file.name.split("-")[0]] for file in Path("set").glob("*/*/*.png")]
        source = write_table(Path("t.csv"), [["path", "label", "split"], *rows, [unlabelled, folder, "test"]])
    assert list(map(things, sides(source))) == [{"train"}, set(), {"val"}]


@pytest.mark.parametrize(
    ("settings", "is_pooled"),
    [
        ({"config": "default"}, False),
        ({"config": "frozen"}, False),
        ({"config": "paper"}, True),
        ({"split": "group"}, True),
        ({"test_fraction": 0.5}, True),
        ({"folds": 2}, True),
    ],
)
def test_the_sides_are_pooled_only_on_request(settings, is_pooled):
    own_split("{side}/{label}", ["train", "test"])
    catalog = inspect("set", **settings)
    split = make_split(catalog, load_settings(data="set", **settings), 0)
    assert (things(catalog.paths[row] for row in split.test) == {"train", "test"}) == is_pooled


# A model's memory


@pytest.fixture
def model():
    """A fine-tuned model that has left its results folder, and the paths that it was not trained on."""
    write_table(Path("t.csv"), [["path", "label", "patient"], *patients("set/{label}/{patient}-{visit}.png", 40)])
    assert train("t.csv", "--save-models") == 0
    new_paths = {row["path"] for row in rows_tested()}
    shutil.move("out/runs/baseline-seed0/model.safetensors", "m.safetensors")
    shutil.rmtree("out")
    return new_paths


@pytest.mark.slow
def test_predict_and_calibrate_leave_out_the_groups_that_a_model_trained_on(model, capsys):
    rows = [[row["path"], row["label"], row["patient"]] for row in read_rows("t.csv")]
    _, label, patient = trained = next(row for row in rows if row[0] not in model)
    write_table(
        Path("more.csv"), [["path", "label", "patient"], *rows, [write_image(Path("x.png"), 999), label, patient]]
    )
    capsys.readouterr()
    assert main(["predict", "m.safetensors", "more.csv", "--out", "p.csv"]) == 0
    said = " ".join("".join(capsys.readouterr()).split())
    assert "on the 40 images with a label" in said and "their group: 41" in said and len(read_rows("p.csv")) == 81

    shutil.copytree("set", "copy")
    for source, out in (("m.safetensors", "c.safetensors"), ("c.safetensors", "d.safetensors")):
        assert main(["calibrate", source, "copy", "--out", out]) == 0
        assert "Fitted on 40 given images" in capsys.readouterr().out

    write_table(Path("old.csv"), [["path", "label", "patient"], trained])
    assert main(["calibrate", "m.safetensors", "old.csv", "--out", "e.safetensors"]) == 2
    assert main(["predict", "m.safetensors", "old.csv", "--out", "q.csv"]) == 0
    assert "Accuracy" not in capsys.readouterr().out


@pytest.mark.slow
def test_the_memory_passes_on_through_weights_but_not_from_a_frozen_head_or_into_onnx(model):
    assert train("t.csv", "--save-models", weights="m.safetensors", seed=1) == 0
    second_test = {row["path"] for row in rows_tested(seed=1)}
    assert second_test < model
    summary = json.loads(Path("out/summary.json").read_text())
    assert any(note.endswith(f"their group: {40 - len(second_test)}.") for note in summary["notes"])
    memory = kacim.load_model("out/runs/baseline-seed1").memory
    assert len(memory.encoder) == 80 - len(second_test)

    assert main(["export", "out/runs/baseline-seed1", "--out", "m.onnx"]) == 0
    assert not any(value.tobytes() in Path("m.onnx").read_bytes() for value in memory.encoder)

    assert train("t.csv", "--save-models", "--freeze", out="frozen") == 0
    assert train("t.csv", weights="frozen/runs/baseline-seed0", seed=1, out="after") == 0
    assert len(rows_tested("after", seed=1)) == 40

    assert train("t.csv", out="final", test_fraction=0) == 0
    assert train("t.csv", weights="final/runs/baseline-seed0", out="none") == 2 and not Path("none").exists()
