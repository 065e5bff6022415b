"""From a source's labels to the classes of the task."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kacim.data.sources import ham10000
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.spelling import is_missing, label_key

MAX_CLASSES = 1000
_POSITIVE = {"1", "true", "yes", "positive", "pos", "malignant", "abnormal"}
_NEGATIVE = {"0", "-1", "false", "no", "negative", "neg", "benign", "normal", "healthy"}


@dataclass(frozen=True)
class Classes:
    names: list[str]  # the positive class, if there is one, comes last
    positive: str | None
    index: dict[str, int]  # by `label_key`


def names_an_outcome(name: str) -> bool:
    return name.isalpha() and label_key(name) in _POSITIVE | _NEGATIVE


def findings(label: str, marks: str = "|;") -> list[str]:
    """The keys of what a label such as `Edema|Effusion` joins."""
    return [label_key(part.strip(" []'\"")) for part in re.split(f"[{marks}]", label)]


def choose_classes(
    labels: dict[str, str], task: str | None, positive: Sequence[str], is_ham10000: bool, whole: Sequence[str] = ()
) -> Classes:
    """`labels` is from `spellings`, and those in `whole` join no findings.

    With two classes and no way to tell, `positive` is left None.
    """
    joined = {key: findings(key) for key in labels.keys() - map(label_key, whole) if len(findings(key)) > 1}
    if len(labels) > MAX_CLASSES and not (positive and joined):
        raise UserError(f"The data has {len(labels)} classes, past the limit of {MAX_CLASSES}. Check --label-column.")
    if len(labels) < 2:
        raise UserError(f"The data has a single class, {short_list(map(repr, labels.values()))}. It needs two or more.")
    if positive and task == "multiclass":
        raise UserError("--positive makes the task binary. Leave out it or --task multiclass.")
    for name in whole:
        if label_key(name) not in labels:
            raise UserError(f"--keep-labels {name!r} is not a label. {suggestion(name, labels.values())}")
    for name in positive:
        if label_key(name) not in {*labels, *(part for parts in joined.values() for part in parts)}:
            if is_ham10000 and tuple(map(label_key, positive)) == ("malignant",):
                return choose_classes(labels, "binary", (), is_ham10000)
            raise UserError(f"--positive {name!r} is not a class. {suggestion(name, labels.values())}")

    chosen = {label_key(name) for name in positive}
    for key in sorted(labels.keys() - chosen - joined.keys() - set(map(label_key, whole))):
        if re.search(r"[^\W\d]", key) and (named := chosen.intersection(findings(key, ",+&/"))):
            raise UserError(
                f"The label {labels[key]!r} may include the finding {min(named)!r}. If so, join findings with | "
                "or name it in --positive too. If not, name it in --keep-labels."
            )
    if not chosen and (task == "binary" or (task is None and is_ham10000)):
        if labels.keys() <= ham10000.DIAGNOSES:
            return _two_classes(labels, labels.keys() & ham10000.MALIGNANT, ["benign", "malignant"])
        if is_ham10000:
            strangers = short_list(repr(labels[key]) for key in labels.keys() - ham10000.DIAGNOSES)
            raise UserError(f"HAM10000 has no diagnosis {strangers}. Mend the table, or give --positive.")
        if len(labels) > 2:
            raise ambiguous_positive(labels.values())
    if not chosen and len(labels) == 2:
        by_name, by_exclusion = labels.keys() & _POSITIVE, labels.keys() - _NEGATIVE
        chosen = next((keys for keys in (by_name, by_exclusion) if len(keys) == 1), set())
    if not chosen:
        return Classes(list(labels.values()), None, {key: index for index, key in enumerate(labels)})
    spelt = {label_key(name): name for name in positive} | labels
    positive_name = "+".join(spelt[key] for key in sorted(chosen))
    chosen = chosen & labels.keys() | {key for key, parts in joined.items() if positive and chosen.intersection(parts)}
    others = [name for key, name in labels.items() if key not in chosen]
    return _two_classes(labels, chosen, [others[0] if len(others) == 1 else f"not {positive_name}", positive_name])


def class_of(label: str, names: Sequence[str]) -> int | None:
    """Which of the classes that `choose_classes` named a source's label belongs to, if any."""
    key, keys = label_key(label), list(map(label_key, names))
    if key in keys:
        return keys.index(key)
    if len(names) != 2 or is_missing(label):
        return None
    if keys == ["benign", "malignant"] and key in ham10000.DIAGNOSES:
        return int(key in ham10000.MALIGNANT)
    if {key, *findings(key)}.intersection(map(label_key, names[1].split("+"))):
        return 1
    return 0 if names[0] == f"not {names[1]}" else None


def has_positive(names: Sequence[str]) -> bool:
    """Whether the names alone show that the second of two classes is the positive one."""
    keys = list(map(label_key, names))
    return len(keys) == 2 and (keys[1] in _POSITIVE or keys[0] in {*_NEGATIVE, f"not {keys[1]}"})


def ambiguous_positive(names: Iterable[str]) -> UserError:
    return UserError(
        f"The positive class is ambiguous among {short_list(map(repr, names))}. Name it with --positive, "
        "or give --task multiclass to do without sensitivity and specificity."
    )


def _two_classes(labels: dict[str, str], chosen: set[str], names: list[str]) -> Classes:
    if not chosen or chosen == labels.keys():
        raise UserError(f"That leaves a single class, {names[bool(chosen)]!r}. Name other --positive classes.")
    return Classes(names, names[1], {key: int(key in chosen) for key in labels})
