"""Keeping freed memory in a process of our own."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# An aligned block never fits the hole of its own size, so keeping the very largest ones doubles a run's memory.
_LARGEST_KEPT = 128 * 2**20
_LARGEST_KEPT_BY_OLD_GLIBC = 32 * 2**20  # before 2.35


def keep_freed_memory() -> None:
    """glibc returns large freed blocks to the system, so each training step would fault all its pages in again.

    It can't be undone, so a library call leaves it to the user's process. glibc's own variables come first.
    """
    own = {"MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not own:
        libc = ctypes.CDLL(None)
        if not libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):
            libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BY_OLD_GLIBC)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
