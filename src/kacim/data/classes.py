"""From a source's labels to the classes of the task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kacim.data import ham10000
from kacim.errors import UserError, listing, suggestion
from kacim.tables.spelling import is_missing, label_key

MAX_CLASSES = 1000
_POSITIVE = {"1", "true", "yes", "positive", "pos", "malignant", "abnormal"}
_NEGATIVE = {"0", "-1", "false", "no", "negative", "neg", "benign", "normal", "healthy"}


@dataclass(frozen=True)
class Classes:
    names: list[str]  # the positive class, if there is one, comes last
    positive: str | None
    index: dict[str, int]  # by `label_key`


def choose_classes(labels: dict[str, str], task: str | None, positive: Sequence[str], is_ham10000: bool) -> Classes:
    """`labels` is from `spellings`. With two classes and no way to tell, `positive` is left None."""
    if len(labels) < 2:
        raise UserError(f"The data has a single class, {listing(map(repr, labels.values()))}. It needs two or more.")
    if len(labels) > MAX_CLASSES:
        raise UserError(f"The data has {len(labels)} classes, past the limit of {MAX_CLASSES}. Check --label-column.")
    if positive and task == "multiclass":
        raise UserError("--positive makes the task binary. Leave out it or --task multiclass.")
    for name in positive:
        if label_key(name) not in labels:
            if is_ham10000 and tuple(map(label_key, positive)) == ("malignant",):
                return choose_classes(labels, "binary", (), is_ham10000)
            raise UserError(f"--positive {name!r} is not a class. {suggestion(name, labels.values())}")

    chosen = {label_key(name) for name in positive}
    if not chosen and (task == "binary" or (task is None and is_ham10000)):
        if labels.keys() <= ham10000.DIAGNOSES:
            return _two_classes(labels, labels.keys() & ham10000.MALIGNANT, ["benign", "malignant"])
        if is_ham10000:
            strangers = listing(repr(labels[key]) for key in labels.keys() - ham10000.DIAGNOSES)
            raise UserError(f"HAM10000 has no diagnosis {strangers}. Mend the table, or give --positive.")
        if len(labels) > 2:
            raise ambiguous_positive(labels.values())
    if not chosen and len(labels) == 2:
        by_name, by_exclusion = labels.keys() & _POSITIVE, labels.keys() - _NEGATIVE
        chosen = next((keys for keys in (by_name, by_exclusion) if len(keys) == 1), set())
    if not chosen:
        return Classes(list(labels.values()), None, {key: index for index, key in enumerate(labels)})
    sides = [[name for key, name in labels.items() if (key in chosen) == side] for side in (False, True)]
    positive_name = "+".join(sides[1])
    rest = f"not {positive_name}" if len(sides[0]) != 1 else sides[0][0]
    return _two_classes(labels, chosen, [rest, positive_name])


def class_of(label: str, names: Sequence[str]) -> int | None:
    """Which of the classes that `choose_classes` named a source's label belongs to, if any."""
    key, keys = label_key(label), list(map(label_key, names))
    if key in keys:
        return keys.index(key)
    if len(names) != 2 or is_missing(label):
        return None
    if keys == ["benign", "malignant"] and key in ham10000.DIAGNOSES:
        return int(key in ham10000.MALIGNANT)
    if key in map(label_key, names[1].split("+")):
        return 1
    return 0 if names[0] == f"not {names[1]}" else None


def has_positive(names: Sequence[str]) -> bool:
    """Whether the names alone show that the second of two classes is the positive one."""
    keys = list(map(label_key, names))
    return len(keys) == 2 and (keys[1] in _POSITIVE or keys[0] in {*_NEGATIVE, f"not {keys[1]}"})


def ambiguous_positive(names: Iterable[str]) -> UserError:
    return UserError(
        f"The positive class is ambiguous among {listing(map(repr, names))}. Name it with --positive, "
        "or give --task multiclass to do without sensitivity and specificity."
    )


def _two_classes(labels: dict[str, str], chosen: set[str], names: list[str]) -> Classes:
    if not chosen or chosen == labels.keys():
        raise UserError(f"That leaves a single class, {names[bool(chosen)]!r}. Name other --positive classes.")
    return Classes(names, names[1], {key: int(key in chosen) for key in labels})
