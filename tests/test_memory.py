import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource
from kacim.plumbing.process import keep_freed_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20

keep_freed_memory()
for megabytes in (300, 24):
    before = resident()
    block = bytearray(b"x") * (megabytes * 2**20)
    del block
    print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has mallopt")
@pytest.mark.parametrize(("own", "kept"), [({}, 24), ({"MALLOC_MMAP_THRESHOLD_": "1000000"}, 0)])
def test_freed_blocks_are_kept_except_the_largest_and_the_users_setting_comes_first(own, kept):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | own
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert list(map(float, printed.split())) == pytest.approx([0, kept], abs=2)
