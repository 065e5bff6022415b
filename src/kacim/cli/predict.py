"""`kacim predict`: classify images with saved models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import add_settings, settings_from
from kacim.config.fields import with_home
from kacim.plumbing.errors import require_extra
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import say
from kacim.results.outputs import require_writable

SUMMARY = "classify images with a saved model; research software, not a medical device"
USAGE = "MODEL IMAGES [IMAGES ...] --out FILE.csv"
EXAMPLES = {
    "Classify every image in a folder": "kacim predict model photos --out predictions.csv",
    "Also draw a heat map of what speaks for the label": (
        "kacim predict model photo.jpg --out predictions.csv --explain maps"
    ),
}
RESEARCH_NOTICE = "This is research software, not a medical device."
IMAGE_SETTINGS = (
    "path_column",
    "label_column",
    "group_column",
    "group_pattern",
    "keep_labels",
    "image_root",
    "folder_labels",
    "bit_depth",
    "cache_dir",
    "accelerator",
)


def add_model_argument(parser: ArgumentParser) -> None:
    """Add the argument that names a saved model."""
    parser.add_argument("model", metavar="MODEL", help="a model's .safetensors file, or the folder that has one")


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
    settings = settings_from(args)
    if args.explain:
        require_extra("explain", "captum")

    from kacim.inference.labelled import given_images, marking_remembered, remembered_note
    from kacim.inference.predict import Ensemble, labelled_predictions, predict, predictions_file, write_predictions
    from kacim.report.grids import prediction_grids
    from kacim.report.terminal import print_grids

    keep_freed_memory()
    out = Path(args.file)
    models = Ensemble([args.model, *args.ensemble], settings.accelerator, settings.bit_depth)
    images = given_images(args.images, settings, models.task)
    require_writable(out, predictions_file(images, models.classes), inputs=args.images)
    if args.explain:
        from kacim.inference.heat_map_folder import HeatMapFolder

        heat_maps = HeatMapFolder(Path(args.explain), images)

    if any(image.truth is not None for image in images):
        images = marking_remembered(images, (model.memory for model in models.models))
    predicted = predict(models, images)
    write_predictions(out, predicted, models.classes)
    if args.explain:
        say(f"Heat maps: {heat_maps.write(models, predicted)}. A heat map is a hint, not a proof.")
    if labelled := labelled_predictions(models, predicted):
        print_grids(prediction_grids(labelled, models.task.positive is not None or models.threshold is not None))
    if note := remembered_note((row.image for row in predicted), "score"):
        say(note if labelled else f"{note} That leaves none to score.", "yellow")
    if rule := models.rule():
        say(rule)
    left_out = len(images) - len(predicted)
    say(RESEARCH_NOTICE)
    counts = f"Images written to {out}: {len(predicted)}. Left out: {left_out}."
    if predicted[0].is_unfamiliar is None:
        say(f"{counts} {models.models[0].why_no_unfamiliarity}")
    else:
        unfamiliar = sum(bool(row.is_unfamiliar) for row in predicted)
        say(f"{counts} Unfamiliar, so not to be trusted: {unfamiliar}.", "yellow" if unfamiliar else None)
    return 1 if left_out else 0
