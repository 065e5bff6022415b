"""The two forms of `KacIMLoss`: how their frequencies start, the κ that they give, and its gradient by them.

Frequencies have the shape (…, feature width + target width), and hold α and then β.

A model that was saved whole holds a form as an earlier version made it, so a form can rely on no new attribute.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.characteristic import (
    either_gap,
    either_gap_slopes,
    gap,
    gap_slopes,
    label_gap,
    label_gap_slopes,
    project,
)
from kacim.measures.distributed import Group, total

_SHORTEST_LENGTH = 1e-12  # keeps the division by a frequency's length finite


class WeightedSample(NamedTuple):
    """The rows of one call, ready for the estimate of κ."""

    columns: Tensor  # (rows, both widths): the features and then the targets, standardised
    weights: Tensor  # (rows,), which sum to 1 over all ranks
    shares: Tensor | None  # (rows, classes): for class indices, the one-hot rows times their weights
    either_sign: bool  # the better of β and −β counts
    group: Group

    def gap(self, u: Tensor, v: Tensor) -> Tensor:
        """Return |Δ| for projections u and v, (…, rows)."""
        gap_of = either_gap if self.either_sign else gap
        return gap_of(u, v, self.weights, self.group)

    def gap_slopes(self, u: Tensor, v: Tensor) -> Tensor:
        """Return the derivatives of `gap` by u and by v, as (2, …, rows)."""
        slopes_of = either_gap_slopes if self.either_sign else gap_slopes
        return slopes_of(u, v, self.weights, self.group)


class UnitPair:
    """The paper's form: one α and one β, each divided by its length.

    They start in the positive orthant, and a β of one column can't turn round. That is why numbers get the better
    of β and −β.
    """

    def __init__(self, feature_width: int, target_width: int) -> None:
        self.widths = feature_width, target_width

    def start(self, generator: torch.Generator) -> Tensor:
        """Return the starting α and β, drawn uniformly from 0 to 1, as (both widths,).

        For a target of one column, α is drawn from −1 to 1. A positive α adds correlated features up, and its waves
        are then so short that the ascent often ends on a lesser peak.
        """
        feature_width, target_width = self.widths
        draws = torch.rand(feature_width + target_width, generator=generator, dtype=torch.float32, device="cpu")
        if target_width == 1:
            draws[:feature_width] = 2 * draws[:feature_width] - 1
        return draws

    def kappa(self, frequencies: Tensor, sample: WeightedSample) -> Tensor:
        """Return |Δ| at the directions of α and β, as a scalar."""
        directions, _ = self._directions(frequencies)
        u, v = directions @ sample.columns.T
        return sample.gap(u, v)

    def gradient(self, frequencies: Tensor, sample: WeightedSample) -> Tensor:
        """Return the gradient of `kappa` by the frequencies, as (both widths,)."""
        directions, lengths = self._directions(frequencies)
        u, v = directions @ sample.columns.T
        by_projections = sample.gap_slopes(u, v)  # (2, rows)
        by_directions = total(by_projections @ sample.columns, sample.group)  # (2, both widths)

        # Through the division by the length, only the part across each direction is left.
        along = (by_directions * directions).sum(1, keepdim=True)
        by_blocks = by_directions.addcmul(along, directions, value=-1) / lengths

        # Laid end to end, the two rows hold α, then the padding of both, and then β.
        feature_width, target_width = self.widths
        by_alpha, _, by_beta = by_blocks.flatten().split((feature_width, target_width + feature_width, target_width))
        return torch.cat([by_alpha, by_beta])

    def restore_fixed(self, stepped: Tensor, before: Tensor) -> None:
        """Undo the step of a frequency of width 1, in row 0 of `stepped`, which is what `adamw_ascent` returned.

        Such a frequency is only a sign. It has no gradient, so weight decay would wear it down to 0.
        """
        feature_width, target_width = self.widths
        if feature_width == 1:
            stepped[0, 0] = before[0]
        if target_width == 1:
            stepped[0, -1] = before[-1]

    def _directions(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows (α/‖α‖, 0) and (0, β/‖β‖) as (2, both widths), and the two lengths as (2, 1).

        With the padding of zeros, one matrix product projects both the features and the targets.
        """
        alpha, beta = frequencies.split(self.widths)
        blocks = torch.block_diag(alpha, beta)
        lengths = torch.linalg.vector_norm(blocks, dim=1, keepdim=True).clamp(min=_SHORTEST_LENGTH)
        return blocks / lengths, lengths


class FreePairs:
    """The mean of |Δ| over `count` pairs of any length. For class indices, the best β has a closed form."""

    def __init__(self, feature_width: int, target_width: int, count: int, length: float) -> None:
        self.width = feature_width
        self.target_width = target_width
        self.count = count
        self.length = length

    def start(self, generator: torch.Generator) -> Tensor:
        """Return normal draws, (count, both widths), in which α has about `length` and β about length 1."""
        shape = self.count, self.width + self.target_width
        draws = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        alpha, beta = self._sides(draws)
        return torch.cat([alpha * self.length * self.width**-0.5, beta * self.target_width**-0.5], dim=1)

    def kappa(self, frequencies: Tensor, sample: WeightedSample) -> Tensor:
        """Return the mean of |Δ| over the pairs, as a scalar."""
        u, v = project(frequencies, *self._sides(sample.columns))
        if sample.shares is not None:
            return label_gap(u, sample.shares, sample.group).mean()
        return sample.gap(u, v).mean()

    def gradient(self, frequencies: Tensor, sample: WeightedSample) -> Tensor:
        """Return the gradient of each pair's |Δ| by that pair, as (count, both widths)."""
        x, y = self._sides(sample.columns)
        u, v = project(frequencies, x, y)
        if sample.shares is not None:
            by_u = label_gap_slopes(u, sample.shares, sample.group)
            by_v = torch.zeros_like(v)  # the closed form uses no β
        else:
            by_u, by_v = sample.gap_slopes(u, v)
        return total(torch.cat([by_u @ x, by_v @ y], dim=1), sample.group)

    def restore_fixed(self, stepped: Tensor, before: Tensor) -> None:
        """Do nothing, since every frequency of this form is free."""

    def _sides(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Split a matrix of both widths into the features' columns and the targets' columns."""
        return matrix[:, : self.width], matrix[:, self.width :]
