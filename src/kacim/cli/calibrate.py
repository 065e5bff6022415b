"""`kacim calibrate`: fit a saved model's probabilities and threshold, and write a new model file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import add_settings, settings_from
from kacim.cli.predict import IMAGE_SETTINGS, RESEARCH_NOTICE, add_model_argument
from kacim.config.fields import with_home
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import say

SUMMARY = "calibrate a saved model's probabilities, and choose its threshold"
USAGE = "MODEL [IMAGES ...] --out FILE.safetensors"
EXAMPLES = {
    "Calibrate a run that was trained with --validate and --save-models": (
        "kacim calibrate results/final/runs/baseline-seed0 --out model.safetensors"
    ),
    "Calibrate on a new clinic's images, and find 19 in 20 of its positive ones": (
        "kacim calibrate model.safetensors clinic.csv --sensitivity 0.95 --out clinic.safetensors"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_argument(parser)
    parser.add_argument(
        "images",
        nargs="*",
        metavar="IMAGES",
        help="labelled images that the model never trained on: tables, or folders or archives of class folders "
        "(default: the run's validation images)",
    )
    parser.add_argument(
        "--out",
        dest="file",
        type=with_home,
        required=True,
        metavar="FILE.safetensors",
        help="the file to write the calibrated model to",
    )
    add_goal_flags(parser)
    add_settings(parser, ("data", "hardware"), IMAGE_SETTINGS)


def add_goal_flags(parser: ArgumentParser) -> None:
    """Add the two flags that ask for a threshold."""
    parser.add_argument(
        "--sensitivity",
        type=float,
        metavar="RATE",
        help="choose a threshold that finds this share of the positive images, such as 0.95",
    )
    parser.add_argument(
        "--specificity",
        type=float,
        metavar="RATE",
        help="choose a threshold that clears this share of the negative images",
    )


def run(args: Namespace) -> int:
    """Write the calibrated model, and print what it rests on. Return 1 if an image could not be read."""
    settings = settings_from(args)
    out = Path(args.file)

    from kacim.inference.calibrate import calibrate
    from kacim.inference.calibration import Goal
    from kacim.inference.calibration_report import print_calibration

    goal = Goal.of(args.sensitivity, args.specificity)
    keep_freed_memory()
    calibrated = calibrate(Path(args.model), args.images, settings, goal, out)
    print_calibration(calibrated)
    say(f"The calibrated model is {out}.")
    say(RESEARCH_NOTICE)
    return 1 if calibrated.sample.left_out else 0
