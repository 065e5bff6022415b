"""`kacim predict`: classify images with saved models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import add_settings, settings_from
from kacim.config.fields import with_home
from kacim.plumbing.errors import require_extra
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import say

SUMMARY = "classify images with a saved model; research software, not a medical device"
USAGE = "MODEL IMAGES [IMAGES ...] --out FILE.csv"
EXAMPLES = {
    "Classify every image in a folder": "kacim predict model.safetensors photos --out predictions.csv",
    "Also draw a heat map of what speaks for the label": (
        "kacim predict model.safetensors photo.jpg --out predictions.csv --explain maps"
    ),
}
RESEARCH_NOTICE = "This is research software, not a medical device."
IMAGE_SETTINGS = ("path_column", "label_column", "image_root", "cache_dir", "accelerator")


def add_model_argument(parser: ArgumentParser) -> None:
    """Add the argument that names a saved model."""
    parser.add_argument("model", metavar="MODEL", help="a model's .safetensors file, or the run's folder that has one")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_argument(parser)
    parser.add_argument(
        "images", nargs="+", metavar="IMAGES", help="the images to classify: files, folders, archives or tables"
    )
    parser.add_argument(
        "--out",
        dest="file",
        type=with_home,
        required=True,
        metavar="FILE.csv",
        help="the table to write, with a row for each image",
    )
    parser.add_argument(
        "--ensemble",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODEL",
        help="further models, whose probabilities are averaged with the first one's",
    )
    parser.add_argument(
        "--explain",
        type=with_home,
        metavar="DIR",
        help="write a heat map of each image to this folder, with a page that shows them",
    )
    add_settings(parser, ("data", "hardware"), IMAGE_SETTINGS)


def run(args: Namespace) -> int:
    """Write the predictions, and print their scores if the images have labels. Return 1 if an image was left out."""
    from kacim.inference.outputs import check_output

    settings = settings_from(args)
    out = Path(args.file)
    model_paths = [Path(path) for path in (args.model, *args.ensemble)]
    check_output(out, ".csv", [*model_paths, *args.images])
    if args.explain:
        require_extra("explain", "captum")

    from kacim.data.sources.resolve import named_images
    from kacim.inference.predict import Ensemble, predict
    from kacim.report.grids import prediction_grids
    from kacim.report.terminal import print_grids

    keep_freed_memory()
    models = Ensemble(model_paths, settings.accelerator)
    images, columns = named_images(args.images, settings)
    if args.explain:
        from kacim.inference.heat_map_folder import HeatMapFolder

        images = list(images)
        heat_maps = HeatMapFolder(Path(args.explain), models, images)
        outcome = predict(models, images, columns, out, on_image=heat_maps.add)
        heat_maps.finish()
        say(f"Heat maps: {heat_maps.page}. A heat map is a hint, not a proof.")
    else:
        outcome = predict(models, images, columns, out)

    if outcome.labelled:
        knows_positive = models.task.positive is not None or models.threshold is not None
        print_grids(prediction_grids(outcome.labelled, models.classes, knows_positive))
    if rule := models.rule():
        say(rule)
    say(f"Images written to {out}: {outcome.written}. Left out: {outcome.left_out}.")
    say(RESEARCH_NOTICE)
    return 1 if outcome.left_out else 0
