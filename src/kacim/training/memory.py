"""What a model remembers of its training images: 64 bits of each file's hash, and no name or path."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_PREFIX = "memory."  # of the tensors' names in a model file
_HASH_DIGITS = 16


def short_hashes(digests: Iterable[str]) -> np.ndarray:
    """Return the first 64 bits of each file's hexadecimal hash, as int64."""
    return np.array([int(digest[:_HASH_DIGITS], 16) for digest in digests], np.uint64).view(np.int64)


NO_HASHES = short_hashes([])


class Memory(NamedTuple):
    """The sorted hashes of the files that a model was trained on."""

    encoder: np.ndarray  # those that shaped the encoder, and so pass on through --weights
    head: np.ndarray  # those that trained only the layers after a frozen encoder

    @classmethod
    def after_training(cls, inherited: np.ndarray, trained_on: np.ndarray, was_frozen: bool) -> Self:
        """Return the memory of a run whose starting weights had `inherited`."""
        if was_frozen:
            return cls(inherited, np.unique(trained_on))
        return cls(np.union1d(inherited, trained_on), NO_HASHES)

    @classmethod
    def take_from(cls, weights: dict[str, Tensor]) -> Self | None:
        """Remove the memory from a model file's tensors, and return it. Files before format 4 have none."""
        parts = [weights.pop(_PREFIX + name).numpy() for name in cls._fields if _PREFIX + name in weights]
        return cls(*parts) if parts else None

    def tensors(self) -> Mapping[str, Tensor]:
        """Return the memory as a model file holds it."""
        return {
            _PREFIX + name: torch.tensor(hashes.tolist(), dtype=torch.int64) for name, hashes in self._asdict().items()
        }
