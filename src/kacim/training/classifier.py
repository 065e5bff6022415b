"""The LightningModule: an encoder, a head, and the loss (1 − λ) · CE − λ · κ."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from kacim.config import Settings
from kacim.data.batches import steps_per_epoch
from kacim.measures.ranks import several_ranks
from kacim.results import BASELINE, CURVES, Arm
from kacim.training.network import make_head, probabilities
from kacim.training.terms import main_loss, regularizers

_RISING_SHARE = 0.2  # of a one-cycle schedule's steps


class Classifier(pl.LightningModule):
    """One module and one optimiser serve every run of a study: `start_run` resets all but the encoder, in place.

    In an arm that does not train on κ, it is still tracked, on detached features, for the report.
    """

    class_weights: Tensor

    def __init__(self, encoder: nn.Module, feature_width: int, classes: int, settings: Settings) -> None:
        super().__init__()
        self.shared = self.settings = settings  # the latter with the arm's overrides
        self.widths = feature_width, classes
        self.encoder = encoder.to(memory_format=torch.channels_last)
        self.head = make_head(settings.head, feature_width, classes)
        self.regularizer, self.rival = regularizers(BASELINE, self.widths, settings, 0)
        self.register_buffer("class_weights", torch.ones(classes), persistent=False)
        self.weight = 0.0
        self.seed = 0
        self.history = torch.empty(0, len(CURVES))  # a row a step of the finished epochs
        self.probabilities = torch.empty(0, classes)  # of the last test, in the test set's order
        self._batch_size = settings.batch_size  # over all ranks
        self._steps = 1
        self._optimizer: torch.optim.Optimizer | None = None
        self._epoch_history: list[Tensor] = []
        self._test_batches: list[Tensor] = []

    @torch.no_grad()
    def start_run(self, seed: int, arm: Arm, train_counts: Sequence[int]) -> None:
        """Take the arm's settings, and give the head and the regulariser the start that `seed` fixes."""
        self.seed, self.weight = seed, arm.weight
        self.settings = settings = replace(self.shared, **arm.overrides)
        self.history, self._epoch_history = self.history[:0], []
        self._batch_size = min(settings.batch_size, sum(train_counts))
        self._steps = settings.epochs * steps_per_epoch(sum(train_counts), settings.batch_size)
        # Drawn on the CPU, so that every device starts alike. The bounds are nn.Linear's own.
        generator = torch.Generator().manual_seed(seed)
        for layer in self.head:
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5
                for values in (layer.weight, layer.bias):
                    values.copy_(torch.empty(values.shape).uniform_(-bound, bound, generator=generator))
            elif isinstance(layer, nn.BatchNorm1d | nn.SyncBatchNorm):
                layer.reset_parameters()
        counts = torch.tensor(train_counts).clamp(min=0.5)  # an absent class must not give −∞
        shares = counts / counts.sum()
        weights = 1 / (len(shares) * shares) if settings.class_weights else torch.ones_like(shares)
        self.class_weights.copy_(weights)
        if settings.prior_bias:
            self.head[-1].get_parameter("bias").copy_((weights * shares).log())
        own_seed = int(torch.randint(2**31, (), generator=generator))
        self.regularizer, self.rival = regularizers(arm, self.widths, settings, own_seed)
        self._reset_optimizer()
        self.train()

    def _reset_optimizer(self) -> None:
        if self._optimizer is None:
            return
        (group,) = self._optimizer.param_groups
        group.update(lr=self.settings.lr, weight_decay=self.settings.weight_decay)
        for state in self._optimizer.state.values():
            for values in state.values():
                values.zero_()
        if list(map(id, group["params"])) != list(map(id, self.parameters())):
            self._optimizer = None  # a user's regulariser came or went with parameters of its own

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._optimizer = self._optimizer or torch.optim.AdamW(
            self.parameters(), lr=self.settings.lr, weight_decay=self.settings.weight_decay, fused=True
        )
        return self._optimizer

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.settings.schedule == "one-cycle" and self._optimizer:
            self._optimizer.param_groups[0]["lr"] = self.settings.lr * one_cycle((self.global_step + 0.5) / self._steps)

    def on_train_epoch_start(self) -> None:
        # For encoders with dropout: a resumed epoch draws what an undisturbed one would.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)) % 2**63)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        bottleneck = self.encoder(images)
        cross_entropy = main_loss(self.head(bottleneck), labels, self.settings, self.class_weights)
        if several_ranks():  # DDP averages the ranks' means, and their shares of a batch may differ by one
            cross_entropy = cross_entropy * (len(labels) * self.trainer.world_size / self._batch_size)
        kappa = -self.regularizer(bottleneck if self.weight and self.rival is None else bottleneck.detach(), labels)
        term = -kappa if self.rival is None else self.rival(bottleneck, labels).reshape(())
        loss = (1 - self.weight) * cross_entropy + self.weight * term
        self._epoch_history.append(torch.stack([loss, cross_entropy, kappa]).detach())
        return loss

    def on_train_epoch_end(self) -> None:
        """The one moment in an epoch at which the host waits for the device."""
        epoch = self.trainer.strategy.reduce(torch.stack(self._epoch_history), reduce_op="mean")
        self.history, self._epoch_history = torch.cat([self.history, epoch.cpu()]), []
        if self.first_bad_step() is not None:
            self.trainer.should_stop = True

    def first_bad_step(self) -> int | None:
        """The first step, counted from 1, whose loss was not finite."""
        bad = torch.nonzero(~self.history[:, 0].isfinite())
        return int(bad[0]) + 1 if len(bad) else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = {"seed": self.seed, "lambda": self.weight, "history": self.history}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run = checkpoint["run"]
        self.seed, self.weight, self.history = run["seed"], run["lambda"], run["history"].cpu()

    def test_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        if len(batch[0]):  # a rank's share of the last batch may be empty
            self._test_batches.append(probabilities(self, batch[0], self.settings.test_flips))

    def on_test_epoch_end(self) -> None:
        own = torch.cat([self.probabilities[:0].to(self.device), *self._test_batches]).cpu()
        self._test_batches = []
        shares = [own] * self.trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, own)
        self.probabilities = own.new_empty(sum(map(len, shares)), own.shape[1])
        for rank, share in enumerate(shares):
            self.probabilities[rank :: len(shares)] = share


def one_cycle(done: float) -> float:
    """The share of the peak learning rate once `done` of the steps are taken: a line up, then a cosine down."""
    if done < _RISING_SHARE:
        return done / _RISING_SHARE
    return (1 + math.cos(math.pi * (done - _RISING_SHARE) / (1 - _RISING_SHARE))) / 2
