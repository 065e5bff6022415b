"""From statistics of the observed data and of draws from the null hypothesis to one p-value.

Entry 0 is always the observed data. Large statistics speak against the null hypothesis.
"""

import math

from torch import Tensor

_TIE_TOLERANCE = 1e-4  # relative; sums in float32 that are equal but for their order differ by less

_UPPER_SHARE = 0.25  # of the draws, to which each statistic's exponential tail is fitted
_LEAST_RELATIVE_SCALE = 1e-3  # the upper draws of a discrete statistic may all be equal
_LEAST_SCALE = 1e-12  # and they may all be 0

_LEAST_DRAWS_FOR_A_TAIL = 99
_INNER_ANCHOR = 0.1  # the fitted tail goes through the draws that these shares of all draws exceed
_OUTER_ANCHOR = 0.005
_LEAST_ANCHOR_RANK = 2  # the two largest draws are too noisy to serve
_LEAST_PVALUE = 1e-300


def rank_p(values: Tensor, threshold: Tensor | None = None) -> float:
    """Return the share of `values` that reach `threshold`, which by default is the first of them.

    With that default, it is the permutation p-value (1 + exceedances) / (1 + draws). Discrete data gives ties, which
    rounding must not break, so a value that falls short by a hair counts too.
    """
    if threshold is None:
        threshold = values[0]
    tolerance = _TIE_TOLERANCE * (values.std() + threshold.abs())
    return float((values >= threshold - tolerance).double().mean())


def combined_p(statistics: Tensor, shares: Tensor) -> float:
    """Return one p-value for statistics (1 + draws, s), of which each has one of `shares` (s,) of the level.

    Each statistic becomes a rough p-value, and these are combined by their weighted harmonic mean. The observed data
    and the draws are treated alike, so the rank of the observed mean is an exact p-value, however rough those are.
    """
    log_inverse_pvalues = _rough_log_inverse_pvalues(statistics.double())
    log_weights = (shares / shares.sum()).log()
    log_inverse_mean = (log_inverse_pvalues + log_weights).logsumexp(1)  # log Σ weight / p
    # The statistics are squares of |Δ|. The root changes no rank, and gives the scale on which the tail is fitted.
    combined = log_inverse_mean.clamp(min=0).sqrt()

    pvalue = rank_p(combined)
    observed, draws = combined[0], combined[1:]
    reaching_observed = round(pvalue * len(combined))
    if reaching_observed <= 1 and len(draws) >= _LEAST_DRAWS_FOR_A_TAIL:
        return min(pvalue, _tail_p(observed, draws))
    return pvalue


def _rough_log_inverse_pvalues(statistics: Tensor) -> Tensor:
    """Return −log p for each entry of (1 + draws, s), from an exponential tail fitted to each column's upper quarter.

    The tail is p = ¼ · exp(−(statistic − upper quartile) / scale), where the scale is the mean excess.
    """
    upper_count = max(2, round(_UPPER_SHARE * len(statistics)))
    upper = statistics.topk(upper_count, dim=0).values  # in descending order
    upper[0] = upper[1]  # or a strong dependence would set its own scale
    quartiles = upper[-1]
    mean_excesses = upper.mean(0) - quartiles
    scales = mean_excesses.maximum(_LEAST_RELATIVE_SCALE * upper[0]).clamp(min=_LEAST_SCALE)
    return ((statistics - quartiles) / scales - math.log(_UPPER_SHARE)).clamp(min=0)


def _tail_p(observed: Tensor, draws: Tensor) -> float:
    """Return the p-value of an observation beyond all draws. log p goes on as a line in |Δ|, through two of the draws.

    That is about right for rare events, whose counts have Poisson's tail. For smooth data log p falls faster, as |Δ|²,
    so the line errs on the safe side.
    """
    descending = draws.sort(descending=True).values
    inner = descending[max(_LEAST_ANCHOR_RANK, round(_INNER_ANCHOR * len(draws)))]
    outer = descending[max(_LEAST_ANCHOR_RANK, round(_OUTER_ANCHOR * len(draws)))]
    inner_p = rank_p(draws, inner)
    outer_p = rank_p(draws, outer)
    slope = 0.0  # where the two are tied, the draws say nothing of how fast the tail falls
    if inner_p > outer_p:
        slope = math.log(inner_p / outer_p) / float(outer - inner)
    return max(outer_p * math.exp(-slope * float(observed - outer)), _LEAST_PVALUE)
