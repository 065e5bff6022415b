"""The two studies behind `kacim fit`: a cross-validation, and a final model that is trained in the same way."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kacim.config.arms import BASELINE, Arm
from kacim.config.settings import DataSettings, Recipe, Settings
from kacim.data.batches import steps_per_epoch
from kacim.data.catalog import Catalog
from kacim.data.splits import advice_on_few_groups, groups_by_class, make_split
from kacim.inference.calibrate import require_enough, require_two_classes
from kacim.inference.calibration import Goal
from kacim.plumbing.errors import UserError, short_list
from kacim.study.arms import plan_arms
from kacim.study.small_sets import small_set_changes
from kacim.training.hardware import Hardware
from kacim.training.workspace import Workspace

_FOLDS = 5
_FEWEST_FOLDS = 2
# For the small network on a frozen encoder. With these it keeps up with a logistic regression whose penalty is tuned.
_LEAST_STEPS = 200
_RIDGE_IMAGES = 160  # from here on the ridge falls as 1 / images; with fewer, that rule would zero the weights


class FitPlan(NamedTuple):
    """The settings of both studies."""

    folds: Settings
    final: Settings
    arm: Arm  # the model's
    has_test_side: bool  # of the source's own, which only the final model meets


def plan_fit(settings: Settings, goal: Goal | None, out: Path) -> FitPlan:
    """Read the images, refuse what can't be fitted, and return the studies, whose folders are inside `out`."""
    arms = plan_arms(settings)
    if len(arms) > 2:
        raise UserError("kacim fit makes one model, so give one --lambda or one --remedy. `kacim train` compares more.")
    # A report sums up all the runs in its folder, so those of another arm or seed get folders of their own.
    suffix = "" if arms[-1] == BASELINE and settings.seed == 0 else f"-{arms[-1].name}-seed{settings.seed}"
    settings = replace(settings, gallery=False)
    catalog = Workspace.open(settings.part(DataSettings), settings.part(Recipe), Hardware()).store.catalog
    has_test_side = bool(settings.test_data or catalog.split_column)
    if catalog.split_column:
        settings = replace(settings, split_column=catalog.split_column, train_on_validation=True)

    final = replace(settings, runs=1, save_models=True, out=str(out / f"final{suffix}"))
    if not has_test_side:
        final = replace(final, test_fraction=0.0)
    # The folds divide all that the final model may train on, before any validation part is taken out.
    without_validation = replace(final.part(DataSettings), validate=False)
    rows = make_split(catalog, without_validation, settings.seed).train
    classes = catalog.classes.names
    require_two_classes(goal, classes)
    fold_count = _fold_count(catalog, rows)
    require_enough(catalog.labels[rows], catalog.groups[rows], classes, goal, "training images")

    folds = replace(
        settings,
        folds=fold_count,
        runs=fold_count,
        seed=settings.seed * fold_count,
        explore=has_test_side,
        rim=settings.rim and not has_test_side,  # the audit is of the score
        out=str(out / f"folds{suffix}"),
    )
    # The calibration of the folds holds for the final model only if both have one recipe.
    changes = small_set_changes(folds, catalog, fold_count)
    changes["adapt"] = ()
    training_images = len(rows) * (fold_count - 1) // fold_count
    if settings.freeze and "epochs" in settings.adapt:
        epochs = math.ceil(_LEAST_STEPS / steps_per_epoch(training_images, settings.batch_size))
        changes["epochs"] = max(settings.epochs, epochs)
    if "ridge" in settings.adapt:
        changes["ridge"] = round(min(1, _RIDGE_IMAGES / training_images) / len(classes), 6)
    return FitPlan(replace(folds, **changes), replace(final, **changes), arms[-1], has_test_side)


def _fold_count(catalog: Catalog, rows: np.ndarray) -> int:
    """Return five, or fewer if a class has so few groups among the `rows` that a fold would lack it."""
    group_counts = groups_by_class(catalog, rows, catalog.groups)
    too_rare = [f"{name!r} has {count}" for name, count in group_counts.items() if count < _FEWEST_FOLDS]
    if too_rare:
        raise UserError(
            f"Each class needs at least {_FEWEST_FOLDS} groups, such as patients, to be trained and scored on, and "
            f"{short_list(too_rare)}. Add images, or leave such a class out.{advice_on_few_groups(catalog)}"
        )
    return min(_FOLDS, *group_counts.values())
