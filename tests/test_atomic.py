import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kacim.plumbing import atomic
from kacim.plumbing.caches import cached_folder


def test_a_failed_write_leaves_the_old_file():
    atomic.write_text(Path("file"), "old")
    with pytest.raises(OSError), atomic.new_file(Path("file")) as draft:
        draft.write_text("half")
        raise OSError
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_the_first_builder_wins_and_a_killed_ones_draft_is_deleted():
    code = "import os, pathlib, kacim.plumbing.atomic as a\nwith a.new_folder(pathlib.Path('cache')): os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    (abandoned,) = Path().iterdir()
    if sys.platform != "linux":
        os.utime(abandoned, (0, 0))
    with atomic.new_folder(Path("cache")) as slow:
        with atomic.new_folder(Path("cache")) as quick:
            (quick / "quick").touch()
        (slow / "slow").touch()
    assert sorted(Path().rglob("*")) == [Path("cache"), Path("cache/quick")]


@pytest.mark.skipif(sys.platform == "win32", reason="there each builder does the work")
def test_builders_that_start_together_fill_a_cache_once():
    drafts = []

    def fill(draft):
        drafts.append(draft)
        time.sleep(0.2)
        (draft / "content").write_text("whole")

    with ThreadPoolExecutor(3) as pool:
        folders = list(pool.map(lambda _: cached_folder(Path("cache"), fill), range(3)))
    assert len(drafts) == 1
    assert [(folder / "content").read_text() for folder in folders] == ["whole"] * 3
    assert list(Path().iterdir()) == [Path("cache")]
