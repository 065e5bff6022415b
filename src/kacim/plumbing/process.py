"""The cores that a process may use, and a map over them."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kacim.plumbing.progress import bar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The cores that this process may use, which under SLURM is fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK") or allowed))


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item], title: str | None) -> Iterator[Result]:
    """`map` on every core. Threads do, since Pillow and hashlib release the interpreter's lock."""
    block = 32 * cores()  # bounds the memory of waiting results, and the wait after Ctrl-C
    with ThreadPoolExecutor(cores()) as pool, bar(title, len(items)) as advance:
        for start in range(0, len(items), block):
            for result in pool.map(function, items[start : start + block]):
                yield result
                advance()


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
