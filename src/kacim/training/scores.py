"""The report's own metrics as a torchmetrics Metric, which gathers them over batches and ranks."""

import math

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from kacim.results.metrics import METRICS, Predictions, scores


class Scores(Metric):
    """The mean loss and the main metrics. Where one is undefined it is NaN: torchmetrics' own AUROC would be 0."""

    full_state_update = False
    rows: list[Tensor]  # the label, the batch's loss, then the probabilities

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, probabilities: Tensor, labels: Tensor, loss: Tensor) -> None:
        self.rows.append(torch.column_stack([labels.float(), loss.float().expand(len(labels)), probabilities]))

    def compute(self) -> dict[str, float]:
        rows = dim_zero_cat(self.rows).cpu().double().numpy()
        binary, found = rows.shape[1] == 4, {}
        if math.isfinite(rows[:, 2:].sum()):
            found = scores(Predictions([], [], rows[:, 0].astype(int), rows[:, 2:]), binary, main_only=True)
        names = [name for name, metric in METRICS.items() if metric.main and not metric.needs_nuisance]
        names = [name for name in names if binary or not METRICS[name].needs_positive]
        values = {"loss": float(rows[:, 1].mean())} | {name: found.get(name) for name in names}
        return {name: math.nan if value is None else value for name, value in values.items()}
