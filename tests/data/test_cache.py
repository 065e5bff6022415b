"""A cache that can't be written says why, and leaves nothing behind."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest
from samples import class_folders

from kacim.cli.main import main


@pytest.fixture
def photos():
    return str(class_folders(Path("photos"), {"benign": 8, "malignant": 8}))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="The limit on a file's size is a POSIX one.")
def test_a_disk_that_fills_up_gets_a_remedy_and_keeps_no_part_of_a_file(photos):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    code = f"{limit}; from kacim.cli.main import main; exit(main(['data', 'photos', '--cache-dir', 'cache']))"
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert process.returncode == 1 and "Free some space" in process.stderr and "--cache-dir" in process.stderr
    assert list(Path("cache").iterdir()) == []


def test_a_read_only_folder_names_the_flag(photos, monkeypatch, capsys):
    def refuse(path, *arguments, **keywords):  # permissions would not stop root
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert main(["data", photos]) == 2
    assert "--cache-dir" in capsys.readouterr().err


def test_a_file_managers_litter_does_not_spoil_a_cache(photos, capsys):
    assert main(["data", photos]) == 0
    litter = [folder / ".DS_Store" for folder in Path("data/.cache").iterdir()]
    for file in litter:
        file.write_text("Finder")
    assert main(["data", photos]) == 0
    assert litter and all(file.exists() for file in litter) and "damaged" not in capsys.readouterr().err
