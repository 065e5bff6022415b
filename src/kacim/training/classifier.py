"""The LightningModule: an encoder, the paper's head, and the loss (1 − λ) · CE − λ · κ."""

from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from kacim.config import Settings
from kacim.measures.ranks import several_ranks
from kacim.regularizers.loss import KacIMLoss
from kacim.results import CURVES


class Classifier(pl.LightningModule):
    """One module and one optimiser serve every run of a study: `start_run` resets all but the encoder, in place.

    With λ = 0, κ is still tracked, on detached features, so that the report can show what the term changes.
    """

    def __init__(self, encoder: nn.Module, feature_width: int, classes: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = encoder.to(memory_format=torch.channels_last)
        self.head = nn.Sequential(
            *(nn.Linear(feature_width, 128), nn.ReLU(), nn.BatchNorm1d(128)),
            *(nn.Linear(128, 32), nn.ReLU(), nn.BatchNorm1d(32)),
            nn.Linear(32, classes),
        )
        self.regularizer = KacIMLoss(
            feature_width, classes, lr=settings.inner_lr, weight_decay=settings.inner_weight_decay
        )
        self.weight = 0.0
        self.seed = 0
        self.history = torch.empty(0, len(CURVES))  # a row a step of the finished epochs
        self.probabilities = torch.empty(0, classes)  # of the last test, in the test set's order
        self._batch_size = settings.batch_size  # over all ranks
        self._optimizer: torch.optim.Optimizer | None = None
        self._epoch_history: list[Tensor] = []
        self._test_batches: list[Tensor] = []

    @torch.no_grad()
    def start_run(self, seed: int, weight: float, train_counts: Sequence[int]) -> None:
        """Set λ to `weight`, and give the head and the frequencies the start that `seed` fixes."""
        self.seed, self.weight = seed, weight
        self.history, self._epoch_history = self.history[:0], []
        self._batch_size = min(self.settings.batch_size, sum(train_counts))
        for state in self._optimizer.state.values() if self._optimizer else ():
            for values in state.values():
                values.zero_()
        # Drawn on the CPU, so that every device starts alike. The bounds are nn.Linear's own.
        generator = torch.Generator().manual_seed(seed)
        for layer in self.head:
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5
                for values in (layer.weight, layer.bias):
                    values.copy_(torch.empty(values.shape).uniform_(-bound, bound, generator=generator))
            elif isinstance(layer, nn.BatchNorm1d | nn.SyncBatchNorm):
                layer.reset_parameters()
        if self.settings.prior_bias:
            counts = torch.tensor(train_counts).clamp(min=0.5)  # an absent class must not give −∞
            self.head[-1].get_parameter("bias").copy_((counts / counts.sum()).log())
        self.regularizer.seed = int(torch.randint(2**31, (), generator=generator))
        self.regularizer.reset_parameters()
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._optimizer = self._optimizer or torch.optim.AdamW(
            self.parameters(), lr=self.settings.lr, weight_decay=self.settings.weight_decay, fused=True
        )
        return self._optimizer

    def on_train_epoch_start(self) -> None:
        # For encoders with dropout: a resumed epoch draws what an undisturbed one would.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)) % 2**63)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        bottleneck = self.encoder(images)
        cross_entropy = functional.cross_entropy(self.head(bottleneck), labels)
        if several_ranks():  # DDP averages the ranks' means, and their shares of a batch may differ by one
            cross_entropy = cross_entropy * (len(labels) * self.trainer.world_size / self._batch_size)
        kappa = -self.regularizer(bottleneck if self.weight else bottleneck.detach(), labels)
        loss = (1 - self.weight) * cross_entropy - self.weight * kappa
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
            self._test_batches.append(self(batch[0]).float().softmax(1))

    def on_test_epoch_end(self) -> None:
        own = torch.cat([self.probabilities[:0].to(self.device), *self._test_batches]).cpu()
        self._test_batches = []
        shares = [own] * self.trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, own)
        self.probabilities = own.new_empty(sum(map(len, shares)), own.shape[1])
        for rank, share in enumerate(shares):
            self.probabilities[rank :: len(shares)] = share
