"""Facts about HAM10000, and its download."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import kacim
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import TABLE_SUFFIXES, read_table

IMAGES = 10015
COLUMNS = ("lesion_id", "image_id", "dx")
ATTRIBUTES = ("dataset", "age", "sex", "localization")  # the first is the site, which some copies lack
MALIGNANT = frozenset({"akiec", "bcc", "mel"})
DIAGNOSES = MALIGNANT | {"bkl", "df", "nv", "vasc"}

TERMS = """\
HAM10000 is by the ViDIR Group, Medical University of Vienna, under CC BY-NC 4.0: non-commercial use, with credit.
Cite: Tschandl, Rosendahl and Kittler 2018, doi:10.7910/DVN/DBW86T"""
SERVER = "https://dataverse.harvard.edu/api/access/datafile"


@dataclass(frozen=True)
class Download:
    id: int
    name: str
    md5: str | None  # None for the metadata, which the server converts: its rows are counted instead


DOWNLOADS = (
    Download(4338392, "HAM10000_metadata.tab", None),
    Download(3172585, "HAM10000_images_part_1.zip", "4639bfa73ab251610530a97c898e6e46"),
    Download(3172584, "HAM10000_images_part_2.zip", "da43d6cc50f6613013be07e8986b384b"),
)


def is_metadata(name: str) -> bool:
    """Dataverse serves the table as .tab or with no suffix, and Kaggle as .csv."""
    path = PurePosixPath(name.lower())
    return path.stem == "ham10000_metadata" and path.suffix in {"", *TABLE_SUFFIXES}


def fetch(to: Path, progress_bar: Callable[[str], Any], server: str = SERVER) -> Path:
    """Download what `to`/ham10000 lacks, checking each file. `progress_bar(name)` gives a bar for pooch."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    folder = to / "ham10000"
    for download in DOWNLOADS:
        url = f"{server.rstrip('/')}/{download.id}"
        headers = {"User-Agent": f"kacim/{kacim.__version__}"}  # Dataverse refuses that of `requests`
        downloader = pooch.HTTPDownloader(progress_bar(download.name), 1 << 20, timeout=60, headers=headers)
        checksum = f"md5:{download.md5}" if download.md5 else None
        try:
            path = Path(pooch.retrieve(url, checksum, download.name, folder, downloader=downloader))
            if checksum is None:
                _check_metadata(path)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{download.name} could not be fetched from {url}: {error} Try again, which keeps finished "
                f"files. Or open https://doi.org/10.7910/DVN/DBW86T in a browser, download "
                f"{short_list(each.name for each in DOWNLOADS)}, and put them in {folder} as they are."
            ) from None
    return folder


def _check_metadata(path: Path) -> None:
    try:
        rows = len(read_table(path, COLUMNS).column("image_id"))
        if rows != IMAGES:
            raise UserError(f"it has {rows} rows, not {IMAGES}.")
    except UserError:
        path.unlink()
        raise
