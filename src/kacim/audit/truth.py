"""The true classes in a table of predictions, and which of them is positive."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from kacim.audit.scores.names import ScoreName, score_names
from kacim.audit.table import Notes
from kacim.data.classes import MAX_CLASSES, Classes, choose_classes, findings
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.spelling import label_key, spellings

# These labels may mean that the truth is not known. They are not simply missing, since some data sets use them for a
# class: `unknown` marks the benign lesions with no exact diagnosis in ISIC 2020.
_UNKNOWN = {
    *("unknown", "unk", "unlabelled", "unlabeled", "uncertain", "unsure", "indeterminate", "undetermined"),
    *("missing", "pending", "not available", "-"),
}
_WAYS_TO_SAY_YES = {"1", "true", "yes", "positive"}
# `malignent` is this like `malignant`, by difflib's ratio, and `normal` is not so like `abnormal`.
_LIKENESS_OF_A_MISSPELLING = 0.87


@dataclass(frozen=True)
class Truth:
    """The true labels of n rows, and the classes that they fall into. A label is known by its `label_key`."""

    keys: np.ndarray  # (n,) each row's label
    labels: dict[str, str]  # the spelling of each label that occurs
    classes: Classes
    indices: np.ndarray  # (n,) each row's class
    positive_labels: set[str]  # one that has a column of scores may have no rows
    unknown_labels: set[str]

    @property
    def negative_labels(self) -> set[str]:
        """The labels of the first class, which is the negative one of two."""
        return {label for label, index in self.classes.index.items() if index == 0}

    @property
    def example(self) -> str:
        """A label to show in a message: a positive one, if there is one."""
        label = min(self.positive_labels or self.labels)
        return self.labels.get(label, label)

    @property
    def advice_on_unknown(self) -> str:
        """A sentence to end an error with, if a label such as `unknown` may be its cause."""
        if not self.unknown_labels:
            return ""
        return f" --skip-bad leaves out the rows of {self.labels[min(self.unknown_labels)]!r}."


def unknown_labels(labels: Collection[str], positive: Sequence[str], names: Sequence[ScoreName]) -> set[str]:
    """Return those of `labels` that may mean no truth. A label that is positive or has its own score is a class."""
    classes = {label_key(label) for label in positive} | {name.label for name in names}
    return _UNKNOWN.intersection(labels) - classes


def read_truth(
    column: str, cells: list[str], positive: Sequence[str], names: Sequence[ScoreName], notes: Notes
) -> Truth:
    """Return the truth in the cells of `column`, and note how it was read. `names` are those of the scores."""
    labels = spellings(cells)
    _require_classes(column, labels, positive)
    positive = positive or _positive_by_name(labels, names)
    _refuse_unclear_findings(labels, positive)

    # A positive class may lack rows, as a rare diagnosis does, if the scores show that it is no slip of the pen.
    occurring = {*labels, *(finding for label in labels for finding in findings(label))}
    only_in_scores = {name.label for name in names} - occurring
    positive_with_rows = [label for label in positive if label_key(label) not in only_in_scores]
    classes = choose_classes(labels, None, positive_with_rows or positive, is_ham10000=False)
    if classes.positive is not None and not positive:
        positive = [classes.positive]
        if labels.keys() == {"1", "2"}:
            notes.warnings.append("Of the classes 1 and 2, 1 is taken as positive. If it is 2, give --positive 2.")

    key_of_cell = {cell: label_key(cell) for cell in set(cells)}
    keys = [key_of_cell[cell] for cell in cells]
    truth = Truth(
        keys=np.array(keys, dtype=object),
        labels=labels,
        classes=classes,
        indices=np.array([classes.index[key] for key in keys]),
        positive_labels={label_key(label) for label in positive},
        unknown_labels=unknown_labels(labels, positive, names),
    )
    notes.reading.append(_describe(column, truth))
    notes.warnings += _doubts_about_labels(column, truth)
    return truth


def _require_classes(column: str, labels: dict[str, str], positive: Sequence[str]) -> None:
    """Refuse a column with one value, or with too many to be classes."""
    if len(labels) < 2:
        raise UserError(
            f"The truth, {column}, has a single class, {short_list(map(repr, labels.values()))}. It needs two or "
            "more. Check --truth."
        )
    joins_findings = any(len(findings(label)) > 1 for label in labels)
    if len(labels) > MAX_CLASSES and not (positive and joins_findings):
        raise UserError(
            f"The truth, {column}, has {len(labels)} values, past the limit of {MAX_CLASSES} classes. Check --truth."
        )


def _refuse_unclear_findings(labels: dict[str, str], positive: Sequence[str]) -> None:
    """Refuse a label such as `Edema, Effusion`, which may be one class or may list a positive finding."""
    positive_keys = {label_key(label) for label in positive}
    for label, spelling in labels.items():
        is_clear = label in positive_keys or len(findings(label)) > 1 or not re.search(r"[^\W\d]", label)
        included = positive_keys.intersection(findings(label, ",+&/"))
        if included and not is_clear:
            raise UserError(
                f"The label {spelling!r} may include the finding {min(included)!r}. If so, join findings with | or "
                "name it in --positive too. If not, give it another name in the table."
            )


def _positive_by_name(labels: dict[str, str], names: Sequence[ScoreName]) -> list[str]:
    """Return the positive class that names show, as a list of one, or an empty list to go by the usual labels."""
    telling_names = [name for name in names if name.spells_a_class and name.label in labels]
    named = [spelling for label, spelling in labels.items() if any(name.label == label for name in telling_names)]
    all_are_for_it = len(telling_names) == len(names) and not any(name.is_negated for name in names)
    if len(named) == 1 and all_are_for_it:  # as `p_benign` is, or `old_mel new_mel`
        return named

    if choose_classes(labels, None, (), is_ham10000=False).positive is not None:
        return []
    if len(named) == 1 and len(names) <= 2 and telling_names[0].is_plain:  # as in `p_mel p_other`
        return named
    if len(labels) == 2:  # of `melanoma` and `non-melanoma`, the first is positive
        for label, other in zip(labels, reversed(labels), strict=True):
            (mention,) = score_names([other], [label])
            if mention.is_negated and mention.is_plain:
                return [labels[label]]
    return []


def _describe(column: str, truth: Truth) -> str:
    """Return the sentences that give the classes, with their numbers of rows."""
    counts = Counter(truth.keys.tolist())

    def with_counts(labels: Collection[str]) -> str:
        commonest_first = sorted(labels, key=lambda label: (-counts[label], label))
        return short_list(f"{truth.labels[label]} ({counts[label]})" for label in commonest_first)

    opening = f"The truth is {column}, in {len(truth.keys)} rows."
    if len(truth.classes.names) > 2:
        return f"{opening} It has {len(truth.labels)} classes: {with_counts(truth.labels)}."
    positive_labels = truth.labels.keys() - truth.negative_labels
    return f"{opening} Positive: {with_counts(positive_labels)}. Negative: {with_counts(truth.negative_labels)}."


def _doubts_about_labels(column: str, truth: Truth) -> Iterator[str]:
    """Yield warnings about labels that may be no class at all, or another spelling of the positive one."""
    counts = Counter(truth.keys.tolist())
    negative_labels = truth.negative_labels if len(truth.classes.names) == 2 else set()

    def opening(label: str) -> str:
        role = "negative" if label in negative_labels else "a class"
        return f"The {counts[label]} rows whose {column} is {truth.labels[label]!r} count as {role}."

    for label in sorted(truth.unknown_labels):
        yield f"{opening(label)} If their truth is not known, leave them out with --skip-bad."
    if {"-1", "0"} <= negative_labels:
        yield f"{opening('-1')} If that means uncertain, empty those cells and give --skip-bad."
    if len(negative_labels) > 1:
        for label in sorted(negative_labels):
            is_another_yes = label in _WAYS_TO_SAY_YES and truth.positive_labels & _WAYS_TO_SAY_YES
            if is_another_yes or get_close_matches(label, truth.positive_labels, cutoff=_LIKENESS_OF_A_MISSPELLING):
                yield f"{opening(label)} If that means {truth.classes.positive!r}, name it in --positive too."
