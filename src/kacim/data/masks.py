"""Telling masks and overlays from the images that they belong to."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from kacim.tables.spelling import text_key

_KINDS = "(masks?|seg|segmentations?|overlays?|gt|ground.?truths?|anno|annotations?|labels?|superpixels|lesion|roi)"
_IN_NAME = re.compile(rf"[-_ .]{_KINDS}([-_ ]?\d+)?$|^{_KINDS}[-_ ]")
_FOLDER = re.compile(_KINDS)
_IMAGE_FOLDER = re.compile("images?|imgs?|photos?|originals?")


def masks_among(names: Iterable[str]) -> set[str]:
    """Those marked as masks by name or folder, if most have an unmarked twin: `mask` may also be a class."""
    plain, by_name, by_folder = set(), {}, {}
    for name in names:
        path = PurePosixPath(text_key(name))
        place = tuple(
            part for part in path.parent.parts if not (_FOLDER.fullmatch(part) or _IMAGE_FOLDER.fullmatch(part))
        )
        if _IN_NAME.search(path.stem):
            by_name[name] = (_IN_NAME.sub("", path.stem),)
        elif any(map(_FOLDER.fullmatch, path.parent.parts)):
            by_folder[name] = (*place, "/", path.stem)
        else:
            plain |= {(path.stem,), (*place, "/", path.stem)}
    masks: set[str] = set()
    for marked in (by_name, by_folder):
        twinned = {name for name, twin in marked.items() if twin in plain}
        masks |= marked.keys() if 2 * len(twinned) > len(marked) else set()
    return masks
