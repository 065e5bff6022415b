"""The paper's extractors: W maximises dependence(Wx, y) − penalty · ‖WWᵀ − I‖²."""

import torch
from torch import Tensor

from kacim.extraction.ascent import Problem, maximize
from kacim.measures import pairwise
from kacim.measures.characteristic import even_weights, gap, standardize

_WEIGHT_DECAY = 0.01


def fit_penalised(problem: Problem, measure: str, penalty: float) -> tuple[Tensor, list[float]]:
    """Return W, (components, d), and the trace of the objective. `measure` is "single", "hsic" or "mi"."""
    generator = problem.generator
    draws = torch.randn(problem.x.shape[1], problem.components, generator=generator)
    start = [torch.linalg.qr(draws).Q.T]  # a random W with orthonormal rows
    if measure == "single":
        # KacIM's frequencies are climbed together with W.
        alpha = torch.rand(problem.components, generator=generator)
        beta = torch.rand(problem.y.shape[1], generator=generator)
        start += [alpha, beta]
    identity = torch.eye(problem.components)

    def objective(x: Tensor, y: Tensor, matrix: Tensor, *frequencies: Tensor) -> Tensor:
        features = x @ matrix.T
        if measure == "single":
            dependence = _kacim(features, y, *frequencies)
        elif measure == "hsic":
            dependence = pairwise.hsic(features, y)
        else:
            dependence = pairwise.mutual_information(features, y)
        return dependence - penalty * (matrix @ matrix.T - identity).square().sum()

    in_float32 = problem._replace(x=problem.x.float())
    (matrix, *_), trace = maximize(objective, start, in_float32, weight_decay=_WEIGHT_DECAY)
    return matrix.double(), trace


def _kacim(features: Tensor, y: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Return |Δ| of the standardised features and targets, at the directions of α and β."""
    weights = even_weights(y)
    u = standardize(features, weights) @ (alpha / alpha.norm())
    v = standardize(y, weights) @ (beta / beta.norm())
    return gap(u, v, weights)
