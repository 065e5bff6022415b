"""The gallery: small copies of the baseline's worst mistakes, of the rims at both ends of their scores, and of copies.

They are patients' images, so they can be deleted. images.html shows those that are there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image

from kacim.analysis.controls import Controls, RimControl, stored_controls
from kacim.analysis.copies import first_of_each_set, listed_copies
from kacim.config.arms import BASELINE, Run
from kacim.data.catalog import Catalog
from kacim.data.formats.header import BadImage
from kacim.data.pixels import read_image
from kacim.data.rims import without_middle
from kacim.plumbing import atomic
from kacim.results.folder import ResultsFolder
from kacim.results.records import short_hash
from kacim.scoring.evaluation import Mistake
from kacim.tables.writing import spreadsheet_text

_FILE_NAME = "gallery/{kind}-{hash}.png"
_LARGEST_MISTAKE = 224  # pixels a side; a smaller one is as the model got it
_SIDE = 160  # of the other pictures
_PAIRS_SHOWN = 6
_MISTAKES_SHOWN = 12


class Picture(NamedTuple):
    """An image of the study, and the gallery's file for it."""

    path: str
    file: Path

    @property
    def is_whole(self) -> bool:
        """Whether the file exists and passes PNG's own checksums."""
        try:
            with Image.open(self.file, formats=["PNG"]) as image:
                image.verify()
        except (OSError, SyntaxError, ValueError, IndexError):
            return False
        return True


@dataclass(frozen=True)
class Gallery:
    """Which images are shown. The rims and the copies come from the first run that has any."""

    mistakes: dict[Picture, Mistake]  # the worst of all the baseline's runs
    shown_class: int
    most_alike: list[Picture]  # the rims that look most like that class
    least_alike: list[Picture]
    tested_copies: list[Picture]  # test images that have a copy on the training side
    trained_copies: list[Picture]  # those copies

    @classmethod
    def of(cls, results: ResultsFolder, runs: Sequence[Run], controls: Mapping[Run, Controls]) -> Self:
        """Return the gallery of a study with those scored runs, and their controls."""

        def picture(kind: str, path: str) -> Picture:
            name = spreadsheet_text(path) if kind == "mistake" else path  # as the stored folders have it
            return Picture(path, results.path / _FILE_NAME.format(kind=kind, hash=short_hash(name)))

        all_mistakes = [mistake for run in runs if run.arm == BASELINE for mistake in results.evaluation(run).mistakes]
        originals = first_of_each_set(listed_copies(results))
        worst_of_each: dict[str, Mistake] = {}  # a picture and its copies are shown once
        for mistake in sorted(all_mistakes, reverse=True):
            worst_of_each.setdefault(originals.get(mistake.path, mistake.path), mistake)
        shown = list(worst_of_each.values())[:_MISTAKES_SHOWN]
        mistakes = {picture("mistake", mistake.path): mistake for mistake in shown}
        rim = next((of_run.rim for of_run in controls.values() if of_run.rim and of_run.rim.audit), RimControl())
        leaks = next((of_run.leaks for of_run in controls.values() if of_run.leaks), {})
        return cls(
            mistakes,
            rim.shown_class,
            most_alike=[picture("rim", path) for path in rim.most_alike],
            least_alike=[picture("rim", path) for path in rim.least_alike],
            tested_copies=[picture("copy", path) for path in list(leaks)[:_PAIRS_SHOWN]],
            trained_copies=[picture("copy", path) for path in list(leaks.values())[:_PAIRS_SHOWN]],
        )


def save_gallery(results: ResultsFolder, catalog: Catalog, unless_turned_off: bool = False) -> None:
    """Write the pictures that are missing or damaged.

    With `unless_turned_off`, write none if the study has mistakes and shows none of them, as after `--no-gallery`.
    """
    runs = results.scored_runs()
    gallery = Gallery.of(results, runs, stored_controls(results, runs))
    if unless_turned_off and gallery.mistakes and not any(picture.file.exists() for picture in gallery.mistakes):
        return
    files = dict(zip(catalog.paths, catalog.files, strict=True))
    rims = gallery.most_alike + gallery.least_alike
    for picture in [*gallery.mistakes, *rims, *gallery.tested_copies, *gallery.trained_copies]:
        if picture.is_whole or picture.path not in files:  # a file may have been renamed since the run
            continue
        side = min(_LARGEST_MISTAKE, results.study.settings.image_size) if picture in gallery.mistakes else _SIDE
        with suppress(BadImage), atomic.new_file(picture.file) as draft:
            image = Image.fromarray(read_image(files[picture.path], side, catalog.depth))
            (without_middle(image) if picture in rims else image).save(draft, "png")


def delete_gallery(results: ResultsFolder) -> None:
    """Delete every picture, also those that are no longer shown."""
    for kind in ("mistake", "rim", "copy"):
        for file in results.path.glob(_FILE_NAME.format(kind=kind, hash="????????")):
            file.unlink(missing_ok=True)
