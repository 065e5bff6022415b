"""The cores that a process may use, and a map over them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kacim.progress import bar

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
