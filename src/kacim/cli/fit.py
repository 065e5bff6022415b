"""`kacim fit`: from labelled images to one calibrated model, with its score and its card."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import add_config_flag, add_settings
from kacim.cli.calibrate import add_goal_flags
from kacim.cli.predict import RESEARCH_NOTICE
from kacim.config.fields import with_home
from kacim.config.loading import FIT_DEFAULTS, FIT_RECIPE, FIT_SETTINGS
from kacim.config.settings import SECTIONS
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import say

SUMMARY = "make one calibrated model from labelled images, with its score, its audit and its card"
USAGE = "SOURCE --out DIR"
EXAMPLES = {
    "Make a model on a laptop, from a folder of class folders": "kacim fit photos --out model",
    "Fine-tune a network, with a threshold that finds 9 in 10 of the positive images": (
        "kacim fit photos --config tuned --sensitivity 0.9 --out model"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("source", metavar="SOURCE", help="the labelled images: a folder, an archive or a table")
    parser.add_argument(
        "--out",
        dest="folder",
        type=with_home,
        required=True,
        metavar="DIR",
        help="the folder that gets the model, its card and its report. A stopped fit goes on in it",
    )
    add_goal_flags(parser)
    add_config_flag(parser)
    add_settings(parser, SECTIONS, FIT_SETTINGS, FIT_DEFAULTS | FIT_RECIPE)


def run(args: Namespace) -> int:
    """Write the model's folder, and print the score with the doubts on it."""
    from kacim.api.fit import run_fit
    from kacim.inference.calibration import Goal
    from kacim.report.terminal import print_lines, print_opening

    keep_freed_memory()
    out = Path(args.folder)
    flags = {name: getattr(args, name, None) for name in FIT_SETTINGS}
    fitted = run_fit(args.source, out, args.config, Goal.of(args.sensitivity, args.specificity), flags)
    if fitted:
        print_opening(fitted.summary, fitted.handover.opening)
        print_lines([f"Model:  {out / 'model.safetensors'}", f"Card:   {out / 'README.md'}"])
        print_lines([f"Report: {out / 'report.html'}"])
        say(RESEARCH_NOTICE)
    return 0
