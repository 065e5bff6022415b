import os

import pytest
import samples

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run two at a time


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    """`data/` and `results/` are relative to the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    return samples.lesions(tmp_path_factory.mktemp("lesions"))
