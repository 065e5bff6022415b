"""One side's waves for the test, and its views of them: weights on the frequencies, each for one length."""

from typing import NamedTuple

import torch
from torch import Tensor

from kacim.measures.grid import bulk_spread, normal_scores

_ON_RANKS = (0.3, 0.9, 1.5, 2.2)
_ON_VALUES = (0.4, 1.2, 2, 2.8, 3.6, 4.5, 5.4, 6.4, 7.5, 9, 11, 13, 15, 18, 22, 28)
_ON_EACH_COLUMN = (0.4, 1.3, 2.6)
_ON_DIRECTIONS = (1.3, 2.2)
_DIRECTIONS = 16
_MOST_IN_PAIRS = 6
_ON_RADIUS = (0.4, 1.3)
_FEW_CLASSES = 20  # the long frequencies of one column tell that many values apart
_NOT_COLUMNS = len(_ON_DIRECTIONS) * _DIRECTIONS + len(_ON_RADIUS)


class Views(NamedTuple):
    angles: Tensor  # (n, k)
    weights: Tensor  # (views, k)
    priors: Tensor  # (views,): each one's share of the test's level
    short: Tensor  # (k,): 1 at the frequencies that see a monotone dependence on one column
    whole: bool = True  # no columns were given up for their principal components


def views_of(columns: Tensor, ordered: Tensor | None, most: int, generator: torch.Generator) -> Views:
    """With at most about `most` frequencies. `ordered` has the classes' values, if `columns` are of ordered classes."""
    if columns.shape[1] == 1:
        return _of_one_column(columns)
    if ordered is None:
        return _of_several_columns(columns, most, generator)
    one = _of_one_column(ordered)
    if columns.shape[1] <= _FEW_CLASSES:
        return one
    several = _of_several_columns(columns, most, generator)
    return Views(
        torch.cat([one.angles, several.angles], dim=1),
        torch.block_diag(one.weights, several.weights),
        torch.cat([0.8 * one.priors, 0.2 * several.priors]),
        torch.cat([one.short, 0 * several.short]),
    )


def _of_one_column(column: Tensor) -> Views:
    """Ranks guard the short waves against heavy tails. Long ones need no guard, and ranks would bend a period."""
    ranks, values = torch.tensor(_ON_RANKS), torch.tensor(_ON_VALUES)
    angles = [normal_scores(column) * ranks.to(column), column / bulk_spread(column) * values.to(column)]
    lengths = torch.cat([ranks, values])
    weights = torch.stack(
        [
            lengths**-4,
            *(torch.exp(-0.5 * (lengths / scale) ** 2) * (lengths > 1) for scale in (1.5, 4, 20)),
        ]
    )
    return Views(torch.cat(angles, dim=1), weights, torch.tensor([0.5, 0.25, 0.15, 0.1]), (lengths < 1).float())


def _of_several_columns(columns: Tensor, most: int, generator: torch.Generator) -> Views:
    """Each column alone, directions between them, and the distance from the centre, all on ranks."""
    scores = normal_scores(columns)
    scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
    radius = normal_scores(scores.square().sum(1, keepdim=True).round(decimals=4))
    room = max(8, most - _NOT_COLUMNS)
    if scores.shape[1] > room:
        scores = _principal_components(scores, room, generator)
    width = scores.shape[1]
    lengths = _ON_EACH_COLUMN[: room // width]
    drawn = torch.randn(len(_ON_DIRECTIONS), width, _DIRECTIONS, generator=generator)
    directions = list(torch.nn.functional.normalize(drawn, dim=1).to(scores))
    if 1 < width <= _MOST_IN_PAIRS:  # sums and differences see every product of two columns, which chance would not
        first, second = torch.eye(width)[torch.triu_indices(width, width, 1)] / 2**0.5
        directions[0] = torch.cat([first + second, first - second]).T.to(scores)
    angles = [length * scores for length in lengths]
    angles += [length * scores @ each for length, each in zip(_ON_DIRECTIONS, directions, strict=True)]
    angles.append(radius * radius.new_tensor(_ON_RADIUS))
    # Views: the short waves, the middling, the long, and the radius.
    view = torch.tensor([*range(len(lengths)), 1, 2, 3]).repeat_interleave(torch.tensor([a.shape[1] for a in angles]))
    weights = torch.nn.functional.one_hot(view).T.float()
    priors = torch.tensor([0.55, 0.28, 0.07, 0.1])
    return Views(torch.cat(angles, dim=1), weights, priors, weights[0], columns.shape[1] <= room)


def _principal_components(scores: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Roughly the first `count`, by one step of the power method."""
    drawn = torch.randn(scores.shape[1], min(count, len(scores)), generator=generator).to(scores)
    components = scores @ torch.linalg.qr(scores.T @ (scores @ drawn)).Q
    return components / components.square().mean().sqrt().clamp(min=1e-6)
