"""`kacim predict`: classify images with saved models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import add_settings, settings_from
from kacim.config.fields import with_home
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import say

SUMMARY = "classify images with a saved model; research software, not a medical device"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("model", metavar="MODEL", help="a run's model.safetensors, or its folder")
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files, folders, archives or tables")
    parser.add_argument(
        "--out", dest="file", type=with_home, required=True, metavar="FILE.csv", help="gets a row an image"
    )
    parser.add_argument(
        "--ensemble", nargs="+", action="extend", default=[], metavar="MODEL", help="further models to average in"
    )
    only = ("path_column", "label_column", "image_root", "cache_dir", "accelerator")
    add_settings(parser, ("data", "hardware"), only)


def run(args: Namespace) -> int:
    settings, out = settings_from(args), Path(args.file)
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, not {out}.")
    if out.resolve() in [Path(source).resolve() for source in args.images]:
        raise UserError(f"--out {out} is also an input, and would be lost. Give another name.")
    from kacim.data.classes import has_positive
    from kacim.data.sources.resolve import named_images
    from kacim.inference.predict import Ensemble, predict
    from kacim.report.grids import prediction_grids
    from kacim.report.terminal import print_grids

    keep_freed_memory()
    models = Ensemble(list(map(Path, [args.model, *args.ensemble])), settings.accelerator)
    done = predict(models, *named_images(args.images, settings), out)
    if done.labelled:
        print_grids(prediction_grids(done.labelled, models.classes, has_positive(models.classes)))
    say(f"Images written to {out}: {done.written}. Left out: {done.left_out}.")
    say("This is research software, not a medical device.")
    return int(done.left_out > 0)
