"""`Predictions`: what a run, a saved model or a user's table says of some images. Every score is computed from one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

NEGATIVE = 0  # the class indices, where there are two classes
POSITIVE = 1


def decide(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return the predicted class indices (n,) of scores (n, classes).

    That is the class with the largest score. With a threshold, it is the second class from that score upwards.
    """
    if threshold is None:
        return scores.argmax(axis=1)
    return np.where(scores[:, POSITIVE] >= threshold, POSITIVE, NEGATIVE)


@dataclass(frozen=True)
class Predictions:
    """One model's scores for n images. The metrics need only the truth and the scores, and the intervals the groups."""

    truth: np.ndarray  # (n,) class indices
    # (n, classes) probabilities. Of two classes, a user's table may give the second's score on a scale of its own.
    scores: np.ndarray
    threshold: float | None = None  # as `decide` takes it
    classes: Sequence[str] = ()  # their names; a positive class is the second of two
    ids: Sequence[Any] = ()  # each image's path, or its row in a table
    groups: Sequence[Any] = ()  # names or numbers; images with the same one are not independent
    nuisance: np.ndarray | None = None  # (n,) subgroups, in a study that has a nuisance
    logits: np.ndarray | None = None  # (n, classes), from a saved model, whose scores may have rounded to 1

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        """Return the predictions of some of the images, which are chosen by their positions."""
        ids = [self.ids[row] for row in rows] if self.ids else ()
        groups = [self.groups[row] for row in rows]
        return Predictions(self.truth[rows], self.scores[rows], self.threshold, self.classes, ids, groups)

    @property
    def class_count(self) -> int:
        return int(self.scores.shape[1])

    @cached_property
    def predicted(self) -> np.ndarray:
        """The class that each image is given, (n,)."""
        return decide(self.scores, self.threshold)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The counts of images, (classes, classes), with a row for each true class."""
        counts = np.zeros((self.class_count, self.class_count), np.int64)
        np.add.at(counts, (self.truth, self.predicted), 1)
        return counts

    @cached_property
    def group_indices(self) -> np.ndarray:
        """Each image's group as an index from 0, (n,)."""
        return np.unique(self.groups, return_inverse=True)[1]

    def ranking(self, label: int) -> np.ndarray:
        """Return the scores (n,) that order the images for a class. Its log-odds do not tie where probabilities do."""
        if self.logits is None:
            return self.scores[:, label]
        return self.logits[:, label] - np.logaddexp.reduce(np.delete(self.logits, label, axis=1), axis=1)

    def against_the_rest(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each class, the mask (n,) of its images, and its scores (n,). Of two, yield the second alone."""
        for label in [POSITIVE] if self.class_count == 2 else range(self.class_count):
            yield label, self.truth == label, self.ranking(label)
