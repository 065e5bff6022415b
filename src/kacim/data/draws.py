"""Random numbers as a pure function of (purpose, seed, epoch, item), so that work can be resumed and shared."""

import hashlib

import numpy as np


def draws(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    """A uint64 for each whole number in `items`: SplitMix64's output at that position."""
    start = int.from_bytes(hashlib.sha256(f"{purpose} {seed} {epoch}".encode()).digest()[:8], "big")
    mixed = np.uint64(start) + items.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def shuffled(purpose: str, seed: int, items: np.ndarray, epoch: int = 0) -> np.ndarray:
    return items[np.argsort(draws(purpose, seed, items, epoch), kind="stable")]
