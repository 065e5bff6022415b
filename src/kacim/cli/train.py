"""`kacim train`: run a study and write its report."""

from argparse import ArgumentParser, Namespace

from kacim.cli.arguments import add_config_flag, add_settings, settings_from
from kacim.cli.report import show_report
from kacim.config.settings import SECTIONS
from kacim.plumbing.process import keep_freed_memory

SUMMARY = "train classifiers with and without the regulariser, and write a report"
USAGE = "[--data SOURCE]"
EXAMPLES = {
    "Compare λ = 0.1 with the baseline, on a folder of class folders": "kacim train --data photos --lambda 0.1",
    "Train the baseline alone, on a frozen encoder, which suits a CPU": (
        "kacim train --data photos --lambda 0 --config frozen --image-size 96"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    add_config_flag(parser)
    parser.add_argument(
        "--prepare",
        action="store_true",
        help="only fetch the weights, decode the images and print the plan, without training",
    )
    add_settings(parser, SECTIONS)


def run(args: Namespace) -> int:
    """Run the study, and return the exit code: 1 if every run failed, and otherwise 0."""
    settings = settings_from(args)  # a wrong flag is refused before torch loads
    from kacim.study.runner import run_study
    from kacim.training.cluster import is_first_rank

    keep_freed_memory()
    results = run_study(settings, prepare_only=args.prepare)
    if args.prepare or not is_first_rank(settings):
        return 0
    show_report(results)
    records = results.records()
    if not records:  # a shard may have had nothing to do
        return 0
    return 0 if any(record.finished for record in records) else 1
