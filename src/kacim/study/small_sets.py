"""The recipe for a small set, on which the usual one would end after a few steps. benchmarks/small_sets.py chose it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from kacim.analysis.cautions import FEW_STEPS
from kacim.config.settings import SPECS, Settings
from kacim.data.batches import steps_per_epoch
from kacim.data.catalog import Catalog
from kacim.data.splits import make_split
from kacim.plumbing.errors import UserError

_BATCH_SIZE = 32
_LEAST_RATE = 0.001
_NEVER_SMALL = 10_000  # images, as HAM10000 has. Only a choice of split can leave so many a small training side.
_SEEDS_TRIED = 20  # the same ones whatever --seed and --runs are, so that all runs in a folder get one recipe


def small_set_changes(settings: Settings, catalog: Catalog, distinct_splits: int) -> dict[str, Any]:
    """Return new values for those settings in `settings.adapt` that a small set changes.

    A set is small if the default recipe would take under 100 steps on its training side.
    """
    is_thinned_on_purpose = settings.train_fraction < 1 or np.count_nonzero(~catalog.fixed_test) >= _NEVER_SMALL
    if not settings.adapt or settings.freeze or is_thinned_on_purpose:
        return {}
    sizes = []
    for seed in range(max(_SEEDS_TRIED, distinct_splits)):
        with suppress(UserError):  # a run of that seed will say what is wrong
            sizes.append(len(make_split(catalog, settings, seed).train))
    if not sizes or SPECS["epochs"].default * steps_per_epoch(min(sizes), SPECS["batch_size"].default) >= FEW_STEPS:
        return {}

    batch_size = _BATCH_SIZE if "batch_size" in settings.adapt else settings.batch_size
    epochs = math.ceil(FEW_STEPS / steps_per_epoch(min(sizes), batch_size))
    steps = {"epochs": max(settings.epochs, epochs), "batch_size": batch_size}
    changes = {
        name: value for name, value in steps.items() if name in settings.adapt and value != getattr(settings, name)
    }
    if changes and "lr" in settings.adapt and settings.lr < _LEAST_RATE:  # steps that the user has set keep their rate
        return changes | {"lr": _LEAST_RATE}
    return changes
