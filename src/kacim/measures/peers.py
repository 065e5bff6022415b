"""The pairwise measures as estimators, with permutation p-values on request."""

from collections.abc import Callable

import torch
from torch import Tensor

from kacim.measures import pairwise
from kacim.measures.estimators import Estimate
from kacim.measures.independence.test import rank_p


def hsic(
    x: Tensor, y: Tensor, generator: torch.Generator, *, bias_corrected: bool = False, permutations: int = 0
) -> Estimate:
    value = pairwise.hsic(x, y, bias_corrected=bias_corrected)
    return _estimate(
        value, x, y, lambda side: pairwise.centred(pairwise.gram(side), bias_corrected), permutations, generator
    )


def dcor(
    x: Tensor, y: Tensor, generator: torch.Generator, *, bias_corrected: bool = False, permutations: int = 0
) -> Estimate:
    value = pairwise.distance_correlation(x, y, bias_corrected=bias_corrected)
    return _estimate(
        value, x, y, lambda side: pairwise.centred(pairwise.distances(side), bias_corrected), permutations, generator
    )


def mutual_information(x: Tensor, y: Tensor, generator: torch.Generator, *, permutations: int = 0) -> Estimate:
    value = pairwise.mutual_information(x, y).clamp(min=0)
    return _estimate(value, x, y, pairwise.gram, permutations, generator, lambda joint: -pairwise.entropy(joint))


def _estimate(
    value: Tensor,
    x: Tensor,
    y: Tensor,
    matrix: Callable[[Tensor], Tensor],
    permutations: int,
    generator: torch.Generator,
    statistic: Callable[[Tensor], Tensor] = torch.sum,
) -> Estimate:
    """`statistic`, of the two matrices' elementwise product, must rise with the measure."""
    pvalue = None
    if permutations:
        first, second = matrix(x), matrix(y)
        found = value.new_empty(1 + permutations)  # a small tensor kept from each draw would split the heap
        for draw in range(len(found)):
            order = torch.randperm(len(x), generator=generator) if draw else torch.arange(len(x))
            found[draw] = statistic(first * second[order][:, order])
        pvalue = rank_p(found.cpu() - found.mean().cpu())
    return Estimate(float(value), torch.empty(0), torch.empty(0), pvalue)
