"""The true classes in a table of scores, and which of them is positive."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from kacim.data.classes import (
    Classes,
    choose_classes,
    findings,
    require_among,
    uncertain_keys,
    uncertain_labels,
    unlabelled_keys,
)
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.notes import Notes
from kacim.score_tables.names import ScoreName, score_names
from kacim.score_tables.request import AuditRequest
from kacim.tables.spelling import label_key, positive_by_its_word, spellings


@dataclass(frozen=True)
class Truth:
    """The true labels of n rows, and the classes that they fall into. A label is known by its `label_key`."""

    keys: np.ndarray  # (n,) each row's label
    labels: dict[str, str]  # the spelling of each label that occurs
    classes: Classes
    indices: np.ndarray  # (n,) each row's class
    positive_labels: set[str]  # one that has a column of scores may have no rows

    @property
    def negative_labels(self) -> set[str]:
        """The labels of the first class, which is the negative one of two."""
        return {label for label, index in self.classes.index.items() if index == 0}


def lacks_truth(cells: list[str], request: AuditRequest, names: Sequence[ScoreName]) -> np.ndarray:
    """Return whether each row has no truth, (n,). A label such as `unknown` is none with --skip-bad, and else refused.

    One that a flag names, or that has its own score, is a class.
    """
    declared = [*request.positive, *request.keep_labels]
    uncertain = uncertain_keys(cells, [*declared, *(name.label for name in names if name.label)])
    labels = spellings(cells)
    if uncertain and not request.skip_bad:
        raise uncertain_labels([labels[key] for key in sorted(uncertain)], "rows")
    require_among(labels, request.keep_labels, "--keep-labels")
    lacking = unlabelled_keys(cells, declared) | uncertain
    return np.array([label_key(cell) in lacking for cell in cells])


def read_truth(column: str, cells: list[str], request: AuditRequest, names: Sequence[ScoreName], notes: Notes) -> Truth:
    """Return the truth in the cells of `column`, and note how it was read. `names` are those of the scores."""
    labels = spellings(cells)
    positive = request.positive or _positive_by_name(labels, names)

    # A positive class may lack rows, as a rare diagnosis does, if the scores show that it is no slip of the pen.
    occurring = {*labels, *(finding for label in labels for finding in findings(label))}
    only_in_scores = {name.label for name in names} - occurring
    positive_with_rows = [label for label in positive if label_key(label) not in only_in_scores]
    classes = choose_classes(labels, None, positive_with_rows or positive, request.keep_labels, "--truth")
    if classes.positive is None and labels.keys() == {"1", "2"}:
        raise UserError("Of the classes 1 and 2, either may be the positive one. Name it with --positive.")
    if classes.positive is not None and not positive:
        positive = [classes.positive]

    keys = list(map(label_key, cells))
    truth = Truth(
        keys=np.array(keys, dtype=object),
        labels=labels,
        classes=classes,
        indices=np.array([classes.index[key] for key in keys]),
        positive_labels={label_key(label) for label in positive},
    )
    notes.facts.append(_describe(column, truth))
    return truth


def _positive_by_name(labels: dict[str, str], names: Sequence[ScoreName]) -> list[str]:
    """Return the positive class that names show, as a list of one, or an empty list to go by the usual labels."""
    telling_names = [name for name in names if name.spells_a_class and name.label in labels]
    named = [spelling for label, spelling in labels.items() if any(name.label == label for name in telling_names)]
    all_are_for_it = len(telling_names) == len(names) and not any(name.is_negated for name in names)
    if len(named) == 1 and all_are_for_it:  # as `p_benign` is, or `old_mel new_mel`
        return named

    if positive_by_its_word(labels):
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
