"""Sources of deep files, of DICOM files, and from hubs."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from samples import read_rows, tiny_flags, write_table
from scans import grey, in_bits, write_parquet, write_png, write_scan, write_shard

import kacim
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.data.catalog import inspect_data, load_data
from kacim.plumbing.errors import UserError

CLASSES = ("benign", "malignant")
RUN = "runs/baseline-seed0"


def folder(name, write):
    """Write 24 images, of which the first is dim."""
    for seed in range(24):
        write(Path(name, CLASSES[seed % 2], f"{seed}.png"), grey(seed, high=256 if seed else 60))
    return name


def deep_folder(name, bits):
    return folder(name, lambda path, pixels: write_png(path, in_bits(pixels, bits)))


def pixels_by_path(source, **flags):
    catalog, cache = load_data(load_settings(data=source, image_size=16, **flags))
    by_path = dict(zip(catalog.paths, catalog.digests, strict=True))
    return catalog, np.array([cache.pixels[cache.slots[by_path[path]]] for path in sorted(by_path)])


def inspect(source, **flags):
    return inspect_data(load_settings(data=str(source), **flags))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_files_share_one_scale_so_that_a_dim_one_stays_dim(bits):
    catalog, pixels = pixels_by_path(deep_folder("deep", bits))
    plain_catalog, expected = pixels_by_path(folder("plain", write_png))
    np.testing.assert_array_equal(pixels, expected)
    assert f"scale of {bits} bits" in " ".join(catalog.description.facts)
    assert plain_catalog.depth.bits is None and "black" not in " ".join(plain_catalog.description.notes)


def test_a_mix_of_scanners_is_refused_even_with_skip_bad():
    deep_folder("deep", 12)
    deep_folder("other", 16)
    with pytest.raises(UserError, match=r"other/.*12 bits.*--bit-depth"):
        inspect("deep", test_data="other")
    write_png(Path("deep/benign/other.png"), in_bits(grey(99), 16))
    with pytest.raises(UserError, match=r"16 bits.*--bit-depth"):
        inspect("deep", skip_bad=True)
    assert inspect("deep", bit_depth=12).depth.white == 4095


@pytest.mark.slow
def test_a_model_keeps_its_depth_and_one_without_needs_the_flag(capsys):
    def train(source, *flags):
        return main(
            ["train", *tiny_flags(source, runs=1, out=f"{source}-out"), "--lambda", "0", "--save-models", *flags]
        )

    def scores(model, images, *flags):
        assert main(["predict", f"{model}-out/{RUN}", images, "--out", "p.csv", *flags]) == 0
        return [row["p_malignant"] for row in read_rows("p.csv")]

    assert train(deep_folder("deep", 12)) == train(folder("plain", write_png)) == 0
    assert train("deep", "--bit-depth", "14") == 2 and "bit_depth is 12, not 14" in capsys.readouterr().err
    assert scores("deep", "deep") == scores("deep", "plain")
    assert scores("deep", "deep/benign/0.png") == scores("deep", "plain/benign/0.png")
    assert main(["predict", f"plain-out/{RUN}", "deep", "--out", "p.csv"]) == 2
    assert "--bit-depth" in capsys.readouterr().err
    assert scores("plain", "deep", "--bit-depth", "12") == scores("plain", deep_folder("full", 16), "--bit-depth", "16")

    model = kacim.load_model(f"deep-out/{RUN}")
    assert torch.equal(model.preprocess("deep/benign/0.png"), model.preprocess(Path("plain/benign/0.png")))
    assert torch.equal(model.preprocess("full/benign/2.png", bit_depth=16), model.preprocess("plain/benign/2.png"))
    assert main(["export", f"deep-out/{RUN}", "--out", "m.onnx"]) == 0
    assert onnxruntime.InferenceSession("m.onnx").get_modelmeta().custom_metadata_map["bit_depth"] == "12"


@pytest.mark.slow
def test_patients_are_groups_and_nothing_that_names_one_is_written(capsys):
    for seed in range(48):
        patient = {"PatientID": f"SECRET{seed // 2}", "PatientName": "Secret^Name", "PatientBirthDate": "19470203"}
        path = Path("scans", CLASSES[seed // 24], f"1.2.{seed}" if seed % 3 else f"IM{seed}")
        write_scan(path, grey(seed), Manufacturer="AB"[seed // 2 % 2], **patient)
    Path("scans/benign/DICOMDIR").write_bytes(bytes(128) + b"DICM")
    assert inspect("scans", group_column="none").description.groups == 48
    table = write_table(
        Path("t.csv"), [["path", "label"], *([path, path.parent.name] for path in Path().glob("*/*/[1I]*"))]
    )
    assert inspect(table).description.groups == 24

    flags = ["--lambda", "0", "--save-models", "--attributes", "manufacturer"]
    assert main(["train", *tiny_flags("scans", runs=1), *flags]) == 0
    assert main(["predict", f"out/{RUN}", "scans", "--out", "out/p.csv"]) == 0
    assert json.loads(Path("out/study.json").read_bytes())["data"]["groups"] == 24
    assert {row["value"] for row in read_rows("out/subgroups.csv") if row["attribute"] != "rim"} == {"A", "B"}
    written = [
        str(capsys.readouterr()).encode(),
        *(file.read_bytes() for file in Path("out").rglob("*.*") if file.is_file()),
    ]
    assert not any(secret in content.lower() for content in written for secret in (b"secret", b"19470203"))


def test_parquet_files_give_their_images_class_names_sides_and_columns():
    for name, seeds in {"train/0000": range(8), "train/0001": range(8, 16), "test/0000": range(16, 22)}.items():
        labels = [seed % 2 for seed in seeds]
        write_parquet(
            Path(f"hub/{name}.parquet"),
            seeds,
            labels,
            CLASSES[::-1],
            "labels",
            patient_id=[seed // 2 for seed in seeds],
        )
    catalog = inspect("hub")
    assert catalog.description.classes == {"benign": 11, "malignant": 11} and catalog.description.groups == 11
    assert sorted(catalog.columns["split"]) == 6 * ["test"] + 16 * ["train"]
    assert catalog.classes.names[catalog.labels[catalog.paths.index("train/0001.parquet/000002.png")]] == "malignant"
    assert not any("left out" in note for note in catalog.description.notes)
    assert inspect("hub/train/0000.parquet").description.images == 8

    write_parquet(Path("hub/test/0000.parquet"), range(16, 22), [-1] * 6, CLASSES, "labels")
    assert inspect("hub").description.images == 16
    write_parquet(Path("hub/test/0000.parquet"), range(16, 22), [0, 1] * 3)
    with pytest.raises(UserError, match=r"numbers in test/0000.*names elsewhere"):
        inspect("hub")
    Path("hub/train/0001.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match=r"0001\.parquet can't be read"):
        inspect("hub")


def test_shards_are_labelled_by_their_cls_files_and_never_by_their_names():
    for number, side in enumerate(["train", "train", "val"]):
        write_shard(Path(f"shards/{side}-{number:06}.tar"), range(7 * number, 7 * number + 7))
        write_shard(Path(f"bare/part-{number:06}.tar"), range(7 * number, 7 * number + 7), "json")
    catalog = inspect("shards")
    assert catalog.description.classes == {"0": 11, "1": 10} and catalog.columns["split"].count("val") == 7
    assert catalog.labels[catalog.paths.index("train-000001.tar/00000.png")] == 1
    assert inspect("shards/val-000002.tar").description.images == 7
    with pytest.raises(UserError, match="shards"):
        inspect("bare")


def test_a_samples_images_stay_together_and_each_takes_its_nearest_label():
    for seed in range(8):
        write_png(Path(f"samples/{seed // 2}.view{seed % 2}.png"), grey(seed))
        Path(f"samples/{seed // 2}.cls").write_text("0")
    Path("samples/3.view1.cls").write_text("1")
    catalog = inspect("samples")
    assert catalog.description.groups == 4
    assert [path for path, label in zip(catalog.paths, catalog.labels, strict=True) if label] == ["3.view1.png"]


def test_dicom_files_under_another_suffix_keep_their_patients():
    for seed in range(8):
        write_scan(Path("scans", CLASSES[seed // 4], f"{seed}.jpg"), grey(seed), PatientID=str(seed // 2))
    assert inspect("scans").description.groups == 4
