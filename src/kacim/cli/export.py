"""`kacim export`: write a saved model as one ONNX file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.predict import RESEARCH_NOTICE, add_model_argument
from kacim.config.fields import with_home
from kacim.plumbing.errors import require_extra
from kacim.plumbing.progress import say

SUMMARY = "write a saved model as one ONNX file, which needs neither torch nor kacim"
USAGE = "MODEL --out FILE.onnx"
EXAMPLES = {
    "Export a calibrated model, with its threshold": "kacim export model.safetensors --out model.onnx",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_argument(parser)
    parser.add_argument(
        "--out", dest="file", type=with_home, required=True, metavar="FILE.onnx", help="the ONNX file to write"
    )


def run(args: Namespace) -> int:
    """Write the file, once ONNX Runtime has given the model's probabilities with it."""
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")

    from kacim.inference.export import export
    from kacim.inference.model import load_model

    out = Path(args.file)
    model = load_model(args.model)
    largest_gap = export(model, out)
    say(f"Exported to {out}. In a check, ONNX Runtime's probabilities differed by at most {largest_gap:.1g}.")
    if model.card.precision != "32-true":
        say(f"The file computes in float32. The run used {model.card.precision}, so its probabilities differ a little.")
    say(RESEARCH_NOTICE)
    return 0
