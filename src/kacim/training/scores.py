"""The report's own metrics as a torchmetrics Metric, which gathers them over batches and ranks."""

import math
from operator import itemgetter

import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.metric import CompositionalMetric
from torchmetrics.utilities import dim_zero_cat

from kacim.scoring.metrics import METRICS, metric_values
from kacim.scoring.predictions import Predictions


class Scores(Metric):
    """The mean loss and the main metrics. Where one is undefined it is NaN: torchmetrics' own AUROC would be 0."""

    full_state_update = False
    rows: list[Tensor]  # (n, 2 + classes) for each batch: the label, the batch's loss, then the probabilities
    _was_computed = False

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, probabilities: Tensor, labels: Tensor, loss: Tensor) -> None:
        """Add a batch: its probabilities (n, classes), its class indices (n,) and its mean loss."""
        losses = loss.float().expand(len(labels))
        self.rows.append(torch.column_stack([labels.float(), losses, probabilities]))

    def compute(self) -> dict[str, Tensor]:
        """Return each score by its name, over all batches and ranks."""
        self._was_computed = True
        rows = dim_zero_cat(self.rows).cpu().double().numpy()
        labels = rows[:, 0].astype(int)
        losses = rows[:, 1]
        probabilities = rows[:, 2:]
        is_binary = probabilities.shape[1] == 2

        measured: dict[str, float | None] = {}
        if math.isfinite(probabilities.sum()):
            measured = metric_values(Predictions(labels, probabilities), is_binary, main_only=True)
        values = {"loss": float(losses.mean())}
        for name in _metric_names(is_binary):
            value = measured.get(name)
            values[name] = math.nan if value is None else value
        return {name: torch.tensor(value) for name, value in values.items()}

    def follow_loader(self, module: pl.LightningModule, stage: str) -> None:
        """Call this before each update. At a loader's first batch it starts anew, and logs the scores as `stage/name`.

        Lightning computes a logged Metric once the loader ends. With several, it adds each one's index to the name.
        """
        is_within_loader = bool(self.rows) and not self._was_computed
        if is_within_loader:
            return
        self.reset()
        self._was_computed = False
        if module._trainer is None:
            return
        for name in ("loss", *_metric_names(is_binary=module.hparams["num_classes"] == 2)):
            one_score = CompositionalMetric(itemgetter(name), self, None)
            module.log(f"{stage}/{name}", one_score, batch_size=1, metric_attribute=f"{stage}_scores")


def _metric_names(is_binary: bool) -> list[str]:
    """Return the main metrics that labels and probabilities alone can give."""
    return [
        name
        for name, metric in METRICS.items()
        if metric.main and not metric.needs_nuisance and (is_binary or not metric.needs_positive)
    ]
