"""The pictures that a report shows of its controls: the rims at both ends of the scores, and a few pairs of copies.

They are patients' images, so they live in the gallery and go with it. A report shows those that it finds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image

from kacim.audit.controls import Controls, stored_controls
from kacim.config.arms import Run
from kacim.data.pixels import read_image
from kacim.data.rims import without_middle
from kacim.plumbing import atomic
from kacim.results.folder import ResultsFolder
from kacim.results.gallery import gallery_file, is_whole

_SIDE = 160  # pixels
_PAIRS_SHOWN = 6


class Picture(NamedTuple):
    """An image of the study, and the gallery's file for it."""

    path: str
    file: Path


@dataclass(frozen=True)
class Pictures:
    """Which images are shown. Each kind comes from the first run that has any."""

    shown_class: int = 1
    most_alike: list[Picture] = field(default_factory=list)  # the rims that look most like that class
    least_alike: list[Picture] = field(default_factory=list)
    pairs: list[tuple[Picture, Picture]] = field(default_factory=list)  # a test image, and its copy in training

    @classmethod
    def of(cls, results: ResultsFolder, controls_by_run: Mapping[Run, Controls]) -> Self:
        """Return the pictures for a study with those controls."""

        def picture(kind: str, path: str) -> Picture:
            return Picture(path, gallery_file(results, kind, path))

        all_leaks = [controls.leaks for controls in controls_by_run.values() if controls.leaks]
        shown_leaks = list(all_leaks[0].items())[:_PAIRS_SHOWN] if all_leaks else []
        pairs = [(picture("copy", tested), picture("copy", trained)) for tested, trained in shown_leaks]

        rims = [controls.rim for controls in controls_by_run.values() if controls.rim and controls.rim.audit]
        if not rims:
            return cls(pairs=pairs)
        most_alike = [picture("rim", path) for path in rims[0].most_alike]
        least_alike = [picture("rim", path) for path in rims[0].least_alike]
        return cls(rims[0].shown_class, most_alike, least_alike, pairs)

    @property
    def rims(self) -> list[Picture]:
        """Return the pictures that show a rim alone."""
        return self.most_alike + self.least_alike

    @property
    def copies(self) -> list[Picture]:
        """Return both pictures of every pair."""
        return [picture for pair in self.pairs for picture in pair]


def save_pictures(results: ResultsFolder, files: Mapping[str, Path]) -> None:
    """Write those pictures of the folder's controls that its gallery lacks. `files` has each image's file by path."""
    pictures = Pictures.of(results, stored_controls(results, results.records()))
    for picture in pictures.rims + pictures.copies:
        if is_whole(picture.file) or picture.path not in files:
            continue
        image = Image.fromarray(read_image(files[picture.path], _SIDE))
        if picture in pictures.rims:
            image = without_middle(image)
        with atomic.new_file(picture.file) as draft:
            image.save(draft, "png")
