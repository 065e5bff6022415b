"""Checking what a user hands to `KacIMClassifier`: its arguments and its batches."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kacim.config.fields import plain
from kacim.config.settings import SPECS, checked
from kacim.data.batches import NUISANCE, Batch
from kacim.plumbing.errors import UserError
from kacim.regularizers.containers import describe, item_of
from kacim.regularizers.registry import find_regularizer
from kacim.regularizers.rows import check_indices, require

DEFAULT_LAMBDA = SPECS["lambdas"].default[0]

AnyBatch = Batch | Sequence[Tensor] | Mapping[str, Any]

_NESTED_ARGUMENTS = ("options", "class_counts", "nuisance_counts")
_SHARES_TOLERANCE = 0.02  # of a soft label's sum, which may have been rounded to bfloat16


def checked_arguments(arguments: Mapping[str, Any], num_classes: int, lam: float, regularizer: str) -> dict[str, Any]:
    """Return the classifier's arguments as its hyperparameters, and refuse those that contradict each other.

    The values are of Python's own types: a Path or a NumPy number in a checkpoint would break the default `torch.load`.
    """
    settings = dict(arguments)
    # An argument that is also a flag is held to the flag's rules.
    settings.update(checked({name: value for name, value in arguments.items() if name in SPECS}))
    for name in _NESTED_ARGUMENTS:
        settings[name] = json.loads(json.dumps(plain(arguments[name]), default=lambda number: number.item()))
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


def labels_of(batch: AnyBatch, classes: int) -> Tensor:
    """Return a batch's labels as class indices (n,), or as float32 shares (n, classes) where they may be soft."""
    labels = _item(batch, 1, "label")
    if not isinstance(labels, Tensor):
        raise _unknown_form(batch)
    if labels.shape[1:] not in ((), (1,), (classes,)):
        raise UserError(f"Labels must have the shape (n,), (n, 1) or (n, {classes}), not {tuple(labels.shape)}.")
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]

    if labels.ndim == 1 and labels.is_floating_point():
        if classes == 2:  # as for a binary cross-entropy, it is the share of the second class
            require((labels >= 0) & (labels <= 1), labels, "With two classes, a float label must be from 0 to 1")
            labels = torch.stack([1 - labels.float(), labels.float()], dim=1)
        else:
            check_indices(labels.nan_to_num(-1), classes, None)
    if labels.ndim == 1:
        return labels.long()  # the cross-entropy takes no narrower integers

    shares = labels.float()
    require(shares >= 0, shares, "A label's share of each class must be from 0 to 1")
    sums = shares.sum(1)
    message = "The classifier takes no empty or multi-label rows: use KacIMLoss in your own model. Rows must sum to 1"
    require((sums - 1).abs() <= _SHARES_TOLERANCE, sums, message)
    return shares if labels.is_floating_point() else class_indices(shares)


def class_indices(labels: Tensor) -> Tensor:
    """Return the class indices (n,) of what `labels_of` gave. A soft label counts as its largest class."""
    return labels if labels.ndim == 1 else labels.argmax(1)


def images_of(batch: AnyBatch | Tensor) -> Tensor:
    """Return the images (n, 3, size, size) of a batch that needs no labels, and may be bare images."""
    images = batch if isinstance(batch, Tensor) else _item(batch, 0, "image")
    if not isinstance(images, Tensor):
        raise _unknown_form(batch)
    return images


def nuisance_of(batch: AnyBatch) -> Tensor:
    """Return the index (n,) of each image's nuisance value."""
    nuisance = batch.columns.get(NUISANCE) if isinstance(batch, Batch) else _item(batch, 2, "nuisance")
    if nuisance is None:
        raise UserError(
            "The batch has no nuisance. Use ImageDataModule(nuisance=COLUMN), or add it as a third item, "
            "or to a dict as 'nuisance'."
        )
    return nuisance


def _item(batch: Any, position: int, key: str) -> Any:
    """Return a dict's entry for `key`, or a sequence's at `position`, or None if the batch has no such entry."""
    return item_of(batch, key if isinstance(batch, Mapping) else position)


def _unknown_form(batch: Any) -> UserError:
    return UserError(
        "A batch must be (images, labels), or a dict with 'image' and 'label'. Both must be tensors: "
        f"images (n, 3, size, size) and their labels. This one is {describe(batch)}."
    )
