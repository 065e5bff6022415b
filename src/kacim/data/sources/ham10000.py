"""Facts about HAM10000, and its download."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import kacim
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import TABLE_SUFFIXES, Table, read_table
from kacim.tables.spelling import column_key

IMAGES = 10015
COLUMNS = ("lesion_id", "image_id", "dx")
ATTRIBUTES = ("dataset", "age", "sex", "localization")  # the first is the site, which some copies lack
MALIGNANT = frozenset({"akiec", "bcc", "mel"})
DIAGNOSES = MALIGNANT | {"bkl", "df", "nv", "vasc"}

TERMS = """\
HAM10000 is by the ViDIR Group, Medical University of Vienna, under CC BY-NC 4.0: non-commercial use, with credit.
Cite: Tschandl, Rosendahl and Kittler 2018, doi:10.7910/DVN/DBW86T"""
SERVER = "https://dataverse.harvard.edu/api/access/datafile"
_BYTES_A_READ = 1 << 20


@dataclass(frozen=True)
class Download:
    """One of the set's files on Dataverse."""

    id: int
    name: str
    md5: str | None  # None for the metadata, which the server converts: its rows are counted instead


DOWNLOADS = (
    Download(4338392, "HAM10000_metadata.tab", None),
    Download(3172585, "HAM10000_images_part_1.zip", "4639bfa73ab251610530a97c898e6e46"),
    Download(3172584, "HAM10000_images_part_2.zip", "da43d6cc50f6613013be07e8986b384b"),
)


def is_metadata(name: str) -> bool:
    """Return whether a file is called as the set's table is: .tab or no suffix on Dataverse, and .csv on Kaggle."""
    path = PurePosixPath(name.lower())
    return path.stem == "ham10000_metadata" and path.suffix in {"", *TABLE_SUFFIXES}


def is_labelled_by_diagnosis(table: Table, labels: list[str]) -> bool:
    """Return whether a table has HAM10000's columns, and `labels` are its diagnoses."""
    return all(table.find(name) for name in COLUMNS) and labels == table.column("dx")


def is_image_archive(name: str) -> bool:
    """Return whether an archive is called as one of the two that hold the set's images."""
    return "ham10000images" in column_key(name)


def fetch(to: Path, progress_bar: Callable[[str], Any], server: str = SERVER) -> Path:
    """Download and check the files that `to`/ham10000 lacks, and return that folder.

    `progress_bar` is called with each file's name, and returns a bar of the kind that pooch takes.
    """
    folder = to / "ham10000"
    for download in DOWNLOADS:
        url = f"{server.rstrip('/')}/{download.id}"
        bar = progress_bar(download.name)
        try:
            _retrieve(download, url, folder, bar)
        except (OSError, ValueError) as error:
            file_names = short_list(file.name for file in DOWNLOADS)
            raise UserError(
                f"{download.name} could not be fetched from {url}: {error} Try again, which keeps finished "
                f"files. Or open https://doi.org/10.7910/DVN/DBW86T in a browser, download "
                f"{file_names}, and put them in {folder} as they are."
            ) from None
    return folder


def _retrieve(download: Download, url: str, folder: Path, bar: Any) -> None:
    """Download one file into `folder`, unless it is there and whole. A wrong file is not kept."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    headers = {"User-Agent": f"kacim/{kacim.__version__}"}  # Dataverse refuses that of `requests`
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=_BYTES_A_READ, timeout=60, headers=headers)
    checksum = f"md5:{download.md5}" if download.md5 else None
    path = pooch.retrieve(url, checksum, download.name, folder, downloader=downloader)
    if checksum is None:
        _check_metadata(Path(path))


def _check_metadata(path: Path) -> None:
    """Delete and refuse a table that does not have a row for each image."""
    try:
        rows = len(read_table(path, COLUMNS).column("image_id"))
        if rows != IMAGES:
            raise UserError(f"it has {rows} rows, not {IMAGES}.")
    except UserError:
        path.unlink()
        raise
