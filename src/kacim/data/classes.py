"""From a source's labels to the classes of the task.

A label is what the source says of an image, such as `mel`. A class is what the model predicts, such as `malignant`,
and may hold several labels. A label such as `Edema|Effusion` joins several findings. Labels and findings are
compared by their `label_key`, so that spelling does not matter.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from typing import Any, Self

from kacim.data.sources import ham10000
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.kinds import MAX_CLASSES
from kacim.tables.spelling import is_missing, label_key, positive_by_its_word, words

_HAM10000_CLASSES = ["benign", "malignant"]
_JOINING_MARKS = "|;"
_DOUBTFUL_MARKS = ",+&/"  # these join findings in some tables, and are part of a name in others

# These may mean that the truth is not known. They are not simply missing, since some data sets use them for a class:
# `unknown` marks the benign lesions with no exact diagnosis in ISIC 2020.
_UNCERTAIN = {
    *("unknown", "unk", "unlabelled", "unlabeled", "unclassified", "missing", "pending", "tbd", "-"),
    *("not available", "not sure", "no label", "non-diagnostic", "nondiagnostic"),
}
# These cast the same doubt on any label that has them, as does a question mark.
_HEDGES = {
    *("uncertain", "unsure", "unclear", "indeterminate", "undetermined", "equivocal", "inconclusive", "ambiguous"),
    *("ungradable", "possible", "possibly", "probable", "probably", "maybe", "suspected"),
}
_WAYS_TO_SAY_YES = {"1", "true", "yes", "positive"}
# `malignent` is this like `malignant`, by difflib's ratio, and `normal` is not so like `abnormal`.
_LIKENESS_OF_A_MISSPELLING = 0.87
_SHORTEST_ABBREVIATION = 4  # letters


@dataclass(frozen=True)
class Classes:
    """The classes of a task, and which labels belong to each."""

    names: list[str]  # the positive class, if there is one, comes last
    positive: str | None
    index: dict[str, int]  # the key of each of the source's labels → its class
    positive_findings: frozenset[str] = frozenset()  # of two classes, a label that has one of them is in the second
    rest_is_negative: bool = False  # whether the first class is called "not" the second

    def as_json(self) -> dict[str, Any]:
        """Return the classes as a model file stores them."""
        return asdict(self) | {"positive_findings": sorted(self.positive_findings)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the classes that `as_json` described."""
        positive_findings = frozenset(stored["positive_findings"])
        return cls(stored["names"], stored["positive"], stored["index"], positive_findings, stored["rest_is_negative"])

    def index_of(self, label: str, kept: Iterable[str] = ()) -> int | None:
        """Return the class of a label, which may come from another source, or None if that would be a guess.

        A new label is negative only if it joins known findings, or if it is among those of --keep-labels, `kept`.
        """
        key = label_key(label)
        if key in self.index:
            return self.index[key]
        name_keys = [label_key(name) for name in self.names]
        if key in name_keys:  # a test set may say `malignant` where HAM10000 says `mel`
            return name_keys.index(key)
        if name_keys == _HAM10000_CLASSES and key in ham10000.DIAGNOSES:
            return 1 if key in ham10000.MALIGNANT else 0
        if self.positive_findings.intersection([key, *findings(key)]):
            return 1
        is_negative = key in map(label_key, kept)
        if self.rest_is_negative and joins_findings(key):
            known_findings = {finding for known_label in self.index for finding in findings(known_label)}
            is_negative |= known_findings.issuperset(findings(key))
        return 0 if is_negative and self.positive is not None else None


def unlabelled_keys(labels: Iterable[str], declared: Iterable[str]) -> set[str]:
    """Return the keys of those labels that mark a missing value, unless a flag has `declared` them classes."""
    missing_keys = {label_key(label) for label in set(labels) if is_missing(label)}
    return missing_keys - {label_key(label) for label in declared if label}


def uncertain_keys(labels: Iterable[str], declared: Iterable[str]) -> set[str]:
    """Return the keys of those labels that may mean "not known", unless a flag has `declared` them classes."""
    keys = {label_key(label) for label in set(labels)}
    uncertain = {key for key in keys if key in _UNCERTAIN or _HEDGES.intersection(words(key)) or "?" in key[1:]}
    if {"-1", "0"} <= keys:  # as in CheXpert
        uncertain.add("-1")
    return uncertain - {label_key(label) for label in declared}


def findings(label: str, marks: str = _JOINING_MARKS) -> list[str]:
    """Return the keys of the findings that a label such as `Edema|Effusion` joins."""
    parts = re.split(f"[{marks}]", label)
    return [label_key(part.strip(" []'\"")) for part in parts]


def joins_findings(label: str) -> bool:
    return len(findings(label)) > 1


def choose_classes(
    labels: dict[str, str],
    task: str | None,
    positive: Sequence[str],
    whole: Sequence[str] = (),
    flag: str = "--label-column",
) -> Classes:
    """Return the classes that a source's labels make.

    If there are two classes and nothing tells which is the positive one, the result's `positive` is None.

    Args:
        labels: Each label's key → its spelling, as `spellings` returns them.
        task: "binary", "multiclass", or None to go by the labels.
        positive: The labels or findings that the user named as positive.
        whole: Labels that join no findings, whatever marks they hold.
        flag: The flag that names the column of labels, for a refusal's remedy.
    """
    splittable = labels.keys() - {label_key(name) for name in whole}
    joined = {key: findings(key) for key in splittable if joins_findings(key)}
    # A few findings make thousands of mixes, which --positive brings down to two classes.
    if len(labels) > MAX_CLASSES and not (positive and joined):
        raise UserError(f"The data has {len(labels)} classes, past the limit of {MAX_CLASSES}. Check {flag}.")
    if len(labels) < 2:
        raise UserError(f"The data has a single class, {short_list(map(repr, labels.values()))}. It needs two or more.")
    if positive and task == "multiclass":
        raise UserError("--positive makes the task binary. Leave out it or --task multiclass.")

    asks_for_malignant = list(map(label_key, positive)) == ["malignant"] or (task == "binary" and not positive)
    if asks_for_malignant and labels.keys() <= ham10000.DIAGNOSES:
        index = _binary_index(labels, ham10000.MALIGNANT, _HAM10000_CLASSES)
        return Classes(list(_HAM10000_CLASSES), "malignant", index, frozenset({"malignant"}))
    if positive:
        require_among(labels, positive, "--positive", set().union(*joined.values()))
        _refuse_doubtful_labels(labels, splittable - joined.keys(), positive)
        return _classes_as_named(labels, joined, positive)
    if task == "binary" and len(labels) > 2:
        raise ambiguous_positive(labels.values())
    return _a_class_for_each_label(labels)


def uncertain_labels(names: Sequence[str], things: str) -> UserError:
    """Return the error for labels that `uncertain_keys` has found. `things` is what they label, in the plural."""
    return UserError(
        f"The label {' or '.join(map(repr, names))} may mean that the class is not known. Leave those {things} out "
        f"with --skip-bad, or count them with --keep-labels {shlex.join(names)}."
    )


def ambiguous_positive(names: Iterable[str]) -> UserError:
    """Return the error for classes of which any could be the positive one."""
    return UserError(
        f"The positive class is ambiguous among {short_list(map(repr, names))}. Name it with --positive, "
        "or give --task multiclass to do without sensitivity and specificity."
    )


def require_among(labels: Mapping[str, str], names: Sequence[str], flag: str, other_keys: Collection[str] = ()) -> None:
    """Refuse a name in a flag that is none of the `labels`, as `spellings` returns them, nor among `other_keys`."""
    for name in names:
        if label_key(name) not in labels and label_key(name) not in other_keys:
            raise UserError(f"{flag} {name!r} is not a label. {suggestion(name, labels.values())}")


def _refuse_doubtful_labels(labels: Mapping[str, str], plain_keys: set[str], positive: Sequence[str]) -> None:
    """Refuse a label that would count as negative though it may be positive, as `Edema, Effusion` or `malignent`."""
    positive_keys = {label_key(name) for name in positive}
    for key in sorted(plain_keys - positive_keys):
        has_letters = re.search(r"[^\W\d]", key)  # without any, a comma or a slash is part of a number
        included = positive_keys.intersection(findings(key, _DOUBTFUL_MARKS))
        if has_letters and included:
            raise UserError(
                f"The label {labels[key]!r} may include the finding {min(included)!r}. If so, join findings with | "
                "or name it in --positive too. If not, name it in --keep-labels."
            )
        namesake = next((name for name in positive if _may_mean_the_same(key, label_key(name))), None)
        if namesake and len(labels.keys() - positive_keys) > 1:
            raise UserError(
                f"The label {labels[key]!r} may mean {namesake!r}. If so, name it in --positive too. If not, name it "
                "in --keep-labels."
            )


def _may_mean_the_same(key: str, other: str) -> bool:
    """Return whether two labels both say yes, or differ only by a slip or an abbreviation. Numbers must be equal."""
    if {key, other} <= _WAYS_TO_SAY_YES:
        return True
    shorter, longer = sorted([key, other], key=len)
    if len(shorter) >= _SHORTEST_ABBREVIATION and longer.isalpha() and longer.startswith(shorter):
        return True
    parts, other_parts = (re.findall(r"\d+|[^\W\d_]+|[-+−±<>=≤≥]", text) for text in (key, other))
    return len(parts) == len(other_parts) and all(
        SequenceMatcher(a=part, b=other_part).ratio() >= _LIKENESS_OF_A_MISSPELLING
        for part, other_part in zip(parts, other_parts, strict=True)
    )


def _classes_as_named(labels: Mapping[str, str], joined: Mapping[str, list[str]], positive: Sequence[str]) -> Classes:
    """Return two classes. The labels that are in `positive`, or that join one of its findings, are the second."""
    positive_findings = frozenset(map(label_key, positive))
    positive_labels = labels.keys() & positive_findings
    positive_labels |= {key for key, parts in joined.items() if positive_findings.intersection(parts)}

    spelling = {label_key(name): name for name in positive} | dict(labels)  # the source's own, where it has one
    positive_name = "+".join(spelling[key] for key in sorted(positive_findings))
    negative_labels = [name for key, name in labels.items() if key not in positive_labels]
    rest_is_negative = len(negative_labels) != 1
    negative_name = f"not {positive_name}" if rest_is_negative else negative_labels[0]

    names = [negative_name, positive_name]
    index = _binary_index(labels, positive_labels, names)
    return Classes(names, positive_name, index, positive_findings, rest_is_negative)


def _binary_index(labels: Mapping[str, str], positive_labels: Collection[str], names: Sequence[str]) -> dict[str, int]:
    """Return each label's class, 0 or 1. Refuse labels that all fall in one class."""
    index = {key: 1 if key in positive_labels else 0 for key in labels}
    used_classes = set(index.values())
    if len(used_classes) == 1:
        raise UserError(f"That leaves a single class, {names[used_classes.pop()]!r}. Name other --positive classes.")
    return index


def _a_class_for_each_label(labels: Mapping[str, str]) -> Classes:
    """Return the labels as classes. Of two, one is positive if their words tell which."""
    if len(labels) > 2:
        return Classes(list(labels.values()), None, {key: position for position, key in enumerate(labels)})
    positive_key = positive_by_its_word(labels)
    first, second = labels
    if first == positive_key:
        first, second = second, first
    return Classes(
        names=[labels[first], labels[second]],
        positive=None if positive_key is None else labels[positive_key],
        index={key: 1 if key == second else 0 for key in labels},
        positive_findings=frozenset({second}),
    )
