"""Cut files and flipped bits, in each kind of file that is read or stored. KACIM_FUZZ=100 tries 100 times as many."""

import json
import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
from PIL import Image
from samples import class_folders, tiny_settings, write_table

from kacim.analysis.gallery import Picture
from kacim.analysis.summary import summarize
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.data.catalog import inspect_data, load_data
from kacim.extraction.comparison import Protocol, compare
from kacim.extraction.datasets import Dataset
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder
from kacim.study.arms import plan_arms
from kacim.study.runner import run_study
from kacim.tables.reading import read_table
from kacim.tables.typed import read_typed
from kacim.training.checkpoints import AtomicCheckpointIO, read_checkpoint
from kacim.training.model_file import read_network

CASES = 8 * int(os.environ.get("KACIM_FUZZ", "1"))
ROWS = [["path", "label", "x"], *([f"set/{name}/{n}.png", name, n + 0.5] for name in ("no", "yes") for n in range(2))]


def damaged(path):
    """Damage `path` anew for each step. Half of the flips are near an end, where formats keep their directories."""
    whole, draw = path.read_bytes(), random.Random(path.name)
    for case in range(CASES):
        content, size = bytearray(whole), len(whole)
        if case % 4 == 0:
            del content[draw.randrange(size) :]
        else:
            near = draw.randrange(min(size, 600))
            content[draw.choice([near, -1 - near]) if case % 2 else draw.randrange(size)] ^= 1 << draw.randrange(8)
        path.write_bytes(content)
        os.utime(path, ns=(case, case))
        yield case
    path.write_bytes(whole)


def clean_or_refused(path, read):
    """`UserError` is exit code 2."""
    clean, refused = read(), 0
    for case in damaged(path):
        try:
            assert read() == clean, (path, case)
        except UserError:
            refused += 1
    return refused


@pytest.fixture
def small():
    return class_folders(Path("set"), {"no": 2, "yes": 2})


@pytest.mark.parametrize("kind", ["zip", "gztar", "bztar", "xztar"])
def test_archives(small, kind):
    path = Path(shutil.make_archive("set", kind, small))
    assert clean_or_refused(path, lambda: inspect_data(load_settings(data=path)).fingerprint(range(4)))


def test_a_workbook():
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.save(path := Path("t.xlsx"))
    assert clean_or_refused(path, lambda: read_table(path).frame.to_dict())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "set.tar", "i.jpg", "i.png", "i.webp", "i.tif", "i.bmp"])
def test_sources_with_no_checksum_give_no_traceback(small, name):
    write_table(Path("t.csv"), ROWS)
    Path("t.jsonl").write_text("\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in ROWS[1:]))
    shutil.make_archive("set", "tar", small)
    source = path = Path(name)
    if name.startswith("i."):
        exif, source, path = Image.Exif(), small, small / "no" / name
        exif[0x0112] = 6
        Image.open("set/no/0.png").save(path, exif=exif)
    assert main(["data", str(source)]) == 0
    for _ in damaged(path):
        assert main(["data", str(source)]) in (0, 2)
        if name.startswith("t."):
            with suppress(UserError):
                read_typed(path, ["x", "label"], expected=["x"])


def test_yaml_gives_no_traceback():
    path = Path("c.yaml")
    path.write_text("extends: tuned\n<<: &a {lr: 1e-2}\nlambda: [0.1, 0.2]\narms:\n - {name: a, <<: *a}\n")
    for _ in damaged(path):
        with suppress(UserError):
            assert plan_arms(load_settings(path))[0].name == "baseline"


@pytest.mark.parametrize(
    "name", ["pixels-*/pixels.uint8", "pixels-*/*.json", "pixels-*/.kacim*", "unpacked-*/no/0.png"]
)
def test_caches_are_built_again(small, name):
    settings = load_settings(data=shutil.make_archive("set", "zip", small), image_size=8)

    def read():
        catalog, cache = load_data(settings)
        return catalog.fingerprint(range(4)), np.array(cache.pixels).tobytes()

    read()
    (path,) = Path("data/.cache").glob(name)
    assert clean_or_refused(path, read) == 0


@pytest.fixture(scope="module")
def study(lesions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    run_study(tiny_settings(lesions, runs=1, save_models=True, out=folder / "out", cache_dir=folder / "cache"))
    return folder / "out"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["study.json", "plans/*", "runs/k*/run.json", "runs/k*/predictions.csv", "runs/k*/curves.csv"]
)
def test_a_results_folder(study, name):
    def read():
        results = ResultsFolder.open(study)
        summary = summarize(results)
        if results.damage:
            assert any(path.name in warning for warning in summary.warnings)
            raise UserError
        return summary

    (path,) = study.glob(name)
    assert clean_or_refused(path, read)


def test_a_model_file(study):
    def read():
        network, card, *_ = read_network(path)
        return card, [values.numpy().tobytes() for values in network.state_dict().values()]

    path = study / "runs/baseline-seed0/model.safetensors"
    assert clean_or_refused(path, read)


def test_a_checkpoint_is_whole_or_unused():
    path, state = Path("c.ckpt"), torch.arange(200.0)
    AtomicCheckpointIO(None).save_checkpoint({"epoch": 1, "state": state}, path)
    assert read_checkpoint(path)["epoch"] == 1
    for _ in damaged(path):
        saved = read_checkpoint(path)
        assert saved is None or (saved["epoch"] == 1 and saved["state"].equal(state))


def test_a_picture_of_the_gallery_is_whole_or_unused(study):
    path = min(study.glob("gallery/*"))
    clean = Image.open(path).tobytes()
    for _ in damaged(path):
        assert not Picture("", path).is_whole or Image.open(path).tobytes() == clean


def test_a_stored_fit_of_the_comparison_is_made_again():
    x = np.random.default_rng(0).normal(size=(30, 2))
    arguments = [Dataset("d", x, np.arange(30) % 2)], Protocol.checked(["RAW"], None, 0, 1, 16), Path("out")
    compare(*arguments)
    (path,) = Path("out").glob("fits/*/*")
    assert clean_or_refused(path, lambda: [replace(fit, seconds=0) for fit in compare(*arguments)]) == 0


@pytest.mark.slow
def test_the_report_names_a_damaged_run_and_the_study_mends_it(study, lesions, capsys):
    shutil.copytree(study, "out")
    predictions, model = (
        Path("out/runs/kacim-0.1-seed0/predictions.csv"),
        Path("out/runs/baseline-seed0/model.safetensors"),
    )
    whole = predictions.read_bytes(), model.stat().st_size
    predictions.write_bytes(whole[0].replace(b"0.3", b"0.4", 1))
    os.truncate(model, 1000)
    assert main(["report", "out"]) == 2
    assert "runs/kacim-0.1-seed0/predictions.csv" in capsys.readouterr().err
    assert not run_study(tiny_settings(lesions, runs=1, save_models=True)).damage
    assert (predictions.read_bytes(), model.stat().st_size) == whole
