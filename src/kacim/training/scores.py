"""A run's metrics, from its test probabilities."""

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix


def confusion_counts(probabilities: Tensor, truth: Tensor) -> np.ndarray:
    """Rows are true classes. torchmetrics gets class indices: of scores it would guess whether they are logits."""
    return multiclass_confusion_matrix(probabilities.argmax(1), truth, probabilities.shape[1]).numpy()


def scores(probabilities: Tensor, truth: Tensor, has_positive: bool) -> dict[str, float | None]:
    """None where undefined. Means over classes are over those in `truth`; a positive class has index 1."""
    counts = confusion_counts(probabilities, truth)
    recalls = {index: float(row[index] / row.sum()) for index, row in enumerate(counts) if row.any()}
    ranked = [1] if len(counts) == 2 else list(recalls)
    several = len(recalls) > 1
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        "balanced_accuracy": float(np.mean(list(recalls.values()))) if several else None,
        "auroc": float(np.mean([_auroc(probabilities[:, c], truth == c) for c in ranked])) if several else None,
        "sensitivity": recalls.get(1) if has_positive else None,
        "specificity": recalls.get(0) if has_positive else None,
    }


def _auroc(score: Tensor, positive: Tensor) -> float:
    """By ranks, which is exact. torchmetrics sums in float32, and paired tests would rank its rounding."""
    positives, negatives = int(positive.sum()), int((~positive).sum())
    ranks = rankdata(score.to(torch.float64).numpy())[positive.numpy()]
    return float((ranks.sum() - positives * (positives + 1) / 2) / (positives * negatives))
