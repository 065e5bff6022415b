"""No file of the project holds a path of the machine that it was made on."""

import re
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
# A test makes up paths of other machines on purpose, so of tests/ only the stored files are searched.
FOLDERS = (".ci", "benchmarks", "configs", "docs", "examples", "src", "tests/stored", "tools")
LOOSE_FILES = ("README.md", "data/README.md", "mkdocs.yml", "pyproject.toml", "train.py")
MACHINE_PATH = re.compile(rb"(?<![\w./-])/(?:home|Users|root|tmp|work|private|var/folders)/[\w.-]+|site-packages")
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def test_no_file_holds_a_path_of_a_machine():
    files = [ROOT / name for name in LOOSE_FILES] + NOTEBOOKS
    for folder in FOLDERS:
        files += [path for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts]
    paths_by_file = {file: MACHINE_PATH.findall(file.read_bytes()) for file in files if file.is_file()}
    assert {file: paths for file, paths in paths_by_file.items() if paths} == {}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_its_outputs_and_is_small(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert path.stat().st_size < 300_000
