"""The paper's extractors: W maximises dependence(Wx, y) − penalty · ‖WWᵀ − I‖²."""

import torch
from torch import Tensor

from kacim.extraction.ascent import Problem, maximize
from kacim.measures import pairwise
from kacim.measures.characteristic import gap, standardize
from kacim.measures.search import even_weights


def _kacim(features: Tensor, y: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    weights = even_weights(y)
    u = standardize(features, weights) @ (alpha / alpha.norm())
    return gap(u, standardize(y, weights) @ (beta / beta.norm()), weights)


def fit_penalised(problem: Problem, measure: str, penalty: float) -> tuple[Tensor, list[float]]:
    """W, from a random orthonormal start, and the trace. `measure` is "single", "hsic" or "mi"."""
    generator, identity = problem.generator, torch.eye(problem.components)
    start = [torch.linalg.qr(torch.randn(problem.x.shape[1], problem.components, generator=generator))[0].T]
    if measure == "single":
        start += [torch.rand(width, generator=generator) for width in (problem.components, problem.y.shape[1])]

    def objective(x: Tensor, y: Tensor, matrix: Tensor, *frequencies: Tensor) -> Tensor:
        if measure == "single":
            dependence = _kacim(x @ matrix.T, y, *frequencies)
        else:
            dependence = (pairwise.hsic if measure == "hsic" else pairwise.mutual_information)(x @ matrix.T, y)
        return dependence - penalty * (matrix @ matrix.T - identity).square().sum()

    ends, trace = maximize(objective, start, problem._replace(x=problem.x.float()), weight_decay=0.01)
    return ends[0].double(), trace
