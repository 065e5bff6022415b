import json
import subprocess
import sys
from pathlib import Path

import pytest
from samples import class_folders, read_rows, tiny_flags

from kacim.cli.main import main


@pytest.mark.slow
def test_train_ends_with_its_report_and_report_needs_no_torch(lesions, capsys):
    assert main(["train", *tiny_flags(lesions), "--lambda", "0.1", "0.5"]) == 0
    assert "always benign" in capsys.readouterr().out
    assert [row["arm"] for row in read_rows("out/runs.csv")] == ["baseline", "kacim-0.1", "kacim-0.5"] * 2
    Path("out/report.html").unlink()
    code = "import sys; from kacim.cli.main import main; sys.exit(main(['report', 'out']) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("out/report.html").exists()


def test_help_needs_no_torch():
    script = Path(__file__).parents[2] / "train.py"
    shown = subprocess.run([sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True)
    assert shown.returncode == 0 and "--lambda" in shown.stdout and "torch" not in shown.stderr


def test_data_prints_json(lesions, capsys):
    assert main(["data", str(lesions), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["groups"], found["classes"]) == (58, 46, {"benign": 38, "malignant": 20})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --lambda 1", "--lambda must be"),
        ("train --lambda -0.1", "--lambda must be"),
        ("train --lamda 0.1", "unrecognized"),
        ("train --data pets", "positive class is ambiguous"),
        ("train --data ham10000", "kacim fetch ham10000"),
        ("train --encoder resnet81", "Did you mean"),
        ("train --weights nothing.pt", "not a file"),
        ("train --config papr", "Did you mean 'paper'"),
        ("report nowhere", "no study.json"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_no_results(tmp_path, capsys, arguments, cause):
    class_folders(tmp_path / "pets", {"cat": 2, "dog": 2})
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err
    assert not Path("results").exists()
