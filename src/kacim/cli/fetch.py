"""`kacim fetch`: download a data set."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.config.fields import with_home
from kacim.plumbing.progress import DownloadBar, bars, say

SUMMARY = "download a public set of images, and check it"
USAGE = "NAME"
EXAMPLES = {
    "Download the HAM10000 skin lesions into data/ham10000": "kacim fetch ham10000",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("name", choices=["ham10000"], type=str.lower, metavar="NAME", help="the data set: ham10000")
    parser.add_argument(
        "--to",
        type=with_home,
        default="data",
        metavar="DIR",
        help="the folder in which it gets a folder of its own (default: data)",
    )
    parser.add_argument(
        "--server",
        metavar="URL",
        help="a mirror to use in place of Harvard Dataverse, which serves each file as URL/ID",
    )


def run(args: Namespace) -> int:
    """Print the terms of use, then download and check the files."""
    from rich.progress import DownloadColumn

    from kacim.data.sources import ham10000

    print(ham10000.TERMS, flush=True)
    with bars(DownloadColumn()) as display:
        folder = ham10000.fetch(Path(args.to), lambda name: DownloadBar(display, name), args.server or ham10000.SERVER)
    say(f"HAM10000 is in {folder}, checked. Train on it with --data {folder}, the default for data/ham10000.")
    return 0
