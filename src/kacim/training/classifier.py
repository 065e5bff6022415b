"""The LightningModule: an encoder, a head, and the loss (1 − λ) · CE − λ · κ."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from kacim.config.settings import ModelSettings as Default
from kacim.data.batches import Batch
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.results.folder import CURVES
from kacim.training.encoder import EncoderSource
from kacim.training.losses import main_loss
from kacim.training.network import make_head, probabilities

_RISING_SHARE = 0.2  # of a one-cycle schedule's steps


class KacIMClassifier(pl.LightningModule):
    class_weights: Tensor | None

    def __init__(
        self,
        num_classes: int,
        lam: float,
        encoder: EncoderSource,
        weights: str | None = None,
        *,
        regularizer: str = "kacim",
        options: Mapping[str, Any] | None = None,
        head: str = Default.head,
        lr: float = Default.lr,
        weight_decay: float = Default.weight_decay,
        schedule: str = Default.schedule,
        label_smoothing: float = Default.label_smoothing,
        class_weights: bool = Default.class_weights,
        gce_q: float = Default.gce_q,
        prior_bias: bool = Default.prior_bias,
        inner_lr: float = Default.inner_lr,
        inner_weight_decay: float = Default.inner_weight_decay,
        test_flips: bool = Default.test_flips,
        class_counts: Sequence[int],
        seed: int,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="encoder")
        widths = encoder.feature_width, num_classes
        self.encoder = encoder.load(seed).to(memory_format=torch.channels_last)
        generator = torch.Generator().manual_seed(seed)
        self.head = make_head(head, *widths, generator)
        own_seed = int(torch.randint(2**31, (), generator=generator))
        entry, inner = find_regularizer(regularizer), {"lr": inner_lr, "weight_decay": inner_weight_decay}
        self.regularizer = entry.make(widths, own_seed, inner, options or {})
        # Where the term is not κ, the paper's is still tracked, on detached features.
        self.tracker = None if entry.is_kappa else REGULARIZERS["none"].make(widths, own_seed, inner, {})
        self.register_buffer("class_weights", None, persistent=False)
        self._use_counts(class_counts)
        self.history = torch.empty(0, len(CURVES))  # a row a step of the finished epochs
        self._epoch_history: list[Tensor] = []

    @torch.no_grad()
    def _use_counts(self, class_counts: Sequence[int]) -> None:
        counts = torch.tensor(class_counts).clamp(min=0.5)  # an absent class must not give −∞
        shares = counts / counts.sum()
        if self.hparams["class_weights"]:
            self.class_weights = 1 / (len(shares) * shares)
            shares = self.class_weights * shares
        if self.hparams["prior_bias"]:
            self.head[-1].get_parameter("bias").copy_(shares.log())

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels, lam = batch[0], batch[1], self.hparams["lam"]
        bottleneck = self.encoder(images)
        cross_entropy = self._main_loss(self.head(bottleneck), labels)
        if (weight := getattr(batch, "weight", 1)) != 1:
            cross_entropy = cross_entropy * weight
        term = self.regularizer(bottleneck if lam or self.tracker else bottleneck.detach(), labels).reshape(())
        kappa = -(self.tracker(bottleneck.detach(), labels) if self.tracker else term)
        loss = (1 - lam) * cross_entropy + lam * term
        self._epoch_history.append(torch.stack([loss, cross_entropy, kappa]).detach())
        return loss

    def _main_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return main_loss(logits, labels, self.hparams["label_smoothing"], self.hparams["gce_q"], self.class_weights)

    def on_train_epoch_end(self) -> None:
        """The one moment in an epoch at which the host waits for the device."""
        epoch = self.trainer.strategy.reduce(torch.stack(self._epoch_history), reduce_op="mean")
        self.history, self._epoch_history = torch.cat([self.history, epoch.cpu()]), []

    def test_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if not len(batch[0]):  # a rank's share of the last batch may be empty
            return batch[0].new_empty(0, self.hparams["num_classes"])
        return probabilities(self, batch[0], self.hparams["test_flips"])

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        given = self.hparams
        optimizer = torch.optim.AdamW(self.parameters(), given["lr"], weight_decay=given["weight_decay"], fused=True)
        steps = self.trainer.estimated_stepping_batches if given["schedule"] == "one-cycle" else None
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: one_cycle((i + 0.5) / steps) if steps else 1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = {"history": self.history}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self._epoch_history = checkpoint["run"]["history"].cpu(), []
        if self.tracker and "tracker.alpha" not in checkpoint["state_dict"]:  # format 1 has other names for these
            checkpoint["state_dict"] = {
                key.replace("regularizer.", "tracker.", 1).replace("rival.", "regularizer.", 1): values
                for key, values in checkpoint["state_dict"].items()
            }


def one_cycle(done: float) -> float:
    """The share of the peak learning rate once `done` of the steps are taken: a line up, then a cosine down."""
    if done < _RISING_SHARE:
        return done / _RISING_SHARE
    return (1 + math.cos(math.pi * (min(done, 1) - _RISING_SHARE) / (1 - _RISING_SHARE))) / 2
