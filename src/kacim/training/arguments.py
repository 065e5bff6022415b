"""Checking what a user hands to `KacIMClassifier`: its arguments, its data module and its batches."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from kacim.config.settings import SPECS, checked
from kacim.data.batches import NUISANCE
from kacim.data.datamodule import ImageDataModule
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import find_regularizer
from kacim.training.encoder import Normalization

DEFAULT_LAMBDA = SPECS["lambdas"].default[0]

_NESTED_ARGUMENTS = ("options", "class_counts", "nuisance_counts")


def checked_arguments(arguments: Mapping[str, Any], num_classes: int, lam: float, regularizer: str) -> dict[str, Any]:
    """Return the classifier's arguments as its hyperparameters, and refuse those that contradict each other.

    The values are of Python's own types: a Path or a NumPy number in a checkpoint would break the default `torch.load`.
    """
    settings = dict(arguments)
    # An argument that is also a flag is held to the flag's rules.
    settings.update(checked({name: value for name, value in arguments.items() if name in SPECS}))
    for name in _NESTED_ARGUMENTS:
        settings[name] = json.loads(json.dumps(arguments[name], default=_as_list_or_number))
    # A study takes several values of these two, and a model one of each.
    as_in_a_study = checked({"lambda": lam, "regularizer": regularizer})
    (settings["lam"],) = as_in_a_study["lambdas"]
    (settings["regularizer"],) = as_in_a_study["regularizers"]
    settings["num_classes"] = int(num_classes)

    entry = find_regularizer(settings["regularizer"])
    if num_classes < 2:
        raise UserError(f"num_classes must be 2 or more, not {num_classes}. A binary task has 2.")
    if entry.is_kappa:  # beside any other term, the inner settings act on the κ that is tracked
        for name in entry.ignores(settings["options"] or {}):
            if settings[name] != SPECS[name].default:
                raise UserError(
                    f"{regularizer} would ignore {name}. Give its own `lr` and `weight_decay` in `options`."
                )
    if settings["regularizer"] == "none":
        if lam not in (0, DEFAULT_LAMBDA):
            raise UserError(f"lam={lam} needs a regularizer other than 'none'.")
        settings["lam"] = 0.0
    removes_nuisance = settings["remedy"] != "none" or entry.takes_nuisance
    if removes_nuisance and settings["nuisance_counts"] is None:
        raise UserError("Removing a nuisance needs nuisance_counts, as from ImageDataModule(nuisance=COLUMN).")
    return settings


def _as_list_or_number(values: Any) -> Any:
    """Return an array or a number of NumPy's or torch's as Python's own."""
    return values.tolist()


def check_normalization(expected: Normalization | None, data: ImageDataModule) -> None:
    """Warn if the data module normalises its images otherwise than the encoder's weights expect."""
    if expected is None:
        return
    mean, std = expected
    if (mean, std) != (data.normalize.mean, data.normalize.std):
        warnings.warn(f"The encoder's weights expect the data module to have mean={mean}, std={std}.", stacklevel=1)


def nuisance_of(batch: Any) -> Tensor:
    """Return the index (n,) of each image's nuisance value: the batch's third item, or a data module's column."""
    if len(batch) > 2:
        return batch[2]
    if NUISANCE in getattr(batch, "columns", ()):
        return batch.columns[NUISANCE]
    raise UserError("The batch has no nuisance. Use ImageDataModule(nuisance=COLUMN), or add it as a third item.")
