"""What `kacim calibrate` prints."""

import numpy as np

from kacim.inference.calibrate import Calibrated, rates_of
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import percent
from kacim.plumbing.progress import printable, say
from kacim.report.grids import Grid
from kacim.report.terminal import print_grids
from kacim.scoring.metrics import METRICS
from kacim.scoring.predictions import POSITIVE, Predictions

_SCORES = ("calibration_error", "brier", "auroc")


def print_calibration(calibrated: Calibrated) -> None:
    """Print what was fitted and on what, then any warnings, and then the test side's scores before and after."""
    for sentence in _sentences(calibrated):
        print(printable(sentence))
    for warning in calibrated.warnings:
        say(f"Warning: {warning}", "yellow")
    if calibrated.tests:
        print_grids([_test_grid(*calibrated.tests)])


def _sentences(calibrated: Calibrated) -> list[str]:
    card = calibrated.card
    sample = calibrated.sample
    counts = short_list(f"{name} {count}" for name, count in zip(card.classes, np.bincount(sample.truth), strict=True))
    sentences = [f"Fitted on {len(sample.truth)} {sample.kind} ({counts})."]
    if calibrated.goal:
        positive = card.classes[POSITIVE]
        sentences.append(
            f"Threshold: {card.threshold:.6g}, for {calibrated.goal}. "
            f"The label is {positive} where p_{positive} is at least that."
        )
    if calibrated.old_card.calibration is not None:
        sentences.append("This replaces the model's earlier calibration.")
    if calibrated.old_card.threshold is not None and card.threshold is None:
        sentences.append("Its threshold is dropped with it. For a new one, give --sensitivity or --specificity.")
    if sample.tested:
        sentences.append(f"The run's test side is not scored, because the fit used {sample.tested} of its images.")
    return sentences


def _test_grid(before: Predictions, after: Predictions) -> Grid:
    """Return the test side's scores by the old model and by the new one."""
    caption = f"The run's {len(after.truth)} test images, in percent, with 95% intervals that allow for their groups."
    if after.class_count == 2:
        caption += f" The positive class is {after.classes[POSITIVE]}."

    rates_after = rates_of(after)
    rows = [[name.capitalize(), rate, rates_after[name]] for name, rate in rates_of(before).items()]
    for name in _SCORES:
        metric = METRICS[name]
        rows.append([metric.title, percent(metric.compute(before)), percent(metric.compute(after))])
    return Grid(caption, ["Score", "Before", "After"], rows)
