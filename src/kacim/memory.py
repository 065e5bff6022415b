"""Keeping freed memory in a process of our own."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc returns large freed blocks to the system, so each training step would fault all its pages in again.

    It can't be undone, so a library call leaves it to the user's process. glibc's own variables come first.
    """
    if platform.libc_ver()[0] == "glibc" and not {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys():
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
