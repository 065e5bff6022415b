"""The commands' arguments. Flags of settings come from the fields of `Settings`."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn

import kacim
from kacim.config import presets
from kacim.config.fields import with_home
from kacim.config.settings import SECTIONS, SPECS
from kacim.errors import UserError
from kacim.regularizers.registry import NAMES

_COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLS"}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="kacim", description="Study the KacIM regulariser, and measure dependence with KacIM.")
    parser.add_argument("--version", action="version", version=f"kacim {kacim.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")

    config_help = f"a YAML file of settings, or a preset ({', '.join(presets())}); flags override it"
    train = command("train", "train the baseline and each λ on every seed's split, then report")
    train.add_argument("--config", metavar="FILE", help=config_help)
    train.add_argument("--prepare", action="store_true", help="fetch the weights, build the cache, print the plan")
    _add_settings(train, SECTIONS)

    data = command("data", "show what a source holds, decoding every image")
    data.add_argument("source", nargs="?", metavar="SOURCE", help="as --data")
    data.add_argument("--config", metavar="FILE", help=config_help)
    data.add_argument("--json", action="store_true", help="print JSON")
    _add_settings(data, ("data",), SPECS.keys() - {"test_image_root", "separate_groups"})

    report = command("report", "rebuild the report of a results folder, finished or not")
    report.add_argument("folder", metavar="OUT", help="the results folder")
    report.add_argument("--no-gallery", action="store_true", help="delete the gallery, which shows patients' images")
    report.add_argument(
        "--attributes", default=[], help="columns to audit, in place of earlier ones; or none", **_COLUMNS
    )
    report.add_argument("--metadata", type=with_home, metavar="FILE", help="a table that has them, with a row an image")

    audit = command("audit", "ask whether any model's scores lean on attributes such as the site")
    audit.add_argument("table", metavar="TABLE", help="CSV, TSV or xlsx, with a row a prediction")
    audit.add_argument("--truth", required=True, metavar="COL", help="the true class")
    audit.add_argument(
        "--score",
        required=True,
        help="the positive class's score, a column a model; or one a class, as 'p_*'",
        **_COLUMNS,
    )
    audit.add_argument("--attributes", required=True, help="classes or numbers", **_COLUMNS)
    audit.add_argument("--groups", metavar="COL", help="lesions or patients (default: a column known by its name)")
    audit.add_argument("--positive", nargs="+", default=[], metavar="CLASS", help="where the names do not tell")
    audit.add_argument("--threshold", type=float, help="above it a score is positive (default: 0.5, for probabilities)")
    audit.add_argument("--out", type=with_home, metavar="DIR", help="default: results/TABLE-audit")
    _add_decimal_flag(audit)

    predict = command("predict", "classify images with a saved model; research software, not a medical device")
    predict.add_argument("model", metavar="MODEL", help="a run's model.safetensors, or its folder")
    predict.add_argument("images", nargs="+", metavar="IMAGES", help="files, folders, archives or tables")
    predict.add_argument(
        "--out", dest="file", type=with_home, required=True, metavar="FILE.csv", help="gets a row an image"
    )
    predict.add_argument(
        "--ensemble", nargs="+", action="extend", default=[], metavar="MODEL", help="further models to average in"
    )
    only = ("path_column", "label_column", "image_root", "cache_dir", "accelerator")
    _add_settings(predict, ("data", "hardware"), only)

    measure = command("measure", "measure the dependence between columns of a table")
    measure.add_argument("table", metavar="TABLE", help="CSV, TSV or xlsx")
    for side in ("--x", "--y"):
        measure.add_argument(side, default=[], help="column names, or patterns such as 'V*'", **_COLUMNS)
    measure.add_argument(
        "--pairs", action="store_true", help="test every pair of the columns --x (default: all), or each against --y"
    )
    measure.add_argument(
        "--out", type=with_home, metavar="DIR", help="for --pairs' CSV and heat map (default: results/TABLE-pairs)"
    )
    measure.add_argument(
        "--groups", default=[], help="the ids of lesions or patients, where rows repeat them", **_COLUMNS
    )
    measure.add_argument("--given", default=[], help="test the dependence beyond these classes or numbers", **_COLUMNS)
    measure.add_argument(
        "--missing",
        default="error",
        choices=["error", "drop"],
        type=str.lower,
        help="of a row that lacks a value (default: error)",
    )
    measure.add_argument(
        "--method",
        default="held-out",
        type=str.lower,
        help="held-out (default), algorithm1, direct, smoothed, hsic, dcor or mi",
    )
    measure.add_argument("--permutations", type=int, metavar="N", help="for the p-value (default: 999; peers: none)")
    measure.add_argument("--seed", type=int, default=0, help="fixes the result (default: 0)")
    measure.add_argument("--device", help="such as cuda (default: cpu)")
    measure.add_argument("--json", action="store_true", help="print JSON")
    _add_table_flags(measure)

    extract = command("extract", "compare feature extractors by the accuracy of logistic regression")
    extract.add_argument("tables", nargs="+", metavar="TABLE", help="CSV, TSV or xlsx, or a name on OpenML")
    extract.add_argument("--target", metavar="COL", help="the column of classes (default: the last)")
    extract.add_argument("--ignore", default=[], help="columns to leave out, such as ids", **_COLUMNS)
    extract.add_argument("--runs", type=int, default=25, metavar="N", help="random splits (default: 25)")
    extract.add_argument("--seed", type=int, default=0, help="the first split's (default: 0)")
    extract.add_argument(
        "--dimensions",
        type=int,
        nargs="+",
        metavar="D",
        help="the numbers of features to choose from (default: from 10 up, in steps of a tenth of the columns)",
    )
    extract.add_argument(
        "--methods", nargs="+", metavar="NAME", help="of RAW, KacIM, KacIM-many, MI, HSIC, NCA, PCA, LDA (default: all)"
    )
    extract.add_argument(
        "--pairwise-batch", type=int, default=1024, metavar="N", help="rows a step for HSIC and MI (default: 1024)"
    )
    extract.add_argument(
        "--out", type=with_home, default="results/extract", metavar="DIR", help="default: results/extract"
    )
    _add_table_flags(extract)

    fetch = command("fetch", "download a data set and check it")
    fetch.add_argument("name", choices=["ham10000"], type=str.lower)
    fetch.add_argument(
        "--to", type=with_home, default="data", metavar="DIR", help="it goes into DIR/ham10000 (default: data)"
    )
    fetch.add_argument("--server", metavar="URL", help="a mirror that serves Dataverse's files as URL/<id>")
    return parser


def _add_table_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", default=[], help="columns whose numbers are the names of classes", **_COLUMNS)
    _add_decimal_flag(parser)


def _add_decimal_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: as the numbers show)")


def _add_settings(parser: argparse.ArgumentParser, sections: Collection[str], only: Collection[str] = SPECS) -> None:
    groups = {section: parser.add_argument_group(section) for section in sections}
    for spec in SPECS.values():
        if spec.section not in groups or spec.parse is None or spec.name not in only:
            continue
        about = spec.about.format(regularizers=", ".join(NAMES))
        if spec.default not in (None, ()):
            about += f" (default: {spec.default[0] if spec.many else spec.default})"
        options: dict[str, Any] = {"metavar": spec.key.split("_")[-1].upper()}
        if isinstance(spec.default, bool):
            options = {"action": argparse.BooleanOptionalAction}
        elif spec.many:
            options |= {"nargs": "+", "action": "extend"}
        groups[spec.section].add_argument(spec.flag, dest=spec.name, help=about, **options)
