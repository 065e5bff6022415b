"""The regulariser's two forms: how frequencies start, the κ that they give, and its gradient by them.

Frequencies are (…, feature width + target width): α, then β.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.characteristic import gap, gap_slopes, label_gap, label_gap_slopes
from kacim.measures.distributed import total


class Batch(NamedTuple):
    columns: Tensor  # (rows, both widths), standardised
    weights: Tensor  # (rows,), which sum to 1 over all ranks
    shares: Tensor | None  # for class indices, the one-hot rows times their weights
    across_ranks: bool


class UnitPair:
    """The paper's form: one α and one β, each divided by its length."""

    def __init__(self, feature_width: int, target_width: int) -> None:
        self.widths = feature_width, target_width

    def start(self, generator: torch.Generator) -> Tensor:
        return torch.cat(
            [torch.rand(width, generator=generator, dtype=torch.float32, device="cpu") for width in self.widths]
        )

    def kappa(self, frequencies: Tensor, batch: Batch) -> Tensor:
        u, v = self._directions(frequencies)[0] @ batch.columns.T
        return gap(u, v, batch.weights, batch.across_ranks)

    def gradient(self, frequencies: Tensor, batch: Batch) -> Tensor:
        directions, lengths = self._directions(frequencies)
        u, v = directions @ batch.columns.T
        by_direction = total(gap_slopes(u, v, batch.weights, batch.across_ranks) @ batch.columns, batch.across_ranks)
        # Through the division by the length, only the part across each direction is left.
        along = (by_direction * directions).sum(1, keepdim=True)
        ends = self.widths[0], sum(self.widths), self.widths[1]  # of two rows in a line: α, the zeros, β
        by_alpha, _, by_beta = (by_direction.addcmul(along, directions, value=-1) / lengths).flatten().split(ends)
        return torch.cat([by_alpha, by_beta])

    def restore_fixed(self, stepped: Tensor, before: Tensor) -> None:
        """A frequency of width 1 is only a sign. It has no gradient, so weight decay would wear it down to 0."""
        if self.widths[0] == 1:
            stepped[0, 0] = before[0]
        if self.widths[1] == 1:
            stepped[0, -1] = before[-1]

    def _directions(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """The rows (α/‖α‖, 0) and (0, β/‖β‖), and the two lengths as (2, 1)."""
        blocks = torch.block_diag(*frequencies.split(self.widths))
        lengths = torch.linalg.vector_norm(blocks, dim=1, keepdim=True).clamp(min=1e-12)
        return blocks / lengths, lengths


class FreePairs:
    """The mean of |Δ| over `count` pairs of any length. For class indices, the best β has a closed form."""

    def __init__(self, feature_width: int, target_width: int, count: int, length: float) -> None:
        self.width, self.target_width, self.count, self.length = feature_width, target_width, count, length

    def start(self, generator: torch.Generator) -> Tensor:
        """Normal draws: α of about `length`, and β of about 1."""
        shape = self.count, self.width + self.target_width
        draws = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        alpha, beta = draws[:, : self.width], draws[:, self.width :]
        return torch.cat([alpha * self.length * self.width**-0.5, beta * self.target_width**-0.5], dim=1)

    def kappa(self, frequencies: Tensor, batch: Batch) -> Tensor:
        u, v = self._projections(frequencies, batch)
        if batch.shares is not None:
            return label_gap(u, batch.shares, batch.across_ranks).mean()
        return gap(u, v, batch.weights, batch.across_ranks).mean()

    def gradient(self, frequencies: Tensor, batch: Batch) -> Tensor:
        """Of each pair's own |Δ|."""
        u, v = self._projections(frequencies, batch)
        if batch.shares is not None:
            by_u, by_v = label_gap_slopes(u, batch.shares, batch.across_ranks), torch.zeros_like(v)
        else:
            by_u, by_v = gap_slopes(u, v, batch.weights, batch.across_ranks)
        x, y = batch.columns[:, : self.width], batch.columns[:, self.width :]
        return total(torch.cat([by_u @ x, by_v @ y], dim=1), batch.across_ranks)

    def restore_fixed(self, stepped: Tensor, before: Tensor) -> None:
        """Nothing is fixed."""

    def _projections(self, frequencies: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        x, y = batch.columns[:, : self.width], batch.columns[:, self.width :]
        return frequencies[:, : self.width] @ x.T, frequencies[:, self.width :] @ y.T
