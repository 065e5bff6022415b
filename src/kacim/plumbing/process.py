"""How this process uses the machine: its cores, a map over them, and the memory that it frees."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kacim.plumbing.progress import bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_A_CORE = 32  # at a time, which bounds the memory of waiting results, and the wait after Ctrl-C

# The numbers of two options of glibc's `mallopt`, and the variables with which a user can set such options.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MALLOC_VARIABLES = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
_NEVER = -1
# An aligned block never fits the hole of its own size, so keeping the very largest ones doubles a run's memory.
_LARGEST_KEPT = 128 * 2**20
_LARGEST_KEPT_BY_OLD_GLIBC = 32 * 2**20  # before 2.35


def cores() -> int:
    """Return the number of cores that this process may use, which under SLURM is fewer than the machine has."""
    allowed = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    granted = os.environ.get("SLURM_CPUS_PER_TASK")
    return min(allowed, int(granted)) if granted else allowed


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item], title: str | None) -> Iterator[Result]:
    """Yield `function` of each item in order, using every core, under a progress bar called `title`.

    Threads are enough, since Pillow, NumPy and hashlib release the interpreter's lock.
    """
    block = _ITEMS_A_CORE * cores()
    with ThreadPoolExecutor(cores()) as pool, bar(title, len(items)) as advance:
        for start in range(0, len(items), block):
            for result in pool.map(function, items[start : start + block]):
                yield result
                advance()


def keep_freed_memory() -> None:
    """Tell glibc to keep large freed blocks, unless the user has set its own variables.

    Left alone it returns them to the system, and each training step faults all its pages in again. This can't be
    undone, so only the commands and their workers do it, and never a call from the user's own program.
    """
    is_glibc = platform.libc_ver()[0] == "glibc"
    if not is_glibc or any(name in os.environ for name in _MALLOC_VARIABLES):
        return
    libc = ctypes.CDLL(None)
    accepted = libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
    if not accepted:
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BY_OLD_GLIBC)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
