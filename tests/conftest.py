import os
from pathlib import Path

import pytest
import samples
from matplotlib.figure import Figure

# Tests run two at a time. Numba, which dcor and hyppo load, would raise torch's threads to its own number.
for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# dcor compiles as it is imported, and two processes that fill one cache abort: github.com/numba/numba/issues/10128
worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "numba" / worker)


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    """`data/` and `results/` are relative to the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    return samples.lesions(tmp_path_factory.mktemp("lesions"))


@pytest.fixture(autouse=True)
def each_figure_drawn_once(request, monkeypatch):
    """Drawing is most of a tiny study's time. The report's own tests draw the PDFs too."""

    def savefig(figure, path, real=Figure.savefig, **options):
        Path(path).touch() if options.get("format") == "pdf" else real(figure, path, **options)

    if request.path.parent.name not in ("report", "extraction"):
        monkeypatch.setattr(Figure, "savefig", savefig)


def pytest_collection_modifyitems(items):
    """The longest first, or one worker would end long after the other."""
    items.sort(key=lambda item: item.path.name != "test_examples.py")
