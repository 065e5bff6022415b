"""The default's test: weighted sums of |Δ|² at several lengths, and maxima of |Δ|, under one set of permutations."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.frequencies import Views, views_of
from kacim.measures.independence.null import Block, Exchange

_PAIRS = 2**14  # of frequencies
_WORK = 2**28  # rows × pairs of frequencies
_MOST_ROWS = 200_000
_FLOATS_AT_ONCE = 2**19
_OF_MAXIMA = (0.08, 0.12)  # shares of the level: among short waves, and among all
_OF_PARTS = 0.3
_OF_ONE_ROW_A_GROUP = 0.2


class Side(NamedTuple):
    columns: Tensor  # (n, d), standardised, in random row order
    ordered: Tensor | None = None  # (n, 1): the classes' values, where the columns are of ordered classes

    @property
    def width(self) -> int:
        return self.columns.shape[1]


class Waves(NamedTuple):
    values: Tensor  # (rows, 2, k): cosines and sines, less what the design explains
    views: Views


class IndependenceTest:
    """Holds the permutations, so that many pairs of sides can share them."""

    def __init__(self, design: Design, sides: list[Side], permutations: int, generator: torch.Generator) -> None:
        """The two widest `sides` decide how many rows the test can afford."""
        self._generator = generator
        narrow, wide = sorted(20 if side.width == 1 else 34 + 3 * side.width for side in sides)[-2:]
        pairs = _PAIRS // (4 if design.conditional else 1)
        self._most = pairs // min(narrow, math.isqrt(pairs))
        rows = min(_MOST_ROWS, _WORK // min(narrow * wide, pairs) // (4 if design.conditional else 1))

        def exchange(design: Design) -> Exchange:
            return Exchange(design, rows, permutations, generator, sides[0].columns)

        self._exchanges = [exchange(design)]
        # Groups are exchanged among like sizes, which hides a dependence that goes through the size.
        sizes = torch.from_numpy(design.groups).bincount()
        if sizes.min() < sizes.max():
            self._exchanges.append(one_each := exchange(design[design.first_rows]))
            one_each.rows = design.first_rows[one_each.rows]

    def waves(self, side: Side) -> list[Waves]:
        found = []
        for exchange in self._exchanges:
            ordered = None if side.ordered is None else side.ordered[exchange.rows]
            views = views_of(side.columns[exchange.rows], ordered, self._most, self._generator)
            values = exchange.residuals(torch.stack([views.angles.cos(), views.angles.sin()], dim=1))
            found.append(Waves(values * exchange.weights[:, None, None], views._replace(angles=torch.empty(0))))
        return found

    def pvalue(self, x: list[Waves], y: list[Waves]) -> float:
        first, *other = (_pvalue(*each) for each in zip(x, y, self._exchanges, strict=True))
        return min(1.0, first / (1 - _OF_ONE_ROW_A_GROUP), other[0] / _OF_ONE_ROW_A_GROUP) if other else first


def _pvalue(x: Waves, y: Waves, exchange: Exchange) -> float:
    """Signs fail where products are skewed, as those of rare labels are, and permutations where the given values
    change both sides' shapes. So where neither is exact, both must reject."""
    if x.values.shape[2] < y.values.shape[2]:  # the narrower side is the cheaper one to redraw
        x, y = y, x
    return max(combined_p(*_statistics(x, y, exchange, signs)) for signs in {False, not exchange.exact})


def _statistics(x: Waves, y: Waves, exchange: Exchange, signs: bool) -> tuple[Tensor, Tensor]:
    """(1 + permutations, statistics), of which the first row is observed, and each statistic's share of the level."""
    x_weights, y_weights = (side.views.weights.to(side.values) for side in (x, y))
    noise = torch.outer(*(side.values.square().sum(1).mean(0).clamp(min=1e-4) for side in (x, y)))
    scales = torch.stack([torch.outer(x.views.short, y.views.short).to(noise), torch.ones_like(noise)]) / noise
    sizes = exchange.parts.bincount().to(noise)

    def summarised(squares: Tensor, largest: Tensor) -> Tensor:
        sums = (x_weights @ squares @ y_weights.T).flatten(1)
        return torch.cat([sums, (largest[:, None] * scales).amax((2, 3))], dim=1)

    rows = []
    for sums in _sums(x.values, y.values, exchange, signs):  # (draws, parts, 2, k, 2, l)
        whole = sums.sum(1) if len(sizes) > 1 else sums[:, 0]
        squares = _squares(whole)
        cross = (whole[:, 0, :, 0] * whole[:, 1, :, 1]).addcmul_(whole[:, 0, :, 1], whole[:, 1, :, 0], value=-1)
        found = summarised(squares, squares.add(cross.abs_(), alpha=2))  # the larger of |Δ(α, ±β)|²
        if len(sizes) > 1:
            squares = (_squares(sums) / sizes[:, None, None]).sum(1)
            found = torch.cat([found, summarised(squares, squares)], dim=1)
        rows.append(found)
    of_sums = torch.outer(x.views.priors, y.views.priors).flatten() * (1 - sum(_OF_MAXIMA))
    shares = torch.cat([of_sums, torch.tensor(_OF_MAXIMA)])
    if len(sizes) > 1:
        shares = torch.cat([(1 - _OF_PARTS) * shares, _OF_PARTS * shares])
    return torch.cat(rows).cpu(), shares


def _squares(sums: Tensor) -> Tensor:
    """(…, 2, k, 2, l) → the mean of |Δ(α, β)|² and |Δ(α, −β)|², up to a factor, as (…, k, l)."""
    first, *rest = (each for half in sums.unbind(-4) for each in half.unbind(-2))
    squares = first.square()
    for each in rest:
        squares.addcmul_(each, each)
    return squares


def _sums(x: Tensor, y: Tensor, exchange: Exchange, signs: bool) -> Iterator[Tensor]:
    """Each part's sums of x's waves times y's, under a few draws at a time."""
    blocks = (_sums_of_block(x, y, exchange.parts, block, signs) for block in exchange.blocks)
    if len(exchange.blocks) == 1:
        yield from next(blocks)
        return
    pairings = len(exchange.blocks[0].orders)
    table = torch.cat([sums for block in blocks for sums in block])
    picks = (exchange.picks + pairings * torch.arange(len(exchange.blocks))).to(x.device)
    for some in picks.split(max(1, _FLOATS_AT_ONCE // table[0].numel())):
        yield torch.nn.functional.embedding_bag(some, table.flatten(1), mode="sum").view(-1, *table.shape[1:])


def _sums_of_block(x: Tensor, y: Tensor, parts: Tensor, block: Block, signs: bool) -> Iterator[Tensor]:
    shape = *x.shape[1:], *y.shape[1:]
    x, y = x[block.rows].flatten(1), y[block.rows].flatten(1)
    members = [torch.nonzero(parts[block.rows] == part)[:, 0] for part in range(int(parts.max()) + 1)]
    draws = block.signs if signs and block.signs is not None else block.orders
    for some in draws.split(max(1, _FLOATS_AT_ONCE // max(y.numel(), len(members) * math.prod(shape)))):
        sums = x.new_empty(len(some), len(members), x.shape[1], y.shape[1])
        for part, rows in enumerate(members):
            own = some[:, rows].T
            drawn = y[rows, None] * own[..., None] if signs else y.index_select(0, own.flatten())
            products = x[rows].T @ drawn.reshape(len(rows), len(some) * y.shape[1])
            sums[:, part] = products.view(x.shape[1], len(some), y.shape[1]).transpose(0, 1)
        yield sums.view(len(some), len(members), *shape)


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
