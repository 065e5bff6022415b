"""P-values from statistics under permutations, of which the first row is the observed one."""

import math

from torch import Tensor

_UPPER = 0.25  # the share of the draws that gives a statistic its scale
_LEAST_FOR_A_TAIL = 99
_ANCHORS = 0.1, 0.005


def rank_p(values: Tensor, threshold: Tensor | None = None) -> float:
    """(1 + exceedances) / (1 + permutations). Discrete data gives ties, which rounding must not break."""
    threshold = values[0] if threshold is None else threshold
    return float((values >= threshold - 1e-4 * (values.std() + threshold.abs())).double().mean())


def combined_p(statistics: Tensor, shares: Tensor) -> float:
    """Of the harmonic mean of the statistics' rough p-values, weighted by `shares`.

    All rows are treated alike, so its rank is an exact p-value, however rough those are.
    """
    statistics = statistics.double()
    upper = statistics.topk(max(2, round(_UPPER * len(statistics))), dim=0).values
    upper[0] = upper[1]  # or a strong dependence would set its own scale
    scales = (upper.mean(0) - upper[-1]).maximum(1e-3 * upper[0]).clamp(min=1e-12)
    surprises = ((statistics - upper[-1]) / scales - math.log(_UPPER)).clamp(min=0)  # −log p, for an exponential tail
    combined = (surprises + (shares / shares.sum()).log()).logsumexp(1).clamp(min=0).sqrt()
    pvalue = rank_p(combined)
    if len(combined) > _LEAST_FOR_A_TAIL and pvalue < 1.5 / len(combined):
        return min(pvalue, _tail_p(combined[0], combined[1:]))
    return pvalue


def _tail_p(observed: Tensor, draws: Tensor) -> float:
    """Past the last draw, log p goes on as a line in |Δ|, through two of the draws' quantiles.

    That is about right for rare events, whose counts have Poisson's tail. Smooth data falls faster, as |Δ|².
    """
    ordered = draws.sort(descending=True).values
    low, high = (ordered[max(2, round(share * len(draws)))] for share in _ANCHORS)
    at_low, at_high = rank_p(draws, low), rank_p(draws, high)
    slope = math.log(at_low / at_high) / float(high - low) if at_low > at_high else 0.0
    return max(at_high * math.exp(-slope * float(observed - high)), 1e-300)
