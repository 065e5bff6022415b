"""Nothing of the user's is lost, and what kacim wrote is never taken for data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import class_folders, read_rows, tiny_flags, tiny_settings, write_table

from kacim.cli.main import main
from kacim.data.catalog import inspect_data
from kacim.results.folder import ResultsFolder
from kacim.study.runner import run_study

KACIM = [sys.executable, "-m", "kacim"]


def mine(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")
    return Path(path)


@pytest.mark.parametrize("name", ["tables.tex", "figures/roc.pdf", "study.json"])
def test_a_file_of_the_user_that_would_be_replaced_stops_the_study(lesions, capsys, name):
    path = mine(f"out/{name}")
    assert main(["train", *tiny_flags(lesions)]) == 2
    assert name in capsys.readouterr().err
    assert path.read_text() == "mine" and not Path("out/runs").exists()


def test_the_comparison_of_extractors_keeps_them_too(capsys):
    write_table(Path("t.csv"), [["a", "b", "c"], *([n, n % 5, "xy"[n % 2]] for n in range(20))])
    path = mine("out/accuracy.png")
    assert main(["extract", "t.csv", "--out", "out"]) == 2
    assert "accuracy.png" in capsys.readouterr().err and path.read_text() == "mine"


@pytest.mark.slow
def test_results_beside_the_users_files_and_inside_a_folder_with_a_name_that_is_not_utf8(capsys):
    root = Path(os.fsdecode(b"set\xe9"))
    class_folders(root, {"benign": 10, os.fsdecode(b"b\xf6se"): 10})
    kept = [mine(root / "out" / name) for name in ("figures/plot.txt", "plans/notes.json")]
    flags = tiny_flags(root, runs=1, out=root / "out", cache_dir=root / "cache")
    assert main(["train", *flags, "--save-models"]) == 0
    assert "Source:   folder names as classes" in capsys.readouterr().err
    kept.append(mine(root / "out/figures/lambda.png"))  # a name that this study's report has no use for
    assert main(["report", str(root / "out")]) == 0
    assert [path.read_text() for path in kept] == ["mine"] * 3
    assert [row["status"] for row in read_rows(root / "out/runs.csv")] == ["finished"] * 2
    kept[-1].unlink()  # as the user's own image, it would be predicted
    assert main(["predict", str(root / "out/runs/baseline-seed0"), str(root), "--out", str(root / "p.csv")]) == 0
    assert len(read_rows(root / "p.csv")) == inspect_data(tiny_settings(root)).description.images == 20


def test_without_study_json_the_runs_still_guard_the_folder(lesions):
    (record,) = run_study(tiny_settings(lesions, runs=1, lambdas=0)).records()
    Path("out/study.json").unlink()
    with pytest.raises(ValueError, match="epochs is 2, not 3"):
        run_study(tiny_settings(lesions, runs=1, lambdas=0, epochs=3))
    assert run_study(tiny_settings(lesions, runs=1, lambdas=0)).records() == [record]


@pytest.mark.slow
def test_two_identical_commands_end_well_under_cp1252_and_a_closed_pipe(lesions):
    command = [*KACIM, "train", *tiny_flags(lesions, runs=4, checkpoint_seconds=0), "--save-models"]
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    first = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=legacy)
    second = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    second.stdout.close()
    said = first.communicate()[0].decode("cp1252")
    assert (first.returncode, second.wait()) == (0, 0), said
    assert "Paired differences" in said and "\\u" not in said
    results = ResultsFolder.open("out")
    assert [record.finished and results.has_model(record) for record in results.records()] == [True] * 8
    assert not list(Path("out").glob("runs/*/*checkpoint*"))


def test_help_under_cp1252_and_into_a_closed_pipe():
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert (
        b"lambda in (1 - lambda)" in subprocess.run([*KACIM, "train", "--help"], capture_output=True, env=legacy).stdout
    )
    process = subprocess.Popen([*KACIM, "train", "--help"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)
