"""What is known of the rows besides x and y: the groups that they come in, and what is given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Design:
    groups: np.ndarray  # (n,) indices; with no groups, each row has its own
    classes: np.ndarray  # (n,) indices of the given classes; with none, zeros
    numbers: np.ndarray  # (n, q) the given numbers, standardised; q may be 0
    regressors: dict[Any, Any] = field(default_factory=dict)  # a cache of those made from the numbers

    def __getitem__(self, rows: np.ndarray | slice) -> "Design":
        """Of those rows, with the indices counted anew in order of appearance."""
        return Design(pd.factorize(self.groups[rows])[0], pd.factorize(self.classes[rows])[0], self.numbers[rows])

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def conditional(self) -> bool:
        return bool(self.classes.any() or self.numbers.shape[1])

    @property
    def grouped(self) -> bool:
        return int(self.groups.max()) + 1 < len(self)

    @property
    def first_rows(self) -> np.ndarray:
        """Each group's first row."""
        return np.unique(self.groups, return_index=True)[1]

    def constant_in_groups(self, values: np.ndarray) -> bool:
        return bool((values == values[self.first_rows[self.groups]]).all())

    @property
    def exact(self) -> bool:
        """Whether, under the null hypothesis, like groups can be exchanged without changing the law of the data."""
        return not self.numbers.shape[1] and self.constant_in_groups(self.classes)

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of two folds that split no group. Groups are dealt in turn, by class and size."""
        order = np.lexsort((np.bincount(self.groups), self.classes[self.first_rows]))
        second = (np.argsort(order) % 2 == 1)[self.groups]
        return np.flatnonzero(~second), np.flatnonzero(second)
