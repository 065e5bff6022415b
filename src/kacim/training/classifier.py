"""The paper's recipe as a LightningModule: an encoder, a head, the loss (1 − λ) · cross-entropy − λ · κ, and AdamW.

The jobs around the recipe are elsewhere: checking the arguments in `arguments.py`, tracking κ and keeping the curves
in `curves.py`, and the scores in `scores.py`.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR
from torch.torch_version import TorchVersion

from kacim.config.settings import ModelSettings
from kacim.data.batches import Batch
from kacim.data.datamodule import ImageData
from kacim.data.transforms import Normalization, renormalized
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.regularizers.rows import check_indices
from kacim.results.migrations import data_of_checkpoint, with_current_names
from kacim.training.arguments import (
    DEFAULT_LAMBDA,
    AnyBatch,
    checked_arguments,
    class_indices,
    images_of,
    labels_of,
    nuisance_of,
)
from kacim.training.curves import KeepsCurves, TracksKappa
from kacim.training.encoder import EncoderSource, starting_encoder
from kacim.training.network import ContiguousOnMps, bottleneck_of, make_head, probabilities, training_pass, view_logits
from kacim.training.remedies import Remedy
from kacim.training.scores import Scores

_RISING_SHARE = 0.2  # of a one-cycle schedule's steps


class Classifier(TracksKappa, KeepsCurves, ContiguousOnMps):
    """An encoder and a head, trained with AdamW on (1 − λ) · cross-entropy − λ · κ(features, labels).

    A batch is (images (n, 3, size, size), labels), or a dict with those as `image` and `label`. The labels are class
    indices, (n,) or (n, 1), or one-hot or soft rows (n, classes). A call gives logits (n, classes), and `predict_step`
    probabilities. An `ImageDataModule` that was given no `mean` and `std` takes those of the model.

    It logs `train/loss`, `train/cross_entropy` and `train/kappa` for each step, and their means at an epoch's end.
    Under `val/` and `test/` it logs `loss`, which is without the regulariser, `auroc`, `accuracy` and
    `balanced_accuracy`, and for two classes `sensitivity` and `specificity`. Each of several loaders gets its own,
    such as `val/auroc/dataloader_idx_1`.

    `kacim.KacIMClassifier` is for the Trainer of `pytorch_lightning`, and `kacim.lightning.KacIMClassifier` for that
    of `import lightning`. Each loads the other's checkpoints.

    Args:
        num_classes: The number of classes, two or more.
        lam: λ, in [0, 1). At 0, κ is only tracked, on every fourth step.
        encoder: A timm name, or a module that maps images to (n, d), maps (n, d, h, w) or tokens (n, t, d).
            A module is no hyperparameter: give one to `load_from_checkpoint` too.
        weights: For a timm name: None for its pretrained weights, "none" for a random start, or a file.
        regularizer: The term that λ weights, named as for `--regularizer`.
        options: The regulariser's keywords.
        head: "paper", with two hidden layers, or "linear".
        lr: AdamW's learning rate, or the peak of its schedule.
        weight_decay: AdamW's weight decay.
        ridge: The weight, in the loss, of the sum of the squared weights. It is for a small network.
        schedule: "constant", or "one-cycle" over the Trainer's steps.
        label_smoothing: The share of each target that is spread over all classes.
        class_weights: Give each class the same total weight in the cross-entropy.
        gce_q: q of the generalised cross-entropy; 0 is the plain one.
        prior_bias: Start the last bias at the log class shares, where they are known.
        inner_lr: The learning rate of the paper's frequencies.
        inner_weight_decay: The weight decay of those frequencies.
        remedy: Against a nuisance: "offset", "weights" or "dro". For it, and for `regularizer="invariance"`, batches
            come from a data module with `nuisance`, or have its indices as a third item or as `nuisance`.
        warm_up: A share of the Trainer's steps. λ is 0 in its first half, and rises in the second.
        test_flips: Outside training, average the probabilities over four mirror images.
        class_counts: The training images of each class. Default: those of an `ImageDataModule`.
        nuisance_counts: (values, classes), as `ImageDataModule.nuisance_counts()` gives them.
        image_size: The side of the images, for an encoder that takes one size only.
        seed: Fixes every random start. Default: torch's global generator does.
    """

    class_weights: Tensor | None
    compile_mode: str | None = None  # of `torch.compile`, for the training pass of encoder and head
    _steps: float | None = None  # of the whole fit, once the Trainer has been asked
    normalization: Normalization | None = None  # that the weights were trained with, where that is known
    _split_seed: int | None = None  # of the `ImageDataModule` that it was trained on

    def __init__(
        self,
        num_classes: int,
        lam: float = DEFAULT_LAMBDA,
        encoder: str | nn.Module | EncoderSource = ModelSettings.encoder,
        weights: str | Path | None = None,
        *,
        regularizer: str = "kacim",
        options: Mapping[str, Any] | None = None,
        head: str = ModelSettings.head,
        lr: float = ModelSettings.lr,
        weight_decay: float = ModelSettings.weight_decay,
        ridge: float = ModelSettings.ridge,
        schedule: str = ModelSettings.schedule,
        label_smoothing: float = ModelSettings.label_smoothing,
        class_weights: bool = ModelSettings.class_weights,
        gce_q: float = ModelSettings.gce_q,
        prior_bias: bool = ModelSettings.prior_bias,
        inner_lr: float = ModelSettings.inner_lr,
        inner_weight_decay: float = ModelSettings.inner_weight_decay,
        remedy: str = ModelSettings.remedy,
        warm_up: float = ModelSettings.warm_up,
        test_flips: bool = ModelSettings.test_flips,
        class_counts: Sequence[int] | None = None,
        nuisance_counts: Sequence[Sequence[int]] | None = None,
        image_size: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="encoder")
        settings = self.hparams
        if type(self).__module__.startswith("kacim."):
            # LightningCLI notes its own package here, which would keep a checkpoint from loading in the other one.
            settings.pop("_instantiator", None)
            settings.pop("_class_path", None)
        settings.update(checked_arguments(settings, num_classes, lam, regularizer))
        generator = None if seed is None else torch.Generator().manual_seed(settings["seed"])

        start = starting_encoder(encoder, settings["weights"], settings["image_size"], settings["seed"])
        settings["encoder"] = start.name
        self.normalization = start.normalization

        self.encoder = start.network
        self.head = make_head(settings["head"], start.width, settings["num_classes"], generator)
        self.regularizer, self.tracker = self._regularizer_and_tracker(start.width, generator)
        self._takes_nuisance = find_regularizer(settings["regularizer"]).takes_nuisance
        self.remedy = None if settings["remedy"] == "none" else Remedy(settings["remedy"], settings["nuisance_counts"])
        self.val_scores = Scores()
        self.test_scores = Scores()

        self._random_bias = self._last_bias.tolist()
        self.register_buffer("class_weights", None, persistent=False)
        if class_counts is not None:
            self._use_class_counts(settings["class_counts"])

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits (n, classes) of images (n, 3, size, size)."""
        return self.head(bottleneck_of(self.encoder, images))

    def training_step(self, batch: AnyBatch, batch_idx: int = 0) -> Tensor:
        """Return the batch's loss, (1 − λ) · cross-entropy − λ · κ."""
        images = self._images(batch)
        labels = labels_of(batch, self.hparams["num_classes"])
        lam = self._current_lambda()

        bottleneck, logits = training_pass(self.encoder, self.head, images, self.compile_mode)
        cross_entropy = self._cross_entropy(logits, labels, batch)
        if lam == 0 and self._regularizer_is_kappa:
            term = None  # the baseline
            loss = cross_entropy
        else:
            term = self._regularizer_term(bottleneck, labels, batch)  # −κ, unless a rival was chosen
            loss = torch.lerp(cross_entropy, term.to(cross_entropy.dtype), lam)  # (1 − λ) · cross_entropy + λ · term
        if ridge := self.hparams.get("ridge"):  # a classifier that an earlier release saved whole has none
            loss = loss + ridge * sum(weights.square().sum() for weights in self.parameters() if weights.ndim > 1)

        kappa = self._track_kappa(term, bottleneck, labels, batch_idx)
        self._record_step(loss, cross_entropy, kappa)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return AdamW, with a schedule that moves at each step."""
        optimizer = torch.optim.AdamW(
            self.parameters(),
            lr=self.hparams["lr"],
            weight_decay=self.hparams["weight_decay"],
            fused=True if self._can_fuse_optimizer() else None,
        )
        self._steps = None  # another fit may have another length
        scheduler = LambdaLR(optimizer, self._schedule())
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def validation_step(self, batch: AnyBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Score the batch, and return its probabilities (n, classes)."""
        return self._score(batch, self.val_scores, "val")

    def test_step(self, batch: AnyBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Score the batch, and return its probabilities (n, classes)."""
        return self._score(batch, self.test_scores, "test")

    def predict_step(self, batch: AnyBatch | Tensor, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Return the probabilities (n, classes) of a batch, or of bare images."""
        return probabilities(self._view_logits(self._images(batch)))

    def _images(self, batch: AnyBatch | Tensor) -> Tensor:
        """Return a batch's images. A data module's loader may have been made before it met the model."""
        images = images_of(batch)
        if not isinstance(batch, Batch) or batch.choice is None or batch.normalization is None:
            return images
        if batch.normalization != self.normalization:
            batch.choice.suit(self.normalization)
            if batch.normalization != batch.choice.normalization:
                images = renormalized(images, batch.normalization, batch.choice.normalization)
            if self.training:
                self.normalization = batch.choice.normalization
        return images

    # The parts of the loss and of the optimiser

    def _cross_entropy(self, logits: Tensor, labels: Tensor, batch: AnyBatch) -> Tensor:
        """Return the main loss of a training batch, with the remedy against a nuisance if there is one."""
        if self.remedy is None:
            loss = main_loss(logits, labels, **self._loss_options())
        else:
            losses_of = partial(row_losses, labels=labels, **self._loss_options())
            loss = self.remedy(losses_of, logits, class_indices(labels), nuisance_of(batch))
        # DDP averages the ranks' losses as equals, though their shares of a batch may differ by an image.
        rank_weight = getattr(batch, "weight", 1)
        return loss if rank_weight == 1 else loss * rank_weight

    def _loss_options(self) -> dict[str, Any]:
        return {
            "smoothing": self.hparams["label_smoothing"],
            "q": self.hparams["gce_q"],
            "class_weights": self.class_weights,
        }

    def _regularizer_term(self, bottleneck: Tensor, labels: Tensor, batch: AnyBatch) -> Tensor:
        """Return the regulariser's value on the bottleneck (n, d), as a scalar."""
        if self._takes_nuisance:
            return self.regularizer(bottleneck, nuisance_of(batch), class_indices(labels)).reshape(())
        return self.regularizer(bottleneck, labels).reshape(())

    def _current_lambda(self) -> float:
        """Return λ for this step. It is 0 in the first half of a warm-up, and rises in a line in the second."""
        if not self.hparams["warm_up"]:
            return float(self.hparams["lam"])
        warm_up_steps = self.hparams["warm_up"] * self._total_steps("warm_up")
        risen = 2 * (self.global_step + 1) / warm_up_steps - 1
        return float(self.hparams["lam"] * min(1, max(0, risen)))

    def _total_steps(self, needed_by: str) -> float:
        """Return the number of optimiser steps in this fit. `needed_by` is named if the fit has no end."""
        if self._steps is None:
            self._steps = self.trainer.estimated_stepping_batches
        if not 0 <= self._steps < math.inf:
            raise UserError(f"{needed_by} needs an end. Give the Trainer max_epochs or max_steps.")
        return self._steps

    def _schedule(self) -> Callable[[int], float]:
        """Return the function from a step to its share of the peak learning rate."""
        if self.hparams["schedule"] == "one-cycle":
            steps = self._total_steps("A one-cycle schedule")
            if steps > 0:
                return lambda step: one_cycle((step + 0.5) / steps)
        return lambda step: 1

    def _can_fuse_optimizer(self) -> bool:
        if self._trainer is None:
            return True
        if self.trainer.gradient_clip_val:  # Lightning's mixed precision refuses to clip for a fused optimiser
            return False
        # Before torch 2.13, the fused kernel of MPS takes a step even where the gradient scaler found an overflow.
        scales_on_mps = self.device.type == "mps" and self.trainer.precision == "16-mixed"
        return not (scales_on_mps and TorchVersion(torch.__version__) < "2.13")

    # The start of training

    def _regularizer_and_tracker(
        self, feature_width: int, generator: torch.Generator | None
    ) -> tuple[nn.Module, nn.Module | None]:
        """Return the regulariser, and beside one that is not κ the paper's κ, which is only tracked."""
        settings = self.hparams
        entry = find_regularizer(settings["regularizer"])
        seed = int(torch.randint(2**31, (), generator=generator))
        inner = {"lr": settings["inner_lr"], "weight_decay": settings["inner_weight_decay"]}
        classes = settings["num_classes"]
        widths: tuple[int, ...] = (feature_width, classes)
        if entry.takes_nuisance:
            widths = (feature_width, len(settings["nuisance_counts"]), classes)
        regularizer = entry.make(widths, seed, inner, settings["options"] or {})
        if entry.is_kappa:
            return regularizer, None
        return regularizer, REGULARIZERS["none"].make((feature_width, classes), seed, inner, {})

    def setup(self, stage: str) -> None:
        """Take the class counts from an `ImageDataModule`, and give it the model's normalisation and split."""
        if data := self._lead_the_data():
            if self.hparams["class_counts"] is None or data.num_classes != self.hparams["num_classes"]:
                self._use_class_counts(data.train_counts())
            if self.normalization not in (None, data.choice.normalization):
                warnings.warn(f"The weights were trained with a mean and std of {self.normalization}.", stacklevel=1)
            if stage == "fit":
                self._split_seed = data.seed
        if self.hparams["class_weights"] and self.class_weights is None:
            raise UserError("class_weights=True needs class_counts, the training images of each class.")

    def _lead_the_data(self) -> ImageData | None:
        """Let the Trainer's `ImageDataModule` follow the model, and return it if there is one."""
        data = getattr(self._trainer, "datamodule", None)
        if not isinstance(data, ImageData):
            return None
        data.follow(self.normalization, self._split_seed)
        return data

    @property
    def _last_bias(self) -> Tensor:
        return self.head[-1].get_parameter("bias")

    @torch.no_grad()
    def _use_class_counts(self, class_counts: list[int]) -> None:
        """Set the class weights and the last bias from the training images of each class, where they are asked for."""
        bias = self._last_bias
        if len(class_counts) != len(bias):
            raise UserError(f"The data has {len(class_counts)} classes, and the model {len(bias)}. Mend num_classes.")
        self.hparams["class_counts"] = class_counts
        counts = torch.tensor(class_counts).clamp(min=0.5)  # an absent class must not give −∞
        shares = counts / counts.sum()
        if self.hparams["class_weights"]:
            weights = 1 / (len(shares) * shares)
            self.class_weights = weights.to(bias.device)
            shares = weights * shares
        is_untouched = bias.tolist() == self._random_bias  # a bias that was trained or loaded stays
        if self.hparams["prior_bias"] and is_untouched:
            bias.copy_(shares.log())

    # Scoring

    def _view_logits(self, images: Tensor) -> Tensor:
        """Return the logits (views, n, classes) of the images, and with `test_flips` of their mirror images."""
        if len(images) == 0:  # a rank's share of the last batch may be empty
            return images.new_empty(1, 0, self.hparams["num_classes"], dtype=torch.float32)
        return view_logits(self, images, self.hparams["test_flips"])

    def _score(self, batch: AnyBatch, scores: Scores, stage: str) -> Tensor:
        logits = self._view_logits(self._images(batch))
        labels = labels_of(batch, self.hparams["num_classes"])
        check_indices(class_indices(labels), self.hparams["num_classes"], None)
        predicted = probabilities(logits)
        unmirrored_loss = main_loss(logits[0], labels, **self._loss_options())
        scores.follow_loader(self, stage)
        scores.update(predicted, class_indices(labels), unmirrored_loss)
        return predicted

    def on_validation_epoch_start(self) -> None:
        self.val_scores.reset()  # an interrupted pass may have left rows

    def on_test_epoch_start(self) -> None:
        self.test_scores.reset()

    # Checkpoints and loggers

    @property
    def hparams_initial(self) -> Any:
        """The hyperparameters for loggers. Unlike Lightning's own copy, they are checked and name the encoder."""
        return dict(self.hparams)

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, **keywords: Any) -> Self:
        """Load the model as Lightning does, but with no need of the starting weights."""
        keywords.setdefault("weights", "none")
        return super().load_from_checkpoint(*arguments, **keywords)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = {
            "history": self.history,
            "weights": self.hparams["weights"],
            "normalization": self.normalization,
            "split_seed": self._split_seed,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._continue_curves(checkpoint["run"]["history"])
        self.hparams["weights"] = checkpoint["run"].get("weights", self.hparams["weights"])
        trained_with = data_of_checkpoint(checkpoint) | checkpoint["run"]
        self.normalization = trained_with["normalization"]
        self._split_seed = trained_with["split_seed"]
        self._lead_the_data()
        checkpoint["state_dict"] = with_current_names(checkpoint["state_dict"], has_tracker=self.tracker is not None)


class KacIMClassifier(Classifier, pl.LightningModule):
    __doc__ = Classifier.__doc__


def main_loss(logits: Tensor, labels: Tensor, smoothing: float, q: float, class_weights: Tensor | None) -> Tensor:
    """Return the mean of `row_losses`. Where that is torch's own cross-entropy, torch's quicker one is used."""
    if not q and class_weights is None:
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)
    return row_losses(logits, labels, smoothing, q, class_weights).mean()


def row_losses(logits: Tensor, labels: Tensor, smoothing: float, q: float, class_weights: Tensor | None) -> Tensor:
    """Return weight(label) · Σ target_c · cost_c for each row, (n,), from logits (n, classes) and labels.

    The cost is −log p, or with q > 0 Zhang and Sabuncu's (1 − p^q) / q. The target is the label, smoothed. For soft
    labels, (n, classes), it is the mean of that over the classes, weighted by their shares.
    """
    log_p = logits.float().log_softmax(1)
    costs = -torch.expm1(q * log_p) / q if q else -log_p
    if labels.ndim == 2:
        shares = labels if class_weights is None else class_weights * labels
        return (shares * torch.lerp(costs, costs.mean(1, keepdim=True), smoothing)).sum(1)
    label_costs = costs.gather(1, labels[:, None])[:, 0]
    smoothed = torch.lerp(label_costs, costs.mean(1), smoothing)
    return smoothed if class_weights is None else class_weights[labels] * smoothed


def one_cycle(done: float) -> float:
    """Return the share of the peak learning rate once `done` of the steps are taken: a line up, then a cosine down."""
    if done < _RISING_SHARE:
        return done / _RISING_SHARE
    angle = math.pi * (min(done, 1) - _RISING_SHARE) / (1 - _RISING_SHARE)
    return (1 + math.cos(angle)) / 2
