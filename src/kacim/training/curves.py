"""What the classifier notes at each step for the report: κ, and the curves of its losses.

Each job is a base class of `KacIMClassifier`. Neither changes what the network learns.
"""

import torch
from torch import Tensor, nn

from kacim.plumbing.either_lightning import EitherModule
from kacim.results.folder import CURVES

# Where κ is not trained on, measuring it at each step would cost the host half as much as a ResNet18.
_STEPS_BETWEEN_MEASUREMENTS = 4


class TracksKappa(EitherModule):
    """Follows the paper's κ in every arm, so that arms which do not train on it can be compared with those that do."""

    regularizer: nn.Module
    tracker: nn.Module | None  # the paper's κ, beside a regulariser that is something else

    def __init__(self) -> None:
        super().__init__()
        self._kappa: Tensor | None = None  # the latest value

    @property
    def _regularizer_is_kappa(self) -> bool:
        return self.tracker is None

    def _track_kappa(self, term: Tensor | None, bottleneck: Tensor, labels: Tensor, batch_idx: int) -> Tensor:
        """Return the latest κ of bottleneck (n, d) and labels (n,). `term` is the regulariser's, if it was computed."""
        if term is not None and self._regularizer_is_kappa:
            self._kappa = -term.detach()
        elif batch_idx % _STEPS_BETWEEN_MEASUREMENTS == 0 or self._kappa is None:
            negative_kappa = self.regularizer if self.tracker is None else self.tracker
            self._kappa = -negative_kappa(bottleneck.detach(), labels)
        return self._kappa


class KeepsCurves(EitherModule):
    """Keeps the loss, the cross-entropy and κ of every step in `history`, and logs them under `train/`."""

    def __init__(self) -> None:
        super().__init__()
        self.history = torch.empty(0, len(CURVES))  # a row for each step of the finished epochs, on the CPU
        self._epoch_history: list[Tensor] = []  # the rows of this epoch, still on the device

    def _record_step(self, loss: Tensor, cross_entropy: Tensor, kappa: Tensor) -> None:
        row = torch.stack([loss, cross_entropy, kappa]).detach()
        self._epoch_history.append(row)
        self._log_curves(row)

    def _continue_curves(self, history: Tensor) -> None:
        """Go on from the `history` (steps, 3) of a checkpoint."""
        self.history = history.cpu()
        self._epoch_history = []

    def on_train_epoch_start(self) -> None:
        self._epoch_history = []

    def on_train_epoch_end(self) -> None:
        """Add the epoch's rows to `history`. Only here in an epoch does the host wait for the device."""
        if not self._epoch_history:
            return
        mean_over_ranks = self.trainer.strategy.reduce(torch.stack(self._epoch_history), reduce_op="mean")
        rows = mean_over_ranks.float().cpu()
        self.history = torch.cat([self.history, rows])
        self._epoch_history = []
        self._log_curves(rows.mean(0).to(self.device), sync_dist=True)

    def _log_curves(self, row: Tensor, sync_dist: bool = False) -> None:
        # A study that nobody watches sets the interval to 0, and so saves the cost of logging.
        if not getattr(self._trainer, "log_every_n_steps", 0):
            return
        values = {f"train/{name}": value for name, value in zip(CURVES, row, strict=True)}
        self.log_dict(values, batch_size=1, sync_dist=sync_dist)
