"""Copies of the images that the baseline got most confidently wrong. A report shows those that it finds."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from kacim.config.arms import BASELINE
from kacim.plumbing import atomic
from kacim.results.evaluation import MISTAKES, Mistake
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord, short_hash

_PATTERN = "gallery/mistake-????????.png"


def worst_mistakes(results: ResultsFolder, records: Sequence[RunRecord]) -> dict[Path, Mistake]:
    """Over the baseline's runs, with each image once, by the file for its copy."""
    runs = [record.run for record in records if record.scored and record.run.arm == BASELINE]
    worst: dict[Path, Mistake] = {}
    for mistake in sorted((each for run in runs for each in results.evaluation(run).mistakes), reverse=True):
        worst.setdefault(results.path / _PATTERN.replace("????????", short_hash(mistake.path)), mistake)
    return dict(list(worst.items())[:MISTAKES])


def is_whole(file: Path) -> bool:
    """By PNG's own checksums."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            image.verify()
    except (OSError, SyntaxError, ValueError, IndexError):
        return False
    return True


def save_gallery(results: ResultsFolder, image_of: Callable[[str], Image.Image | None]) -> None:
    for file, mistake in worst_mistakes(results, results.records()).items():
        if not is_whole(file) and (image := image_of(mistake.path)):
            with atomic.new_file(file) as draft:
                image.save(draft, "png")


def delete_gallery(results: ResultsFolder) -> None:
    for file in results.path.glob(_PATTERN):
        file.unlink(missing_ok=True)
