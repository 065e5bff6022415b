"""When two texts mean the same column, the same label, the same id or the same side of a split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

# What spreadsheets, databases, R and pandas write in place of a value.
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n", "?", "#value!", "#ref!", "#div/0!"}
# Each of these is a class in some data set, but none is a patient.
_NO_ONE = {"none", "unknown", "-"}
_POSITIVE_WORDS = {"1", "true", "yes", "positive", "pos", "malignant", "abnormal"}
_NEGATIVE_WORDS = {"0", "-1", "false", "no", "negative", "neg", "benign", "normal", "healthy"}
_WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)(\.0+|,00?)")
_SIDE_BY_NAME = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
    "holdout": "test",
    "heldout": "test",
}


def text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in letter case or in how Unicode spells them."""
    return unicodedata.normalize("NFKC", text).casefold()


def column_key(name: str) -> str:
    """Return a key that is equal for spellings of one column's name, such as `lesion_id` and `Lesion ID`."""
    return re.sub(r"[\s_-]+", "", text_key(name))


@lru_cache(10_000)  # a column repeats its labels
def label_key(label: str) -> str:
    """Return a key that is equal for spellings of one label.

    `Benign` and `benign.` have one key. So have `1`, `1.0` and `1,00`, but not `1,000`, which may be a thousand.
    """
    key = text_key(label).strip().rstrip(".")
    whole_number = _WHOLE_WITH_ZEROS.fullmatch(key)
    return whole_number[1] if whole_number else key


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Return the most common spelling of each label, by its `label_key`, in the order of the keys."""
    # The sorting settles a tie between two spellings, whatever the order of the rows.
    counts = Counter(sorted(labels, reverse=True))
    spelling_by_key: dict[str, str] = {}
    for label, _ in counts.most_common():
        spelling_by_key.setdefault(label_key(label), label)
    return dict(sorted(spelling_by_key.items()))


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty or holds a usual mark of a missing value, such as `NA`."""
    return text_key(cell).strip() in _MISSING


def classes_in(cells: Sequence[str], is_empty: Callable[[str], bool] = is_missing) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct values in order, and each cell's index among them, (n,), or −1 if it `is_empty`."""
    key_of_cell = {cell: label_key(cell) for cell in set(cells) if not is_empty(cell)}
    names = spellings(cell for cell in cells if cell in key_of_cell)
    index_of_key = {key: index for index, key in enumerate(names)}
    indices = [index_of_key[key_of_cell[cell]] if cell in key_of_cell else -1 for cell in cells]
    return list(names.values()), np.array(indices, np.int64)


def names_an_outcome(name: str) -> bool:
    """Return whether `name` is a word such as `benign` or `positive`."""
    return name.isalpha() and label_key(name) in _POSITIVE_WORDS | _NEGATIVE_WORDS


def positive_by_its_word(keys: Collection[str]) -> str | None:
    """Return the one of two labels that is a word for positive, or else the one that is no word for negative."""
    if "1" in keys and any(key.isdecimal() and int(key) > 1 for key in keys):  # of the codes 1 and 2, either may be
        return None
    for candidates in (_POSITIVE_WORDS.intersection(keys), set(keys) - _NEGATIVE_WORDS):
        if len(keys) == 2 and len(candidates) == 1:
            return candidates.pop()
    return None


def group_key(cell: str) -> str | None:
    """Return a key that is equal for spellings of one id, by the rule for labels, or None if the cell names no one."""
    if is_missing(cell) or text_key(cell) in _NO_ONE:
        return None
    return label_key(cell)


def words(name: str) -> list[str]:
    """Return the words in a name, in lower case: `ISIC2017_TrainingData` has isic, training and data."""
    return re.findall(r"[^\W\d_]+", text_key(spaced_at_capitals(name)))


def spaced_at_capitals(name: str) -> str:
    """Return a name with a space before each capital that begins a new word, as in `TrainingData`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def side_in(name: str) -> str | None:
    """Return the side of a split that a file's or folder's name mentions, as `seg_train` does, or None."""
    for text in (name, *words(name)):
        side = side_of(text)
        if side is not None:
            return side
    return None


def side_of(text: str) -> str | None:
    """Return "train", "val" or "test" if `text` is a usual name of that side of a split, such as `Test set`."""
    name = re.sub(r"(set|data|split|images)?\.?$", "", column_key(text))
    return _SIDE_BY_NAME.get(name)
