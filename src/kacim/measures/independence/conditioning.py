"""What is known of the rows besides x and y: the groups that they come in, and the given values.

Conditioning takes two steps. `adjusted` takes the centre and the spread that the given values predict out of each
column. `Residuals` then takes what they still predict out of the waves exp(i α·x) and exp(i β·y). The covariance of
these residual waves is the conditional Δ, which is 0 at every frequency under conditional independence.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures.robust import bulk_spread, normal_scores

LEAST_DEVIATION = 1e-6  # a column is divided by no less, so that a constant one stays 0

# The regression on given numbers has about 2 · n^0.35 regressors for each number: 20 at 700 rows. The count grows
# with n, so that the bias vanishes, and slower than √n, so that the fit's own noise does too.
_REGRESSORS_A_NUMBER = 2
_GROWTH_OF_REGRESSORS = 0.35
_MOST_NUMBERS_COUNTED = 3
_LEAST_ROWS_A_REGRESSOR = 6
_LANDMARKS = 128  # the rows at which the kernel is centred, and so the most regressors that there can be
_LEAST_EIGENVALUE = 1e-13  # as a share of the largest; a smaller one is rounding in float64
_LEAST_SINGULAR_VALUE = 1e-3  # of regressors of unit length; a smaller one means that they repeat each other

_COLUMNS_AT_ONCE = 32  # pandas makes several copies for its medians, and a side may have 1000 one-hot columns
_TIED_SHARE = 0.2  # a column with more than this share of one value is discrete
_RICHNESS_FOR_SPREAD = 0.3  # a spread is harder to estimate than a mean, so it gets fewer regressors
_HUBER_ROUNDS = 4
_FIRST_CLIP = 4  # in spreads of the column's bulk
_LATER_CLIP = 8  # in median absolute residuals, which is 5.4 deviations of normal ones
_CLIP_OVER_LOG_OFFSET = 32  # a quarter of the median residual is added before the log, which is unbounded at 0


@dataclass(frozen=True)
class Design:
    """The groups and the given values of n rows."""

    groups: np.ndarray  # (n,) indices from 0; with no groups, each row has its own
    classes: np.ndarray  # (n,) indices of the given classes; with none, zeros
    numbers: np.ndarray  # (n, q) the given numbers, standardised; q may be 0
    regressors: dict[tuple[int, float], Tensor] = field(default_factory=dict)  # a cache, by class and richness

    def __getitem__(self, rows: np.ndarray | slice) -> "Design":
        """Return the design of those rows, with groups and classes numbered anew in order of appearance."""
        groups, _ = pd.factorize(self.groups[rows])
        classes, _ = pd.factorize(self.classes[rows])
        return Design(groups, classes, self.numbers[rows])

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1

    @property
    def class_count(self) -> int:
        """The number of given classes, which is 1 where none is given."""
        return int(self.classes.max()) + 1

    @property
    def has_numbers(self) -> bool:
        """Whether any numbers are given."""
        return self.numbers.shape[1] > 0

    @property
    def conditional(self) -> bool:
        """Whether any classes or numbers are given."""
        return self.class_count > 1 or self.has_numbers

    @property
    def grouped(self) -> bool:
        """Whether any group has several rows."""
        return self.group_count < len(self)

    @property
    def first_rows(self) -> np.ndarray:
        """Each group's first row, as (groups,)."""
        _, first_rows = np.unique(self.groups, return_index=True)
        return first_rows

    @property
    def exact(self) -> bool:
        """Whether, under the null hypothesis, like groups can be exchanged without changing the law of the data."""
        return not self.has_numbers and self.constant_in_groups(self.classes)

    def constant_in_groups(self, values: np.ndarray) -> bool:
        """Return whether all rows of a group have the same `values`, which are (n, …), in every group."""
        values_of_first_row = values[self.first_rows[self.groups]]
        return bool((values == values_of_first_row).all())

    def rows_with_numbers_of_their_own(self) -> np.ndarray:
        """Return one row of each group if all its rows have the same given numbers, and otherwise all rows."""
        if self.constant_in_groups(self.numbers):
            return self.first_rows
        return np.arange(len(self))

    def given_only(self, number: int) -> "Design":
        """Return the design with just one of its given numbers."""
        return Design(self.groups, self.classes, self.numbers[:, [number]])

    def subset(self, rows: np.ndarray) -> "Design":
        """Return the design of those ascending rows. If they are all rows, it is this one, with its regressors."""
        return self if len(rows) == len(self) else self[rows]

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of two folds that split no group.

        The groups are sorted by class and then by size, and dealt out in turn, so that the folds are alike in both.
        """
        sizes = np.bincount(self.groups)
        sorted_groups = np.lexsort((sizes, self.classes[self.first_rows]))
        in_second_fold = np.isin(self.groups, sorted_groups[1::2])
        return np.flatnonzero(~in_second_fold), np.flatnonzero(in_second_fold)


class Residuals:
    """The linear map from values (n, …) to what the design does not explain of them, in the same shape.

    It subtracts the mean of each cell and then, class by class, a regression on smooth functions of the given numbers.

    Args:
        design: The design of the n rows.
        like: A tensor with the values' type and device.
        cells: (n,) indices of the cells, each of which lies within one class. By default the cells are the classes.
        richness: A factor on the number of regressors.
    """

    def __init__(self, design: Design, like: Tensor, cells: np.ndarray | None = None, richness: float = 1) -> None:
        if cells is None:
            cells = design.classes
        self.cells = torch.from_numpy(cells).to(like.device)
        self._cell_sizes = self.cells.bincount().to(like)[:, None]

        self._regressions: list[tuple[Tensor, Tensor]] = []  # each class's rows, and an orthonormal basis on them
        if not design.has_numbers:
            return
        rows_by_class = pd.Series(design.classes).groupby(design.classes).indices
        for label, members in rows_by_class.items():
            key = (label, richness)
            if key not in design.regressors:
                design.regressors[key] = _smooth_functions(torch.from_numpy(design.numbers[members]), richness)
            rows = torch.from_numpy(members).to(like.device)
            regressors = self._less_cell_means(design.regressors[key].to(like), rows)
            basis, singular_values, _ = torch.linalg.svd(regressors, full_matrices=False)
            self._regressions.append((rows, basis[:, singular_values > _LEAST_SINGULAR_VALUE]))

    def __call__(self, values: Tensor) -> Tensor:
        residuals = self._less_cell_means(values.flatten(1), slice(None))
        for rows, basis in self._regressions:
            residuals[rows] -= basis @ (basis.T @ residuals[rows])
        return residuals.view(values.shape)

    def _less_cell_means(self, columns: Tensor, rows: Tensor | slice) -> Tensor:
        """Return `columns`, which hold the values of `rows`, less their cells' means. `rows` must be whole cells."""
        cells = self.cells[rows]
        sums = columns.new_zeros(len(self._cell_sizes), columns.shape[1])
        sums.index_add_(0, cells, columns)
        means = sums / self._cell_sizes
        return columns - means[cells]


def _smooth_functions(numbers: Tensor, richness: float) -> Tensor:
    """Return regressors of unit length, (n, count), for given numbers (n, q) in random row order.

    The numbers themselves come first. The others are the leading principal components of a kernel on the numbers'
    normal scores, which are the smoothest functions of them.
    """
    rows, width = numbers.shape
    wanted = richness * _REGRESSORS_A_NUMBER * min(width, _MOST_NUMBERS_COUNTED) * rows**_GROWTH_OF_REGRESSORS
    count = min(round(wanted), rows // _LEAST_ROWS_A_REGRESSOR, _LANDMARKS)

    scores = normal_scores(numbers.double())
    landmark_rows = torch.linspace(0, rows - 1, min(rows, _LANDMARKS)).long()
    distances = torch.cdist(scores, scores[landmark_rows]) / width**0.5
    kernel = (1 + distances) * torch.exp(-distances)  # Matérn's 3/2, whose eigenfunctions come in order of roughness
    kernel -= kernel.mean(0)
    eigenvalues, eigenvectors = torch.linalg.eigh(kernel.T @ kernel)  # in ascending order
    smoothest_first = eigenvectors[:, eigenvalues > _LEAST_EIGENVALUE * eigenvalues[-1]].flip(1)

    lines = numbers - numbers.mean(0)
    curves = kernel @ smoothest_first[:, :count]
    regressors = torch.cat([lines, curves], dim=1)[:, :count]
    return torch.nn.functional.normalize(regressors, dim=0, eps=1e-9)


def adjusted(columns: Tensor, design: Design, richness: float = 1) -> Tensor:
    """Return `columns`, (n, d), less the centre that the given values predict and over the spread that numbers predict.

    Shifting and scaling by functions of the given values leaves conditional independence as it is. It lets one
    frequency serve all given values. The result has a deviation of 1 again. `richness` is as for `Residuals`.
    """
    if not design.conditional:
        return columns
    centred = _less_class_medians(columns, design)
    if design.has_numbers:
        # A curve taken out of a discrete column would smear its few values into many that tell the given numbers.
        continuous = ~_is_discrete(columns)
        if continuous.any():
            centred[:, continuous] = _without_mean_and_spread(centred[:, continuous], design, richness)
    return centred.div_(centred.std(0).clamp(min=LEAST_DEVIATION))


def _less_class_medians(columns: Tensor, design: Design) -> Tensor:
    """Return a copy of the columns, less their medians in each row's class."""
    centred = columns.clone()
    for some_columns in centred.split(_COLUMNS_AT_ONCE, dim=1):
        medians = pd.DataFrame(some_columns.cpu().numpy()).groupby(design.classes).median().to_numpy()
        some_columns -= torch.from_numpy(medians[design.classes]).to(columns)
    return centred


def _is_discrete(columns: Tensor) -> Tensor:
    """Return whether one value fills more than `_TIED_SHARE` of each column, as (d,)."""
    ordered = columns.sort(0).values
    span = round(_TIED_SHARE * len(columns))
    return (ordered[span:] == ordered[:-span]).any(0)


def _without_mean_and_spread(columns: Tensor, design: Design, richness: float) -> Tensor:
    """Return the residuals of a robust regression on the given numbers, divided by their fitted spread."""
    mean_residuals = Residuals(design, columns, richness=richness)
    spread_residuals = Residuals(design, columns, richness=richness * _RICHNESS_FOR_SPREAD)

    # This is Huber's regression, which fits clipped residuals again and again. In plain least squares, one outlier
    # would shift all its neighbours.
    deviations = columns.std(0)
    clip = _FIRST_CLIP * bulk_spread(columns / deviations.clamp(min=LEAST_DEVIATION)) * deviations
    residuals = columns
    for _ in range(_HUBER_ROUNDS):
        clipped = residuals.clamp(-clip, clip)
        fitted = clipped - mean_residuals(clipped)
        residuals = residuals - fitted
        clip = _LATER_CLIP * residuals.abs().median(0).values + LEAST_DEVIATION

    log_sizes = (residuals.abs() + clip / _CLIP_OVER_LOG_OFFSET).log()
    fitted_log_spread = log_sizes - spread_residuals(log_sizes)
    return residuals * torch.exp(-fitted_log_spread)


def conditional_deltas(u: Tensor, v: Tensor, residuals: Residuals) -> tuple[Tensor, Tensor]:
    """Return the conditional Δ and its slopes, for k pairs of projections u = α·x and v = β·y, each (k, n).

    Returns:
        Each class's share of the rows times its Δ of the residual waves, as complex (k, classes). Then the derivatives
        by u and by v of the sum of their moduli over the classes, as (2, k, n).
    """
    rows = u.shape[1]
    classes = residuals.cells
    angles = torch.stack([u.T, v.T], dim=1)  # (n, side, k)
    waves = torch.complex(angles.cos(), angles.sin())
    residual_waves = torch.view_as_complex(residuals(torch.view_as_real(waves)))

    products = residual_waves[:, 0] * residual_waves[:, 1] / rows  # (n, k)
    deltas = products.new_zeros(int(classes.max()) + 1, len(u))
    deltas.index_add_(0, classes, products)

    # d|Δ| = Re(conj(Δ / |Δ|) · dΔ), and a wave's derivative is i times the wave. Taking residuals is an orthogonal
    # projection, so in the product of both sides it need only be applied to the side that is not differentiated.
    conjugate_phases = deltas.sgn().conj()[classes, None]  # (n, 1, k)
    other_sides_residuals = residual_waves.flip(1)
    slopes = -(conjugate_phases * waves * other_sides_residuals).imag / rows
    return deltas.T, slopes.permute(1, 2, 0)
