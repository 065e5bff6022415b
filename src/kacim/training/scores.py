"""The report's own metrics as a torchmetrics Metric, which gathers them over batches and ranks."""

import math

import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from kacim.results.metrics import METRICS, Predictions, scores


class Scores(Metric):
    """The mean loss and the main metrics. Where one is undefined it is NaN: torchmetrics' own AUROC would be 0."""

    full_state_update = False
    rows: list[Tensor]  # (n, 2 + classes) for each batch: the label, the batch's loss, then the probabilities

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, probabilities: Tensor, labels: Tensor, loss: Tensor) -> None:
        """Add a batch: its probabilities (n, classes), its labels (n,) and its mean loss."""
        losses = loss.float().expand(len(labels))
        self.rows.append(torch.column_stack([labels.float(), losses, probabilities]))

    def compute(self) -> dict[str, float]:
        """Return each score by its name, over all batches and ranks."""
        rows = dim_zero_cat(self.rows).cpu().double().numpy()
        labels = rows[:, 0].astype(int)
        losses = rows[:, 1]
        probabilities = rows[:, 2:]
        is_binary = probabilities.shape[1] == 2

        measured: dict[str, float | None] = {}
        if math.isfinite(probabilities.sum()):
            measured = scores(Predictions([], [], labels, probabilities), is_binary, main_only=True)
        values = {"loss": float(losses.mean())}
        for name in _metric_names(is_binary):
            value = measured.get(name)
            values[name] = math.nan if value is None else value
        return values

    def log_to(self, module: pl.LightningModule, stage: str) -> None:
        """Log each score as `stage/name`, and start anew."""
        module.log_dict({f"{stage}/{name}": value for name, value in self.compute().items()}, sync_dist=True)
        self.reset()


def _metric_names(is_binary: bool) -> list[str]:
    """Return the main metrics that labels and probabilities alone can give."""
    return [
        name
        for name, metric in METRICS.items()
        if metric.main and not metric.needs_nuisance and (is_binary or not metric.needs_positive)
    ]
