"""What is known of the rows besides x and y: the groups that they come in, and what is given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.grid import bulk_spread, normal_scores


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


_LANDMARKS = 128
_ROWS_A_REGRESSOR = 6
_TIED = 0.2  # a column with this share of one value is discrete, and has no mean and spread to take out


class Residuals:
    """values (n, …) → what is left by their means in `cells`, and in each class by a regression on the numbers."""

    def __init__(self, design: Design, like: Tensor, cells: np.ndarray | None = None, richness: float = 1) -> None:
        self.cells = torch.from_numpy(design.classes if cells is None else cells).to(like.device)
        self._sizes = self.cells.bincount().to(like)[:, None]
        self._bases: list[tuple[Tensor, Tensor]] = []
        if design.numbers.shape[1]:
            for label, members in pd.Series(design.classes).groupby(design.classes).indices.items():
                if (key := (label, richness)) not in design.regressors:
                    design.regressors[key] = _smooth_functions(torch.from_numpy(design.numbers[members]), richness)
                rows, regressors = torch.from_numpy(members).to(like.device), design.regressors[key].to(like)
                left, singular, _ = torch.linalg.svd(self._centred(regressors, rows), full_matrices=False)
                self._bases.append((rows, left[:, singular > 1e-3]))

    def __call__(self, values: Tensor) -> Tensor:
        left = self._centred(values.flatten(1), slice(None))
        for rows, basis in self._bases:
            left[rows] -= basis @ (basis.T @ left[rows])
        return left.view(values.shape)

    def _centred(self, columns: Tensor, rows: Tensor | slice) -> Tensor:
        sums = columns.new_zeros(len(self._sizes), columns.shape[1]).index_add_(0, self.cells[rows], columns)
        return columns - (sums / self._sizes)[self.cells[rows]]


def _smooth_functions(numbers: Tensor, richness: float) -> Tensor:
    """Regressors of unit length: the numbers, then the smoothest functions of their ranks. More rows get more."""
    rows, width = numbers.shape
    count = min(round(richness * 2 * min(width, 3) * rows**0.35), rows // _ROWS_A_REGRESSOR, _LANDMARKS)
    scores = normal_scores(numbers.double())
    landmarks = scores[torch.linspace(0, rows - 1, min(rows, _LANDMARKS)).long()]
    distances = torch.cdist(scores, landmarks) / width**0.5
    kernel = (1 + distances) * torch.exp(-distances)  # Matérn's, whose eigenfunctions come in order of roughness
    kernel -= kernel.mean(0)
    values, vectors = torch.linalg.eigh(kernel.T @ kernel)
    smoothest = vectors[:, values > 1e-13 * values[-1]].flip(1)
    centred = numbers - numbers.mean(0)
    regressors = torch.cat([centred, kernel @ smoothest[:, :count]], dim=1)[:, :count]
    return torch.nn.functional.normalize(regressors, dim=0, eps=1e-9)


def adjusted(columns: Tensor, design: Design) -> Tensor:
    """`columns` less the centre that the given values predict, and over the spread that given numbers predict.

    That leaves conditional independence as it is, and lets one frequency serve all given values.
    """
    if not design.conditional:
        return columns
    medians = pd.DataFrame(columns.cpu().numpy()).groupby(design.classes).transform("median").to_numpy()
    left = columns - torch.tensor(medians).to(columns)
    if design.numbers.shape[1]:
        ordered, tied = columns.sort(0).values, round(_TIED * len(columns))
        continuous = ~(ordered[tied:] == ordered[:-tied]).any(0)
        left[:, continuous] = _without_mean_and_spread(left[:, continuous], design)
    return left / left.std(0).clamp(min=1e-6)


def _without_mean_and_spread(columns: Tensor, design: Design) -> Tensor:
    of_mean, of_spread = (Residuals(design, columns, richness=richness) for richness in (1, 0.3))
    limit = 4 * bulk_spread(columns / columns.std(0).clamp(min=1e-6)) * columns.std(0)
    for _ in range(4):  # Huber's regression: one outlier would shift all its neighbours
        clipped = columns.clamp(-limit, limit)
        columns = columns - (clipped - of_mean(clipped))
        limit = 8 * columns.abs().median(0).values + 1e-6
    sizes = (columns.abs() + limit / 32).log()
    return columns * torch.exp(of_spread(sizes) - sizes)


def conditional_deltas(u: Tensor, v: Tensor, residuals: Residuals) -> tuple[Tensor, Tensor]:
    """For projections (k, n): each class's share times its Δ of the residual waves, as complex (k, classes).

    With it come the derivatives by u and by v of Σ |Δ| over the classes, as (2, k, n).
    """
    angles = torch.stack([u.T, v.T], dim=1)  # (n, 2, k)
    waves = torch.complex(angles.cos(), angles.sin())
    left = torch.view_as_complex(residuals(torch.view_as_real(waves)))
    products = left[:, 0] * left[:, 1] / len(left)
    deltas = products.new_zeros(int(residuals.cells.max()) + 1, len(u)).index_add_(0, residuals.cells, products)
    # The residuals are a projection, so only the other side's need be taken.
    slopes = -(deltas.sgn().conj()[residuals.cells, None] * waves * left.flip(1)).imag / len(left)
    return deltas.T, slopes.permute(1, 2, 0)
