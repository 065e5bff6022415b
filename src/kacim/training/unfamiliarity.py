"""How far an image lies from a model's training images: the Mahalanobis distance of its features, over a limit."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from kacim.data.splits import stratified_folds
from kacim.training.frozen import mean_and_deviation

PREFIX = "unfamiliarity."  # of the tensors' names in a model file
_FLAGGED_SHARE = 0.01  # of new images that are of the training images' kind
_RIDGE = 0.01  # added to the eigenvalues of the standardised features' covariance
_FOLDS = 5
_LEAST_LIMIT = 1e-6


class Unfamiliarity(nn.Module):
    """Maps the features (n, width) of an encoder's stages to a number (n,), which is above 1 for unfamiliar images."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, mean: Tensor, whitening: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("whitening", whitening)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return ((features - self.mean) @ self.whitening).square().sum(1).sqrt()

    @classmethod
    def fitted(cls, training: Tensor, groups: np.ndarray, held_out: Tensor) -> Self:
        """Return the measure for the features `training` (n, width), with a limit that flags 1% of new images.

        Training images lie closer than new ones, so the limit is set on the features `held_out`. Where those are too
        few to show 1%, each fold of the training images' `groups` (n,) is also measured against the other folds.
        """
        distance = cls._distance_from(training)
        distances = [distance(held_out)]
        if len(held_out) * _FLAGGED_SHARE < 1 and len(np.unique(groups)) > 1:
            folds = stratified_folds(np.zeros(len(groups), int), groups, _FOLDS, seed=0)
            for fold in np.unique(folds):
                distances.append(cls._distance_from(training[folds != fold])(training[folds == fold]))
        ordered = torch.cat(distances).sort().values
        if len(ordered) == 0:  # the images are one group, and only they themselves can set a limit
            ordered = distance(training).sort().values
        rank = min(len(ordered), math.ceil((len(ordered) + 1) * (1 - _FLAGGED_SHARE)))
        limit = max(float(ordered[rank - 1]), _LEAST_LIMIT)
        return cls(distance.mean, distance.whitening / limit)

    @classmethod
    def _distance_from(cls, features: Tensor) -> Self:
        """Return the Mahalanobis distance from these features (n, width), which has no limit yet."""
        mean, deviation = mean_and_deviation(features)
        standardised = ((features - mean) / deviation).double()
        identity = torch.eye(features.shape[1], dtype=torch.float64)
        root = torch.linalg.cholesky(standardised.T @ standardised / len(features) + _RIDGE * identity)
        inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
        return cls(mean, (inverse_root / deviation).T.float().contiguous())

    @classmethod
    def take_from(cls, weights: dict[str, Tensor]) -> Self | None:
        """Remove the measure from a model file's tensors, and return it. Files before format 4 have none."""
        if f"{PREFIX}mean" not in weights:
            return None
        return cls(weights.pop(f"{PREFIX}mean"), weights.pop(f"{PREFIX}whitening"))
