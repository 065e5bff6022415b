"""When two texts mean the same column or the same label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n", "?", "#value!", "#ref!", "#div/0!"}
_NO_ONE = {"none", "unknown", "-"}  # each is a class in some data set, but no patient
_SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}


def text_key(text: str) -> str:
    """Equal for texts that differ only in letter case or in how Unicode spells them."""
    return unicodedata.normalize("NFKC", text).casefold()


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", text_key(name))


def label_key(label: str) -> str:
    """Equal for spellings of one label: `Benign` and `benign.`; `1`, `1.0` and `1,00`, but not `1,000`."""
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", text_key(label).strip().rstrip("."))


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each label's key → its most common spelling."""
    chosen: dict[str, str] = {}
    for label, _ in Counter(sorted(labels, reverse=True)).most_common():
        chosen.setdefault(label_key(label), label)
    return dict(sorted(chosen.items()))


def is_missing(cell: str) -> bool:
    return text_key(cell).strip() in _MISSING


def group_key(cell: str) -> str | None:
    """Equal for spellings of one id, by the rule for labels. None if the cell names no one."""
    return None if is_missing(cell) or text_key(cell) in _NO_ONE else label_key(cell)


def words(name: str) -> list[str]:
    """`ISIC2017_TrainingData` → isic, training, data."""
    return re.findall(r"[^\W\d_]+", text_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def side_in(name: str) -> str | None:
    """The side of a split that a file's or folder's name mentions, as `seg_train` does."""
    return side_of(name) or next(filter(None, map(side_of, words(name))), None)


def side_of(text: str) -> str | None:
    """train, val or test, if `text` is a usual name of that side of a split."""
    return _SIDES.get(re.sub(r"(set|data|split|images)?\.?$", "", column_key(text)))
