"""The gallery: small copies of images, such as the baseline's worst mistakes. A report shows those that it finds."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from kacim.config.arms import BASELINE
from kacim.plumbing import atomic
from kacim.results.evaluation import MISTAKES, Mistake
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord, short_hash

_FILE_NAME = "gallery/{kind}-{hash}.png"
_KINDS = ("mistake", "rim", "copy")


def gallery_file(results: ResultsFolder, kind: str, path: str) -> Path:
    """Return the gallery's file for the image `path`, shown as one of the `_KINDS`."""
    return results.path / _FILE_NAME.format(kind=kind, hash=short_hash(path))


def worst_mistakes(results: ResultsFolder, records: Sequence[RunRecord]) -> dict[Path, Mistake]:
    """Return the worst mistakes of all the baseline's runs, each under the file for its copy. No image comes twice."""
    mistakes = []
    for record in records:
        if record.scored and record.run.arm == BASELINE:
            mistakes += results.evaluation(record.run).mistakes

    worst: dict[Path, Mistake] = {}
    for mistake in sorted(mistakes, reverse=True):
        worst.setdefault(gallery_file(results, "mistake", mistake.path), mistake)
        if len(worst) == MISTAKES:
            break
    return worst


def was_turned_off(results: ResultsFolder) -> bool:
    """Return whether the study has mistakes and its gallery holds none of them, as after `--no-gallery`."""
    files = worst_mistakes(results, results.records())
    return bool(files) and not any(file.exists() for file in files)


def is_whole(file: Path) -> bool:
    """Return whether a copy exists and passes PNG's own checksums."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            image.verify()
    except (OSError, SyntaxError, ValueError, IndexError):
        return False
    return True


def save_gallery(results: ResultsFolder, image_of: Callable[[str], Image.Image | None]) -> None:
    """Write the copies that are missing or damaged. `image_of` returns the image of a path in predictions.csv."""
    for file, mistake in worst_mistakes(results, results.records()).items():
        if is_whole(file):
            continue
        image = image_of(mistake.path)
        if image is not None:
            with atomic.new_file(file) as draft:
                image.save(draft, "png")


def delete_gallery(results: ResultsFolder) -> None:
    """Delete every copy, also those of mistakes that are no longer among the worst."""
    for kind in _KINDS:
        for file in results.path.glob(_FILE_NAME.format(kind=kind, hash="????????")):
            file.unlink(missing_ok=True)
