"""The pairwise measures as estimators, with permutation p-values on request."""

from collections.abc import Callable

import torch
from torch import Tensor

from kacim.measures import pairwise
from kacim.measures.estimators import Estimate
from kacim.measures.independence.pvalues import rank_p


def hsic(
    x: Tensor, y: Tensor, generator: torch.Generator, *, bias_corrected: bool = False, permutations: int = 0
) -> Estimate:
    """Estimate the normalised HSIC of x, (n, d), and y, (n, e)."""

    def centred_gram(side: Tensor) -> Tensor:
        return pairwise.centred(pairwise.gram(side), bias_corrected)

    value = pairwise.hsic(x, y, bias_corrected=bias_corrected)
    return _estimate(value, x, y, centred_gram, torch.sum, permutations, generator)


def dcor(
    x: Tensor, y: Tensor, generator: torch.Generator, *, bias_corrected: bool = False, permutations: int = 0
) -> Estimate:
    """Estimate the distance correlation of x, (n, d), and y, (n, e)."""

    def centred_distances(side: Tensor) -> Tensor:
        return pairwise.centred(pairwise.distances(side), bias_corrected)

    value = pairwise.distance_correlation(x, y, bias_corrected=bias_corrected)
    return _estimate(value, x, y, centred_distances, torch.sum, permutations, generator)


def mutual_information(x: Tensor, y: Tensor, generator: torch.Generator, *, permutations: int = 0) -> Estimate:
    """Estimate the matrix-based mutual information of x, (n, d), and y, (n, e), in bits."""

    def minus_joint_entropy(joint_gram: Tensor) -> Tensor:
        return -pairwise.entropy(joint_gram)  # no permutation changes the entropy of one side

    value = pairwise.mutual_information(x, y).clamp(min=0)
    return _estimate(value, x, y, pairwise.gram, minus_joint_entropy, permutations, generator)


def _estimate(
    value: Tensor,
    x: Tensor,
    y: Tensor,
    matrix_of: Callable[[Tensor], Tensor],
    statistic: Callable[[Tensor], Tensor],
    permutations: int,
    generator: torch.Generator,
) -> Estimate:
    """Return a measure's value as an estimate, with a p-value if `permutations` is not 0.

    `matrix_of` turns each side into an (n, n) matrix. `statistic` takes the elementwise product of the two, and must
    rise with the measure.
    """
    pvalue = None
    if permutations:
        x_matrix = matrix_of(x)
        y_matrix = matrix_of(y)
        statistics = value.new_empty(1 + permutations)  # a small tensor kept from each draw would split the heap
        for draw in range(len(statistics)):
            is_observed = draw == 0
            order = torch.arange(len(x)) if is_observed else torch.randperm(len(x), generator=generator)
            statistics[draw] = statistic(x_matrix * y_matrix[order][:, order])
        pvalue = rank_p(statistics.cpu() - statistics.mean().cpu())
    return Estimate(float(value), frequencies=torch.empty(0), trace=torch.empty(0), pvalue=pvalue)
