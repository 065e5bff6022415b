"""The LightningModule: an encoder, a head, and the loss (1 − λ) · CE − λ · κ."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from kacim.config.settings import SPECS, ModelSettings, checked
from kacim.data.batches import NUISANCE, Batch
from kacim.data.datamodule import ImageDataModule
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import REGULARIZERS, find_regularizer
from kacim.results.folder import CURVES
from kacim.training.encoder import EncoderSource, feature_width
from kacim.training.frozen import Adapter
from kacim.training.losses import main_loss, row_losses
from kacim.training.network import make_head, network_pass, pooled, probabilities, view_logits
from kacim.training.remedies import Remedy
from kacim.training.scores import Scores

_RISING_SHARE = 0.2  # of a one-cycle schedule's steps
_TRACK_EVERY = 4  # steps: where κ is not trained on, it would cost the host half as much as a ResNet18
_STRUCTURES = "options", "class_counts", "nuisance_counts"
_LAMBDA = SPECS["lambdas"].default[0]


class KacIMClassifier(pl.LightningModule):
    """An encoder and a head, trained with AdamW on (1 − λ) · cross-entropy − λ · κ(features, labels).

    Batches are (images (n, 3, size, size), class indices (n,)). A call gives logits (n, classes), and
    `predict_step` probabilities. It logs `train/loss`, `train/cross_entropy` and `train/kappa` for each step,
    and their means at an epoch's end. Under `val/` and `test/` it logs `loss`, which is without the regulariser,
    `auroc`, `accuracy` and `balanced_accuracy`, and for two classes `sensitivity` and `specificity`.

    Args:
        num_classes: Two or more.
        lam: λ, in [0, 1). At 0, κ is only tracked, on every fourth step.
        encoder: A timm name, or a module that maps images to (n, d), maps (n, d, h, w) or tokens (n, t, d).
            A module is no hyperparameter: give one to `load_from_checkpoint` too.
        weights: For a timm name: None for its pretrained weights, "none" for a random start, or a file.
        regularizer: As `--regularizer`.
        options: The regulariser's keywords.
        head: "paper", with two hidden layers, or "linear".
        lr: AdamW's learning rate, or the peak of its schedule.
        weight_decay: AdamW's.
        schedule: "constant", or "one-cycle" over the Trainer's steps.
        label_smoothing: The share of each target that is spread over all classes.
        class_weights: Give each class the same total weight in the cross-entropy.
        gce_q: q of the generalised cross-entropy; 0 is the plain one.
        prior_bias: Start the last bias at the log class shares, where they are known.
        inner_lr: The learning rate of the paper's frequencies.
        inner_weight_decay: Their weight decay.
        remedy: Against a nuisance: "offset", "weights" or "dro". For it, and for `regularizer="invariance"`, batches
            come from a data module with `nuisance`, or have its indices as a third item.
        warm_up: A share of the Trainer's steps. λ is 0 in its first half, and rises in the second.
        test_flips: Outside training, average the probabilities over four mirror images.
        class_counts: The training images of each class. Default: those of an `ImageDataModule`.
        nuisance_counts: (values, classes), as `ImageDataModule.nuisance_counts()` gives them.
        image_size: For an encoder that takes one size only.
        seed: Fixes every random start. Default: torch's global generator does.
    """

    class_weights: Tensor | None
    _steps: float | None = None
    compile_mode: str | None = None  # of `torch.compile`, for the training pass of encoder and head

    def __init__(
        self,
        num_classes: int,
        lam: float = _LAMBDA,
        encoder: str | nn.Module | EncoderSource = ModelSettings.encoder,
        weights: str | Path | None = None,
        *,
        regularizer: str = "kacim",
        options: Mapping[str, Any] | None = None,
        head: str = ModelSettings.head,
        lr: float = ModelSettings.lr,
        weight_decay: float = ModelSettings.weight_decay,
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
        given = self.hparams
        # As Python's own types: a Path or a NumPy number in a checkpoint would break the default torch.load.
        given.update(checked({name: given[name] for name in given if name in SPECS}))
        given.update(json.loads(json.dumps({name: given[name] for name in _STRUCTURES}, default=_listed)))
        (given["lam"],), (given["regularizer"],) = checked({"lambda": lam, "regularizer": regularizer}).values()
        given["num_classes"] = int(num_classes)
        entry = find_regularizer(given["regularizer"])
        if num_classes < 2:
            raise UserError(f"num_classes must be 2 or more, not {num_classes}. A binary task has 2.")
        for name in entry.ignores(options or {}):
            if entry.is_kappa and given[name] != SPECS[name].default:
                raise UserError(
                    f"{regularizer} would ignore {name}. Give its own `lr` and `weight_decay` in `options`."
                )
        if given["regularizer"] == "none":
            if lam not in (0, _LAMBDA):
                raise UserError(f"lam={lam} needs a regularizer other than 'none'.")
            given["lam"] = 0.0
        if nuisance_counts is None and (given["remedy"] != "none" or entry.takes_nuisance):
            raise UserError("Removing a nuisance needs nuisance_counts, as from ImageDataModule(nuisance=COLUMN).")

        widths = self._make_encoder(encoder), given["num_classes"]
        generator = None if seed is None else torch.Generator().manual_seed(given["seed"])
        self.head = make_head(given["head"], *widths, generator)
        own_seed = int(torch.randint(2**31, (), generator=generator))
        inner = {"lr": given["inner_lr"], "weight_decay": given["inner_weight_decay"]}
        values = [len(given["nuisance_counts"])] if entry.takes_nuisance else []
        self.regularizer = entry.make((widths[0], *values, widths[1]), own_seed, inner, given["options"] or {})
        self._takes_nuisance = entry.takes_nuisance
        self.remedy = None if given["remedy"] == "none" else Remedy(given["remedy"], given["nuisance_counts"])
        # Where the term is not κ, the paper's is still tracked, on detached features.
        self.tracker = None if entry.is_kappa else REGULARIZERS["none"].make(widths, own_seed, inner, {})
        self.val_scores, self.test_scores = Scores(), Scores()
        self.history = torch.empty(0, len(CURVES))  # a row a step of the finished epochs
        self._epoch_history: list[Tensor] = []
        self._kappa: Tensor | None = None  # the latest
        self._random_bias = self.head[-1].get_parameter("bias").tolist()
        self.register_buffer("class_weights", None, persistent=False)
        if class_counts is not None:
            self._use_counts(given["class_counts"])

    @property
    def hparams_initial(self) -> Any:
        return dict(self.hparams)  # for loggers: with the encoder's name

    def _make_encoder(self, encoder: str | nn.Module | EncoderSource | None) -> int:
        """Returns the width of its features."""
        given, self._normalization = self.hparams, None
        if isinstance(encoder, nn.Module):
            if given["weights"] not in (None, "none"):
                raise UserError("`weights` is for a timm name. Load them into your own encoder before you pass it.")
            self.encoder, given["encoder"] = encoder, None
            return encoder.width if isinstance(encoder, Adapter) else feature_width(encoder, given["image_size"] or 224)
        if encoder is None:
            raise UserError("This model has an encoder of your own. Pass one like it: encoder=MyEncoder().")
        source = EncoderSource(encoder, given["weights"], given["image_size"]) if isinstance(encoder, str) else encoder
        self.encoder, given["encoder"] = source.load(given["seed"]).to(memory_format=torch.channels_last), source.name
        self._normalization = None if source.random_start else (tuple(source.mean), tuple(source.std))
        return source.feature_width

    @torch.no_grad()
    def _use_counts(self, class_counts: list[int]) -> None:
        given, bias = self.hparams, self.head[-1].get_parameter("bias")
        if len(class_counts) != len(bias):
            raise UserError(f"The data has {len(class_counts)} classes, and the model {len(bias)}. Mend num_classes.")
        given["class_counts"] = class_counts
        counts = torch.tensor(class_counts).clamp(min=0.5)  # an absent class must not give −∞
        shares = counts / counts.sum()
        if given["class_weights"]:
            weights = 1 / (len(shares) * shares)
            self.class_weights, shares = weights.to(bias.device), weights * shares
        if given["prior_bias"] and bias.tolist() == self._random_bias:  # one that was trained or loaded stays
            bias.copy_(shares.log())

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, ImageDataModule):
            if self.hparams["class_counts"] is None or data.num_classes != self.hparams["num_classes"]:
                self._use_counts(data.train_counts())
            if self._normalization not in (None, (data.normalize.mean, data.normalize.std)):
                expected = "mean={}, std={}".format(*self._normalization or ())
                warnings.warn(f"The encoder's weights expect the data module to have {expected}.", stacklevel=1)
        if self.hparams["class_weights"] and self.class_weights is None:
            raise UserError("class_weights=True needs class_counts, the training images of each class.")

    def forward(self, images: Tensor) -> Tensor:
        return self.head(pooled(self.encoder(images)))

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        images, labels, lam = batch[0], batch[1], self._lambda()
        bottleneck, logits = network_pass(self.compile_mode)(self.encoder, self.head, images)
        if self.remedy:
            losses = partial(row_losses, labels=labels, **self._loss_options())
            loss = cross_entropy = self.remedy(losses, logits, labels, _nuisance(batch))
        else:
            loss = cross_entropy = main_loss(logits, labels, **self._loss_options())
        if (weight := getattr(batch, "weight", 1)) != 1:
            loss = cross_entropy = cross_entropy * weight
        if lam or self.tracker:
            term = self.regularizer(bottleneck, *([_nuisance(batch)] if self._takes_nuisance else []), labels).reshape(
                ()
            )
            loss = torch.lerp(cross_entropy, term.to(cross_entropy.dtype), lam)
        if lam and not self.tracker:
            self._kappa = -term.detach()
        elif batch_idx % _TRACK_EVERY == 0 or self._kappa is None:
            self._kappa = -(self.tracker or self.regularizer)(bottleneck.detach(), labels)
        self._epoch_history.append(torch.stack([loss, cross_entropy, self._kappa]).detach())
        self._log_curves(self._epoch_history[-1])
        return loss

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self._score(batch, self.val_scores)

    def test_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self._score(batch, self.test_scores)

    def predict_step(self, batch: Batch | Tensor, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return probabilities(self._view_logits(batch if isinstance(batch, Tensor) else batch[0]))

    def _lambda(self) -> float:
        lam, share = self.hparams["lam"], self.hparams["warm_up"]
        if not share:
            return float(lam)
        return float(lam * min(1, max(0, 2 * (self.global_step + 1) / (share * self._all_steps("warm_up")) - 1)))

    def _all_steps(self, what: str) -> float:
        if self._steps is None:
            self._steps = self.trainer.estimated_stepping_batches
        if not 0 <= self._steps < math.inf:
            raise UserError(f"{what} needs an end. Give the Trainer max_epochs or max_steps.")
        return self._steps

    def _loss_options(self) -> dict[str, Any]:
        given = self.hparams
        return {"smoothing": given["label_smoothing"], "q": given["gce_q"], "class_weights": self.class_weights}

    def _view_logits(self, images: Tensor) -> Tensor:
        if not len(images):  # a rank's share of the last batch may be empty
            return images.new_empty(1, 0, self.hparams["num_classes"], dtype=torch.float32)
        return view_logits(self, images, self.hparams["test_flips"])

    def _score(self, batch: Batch, scores: Scores) -> Tensor:
        logits = self._view_logits(batch[0])
        scores.update(found := probabilities(logits), batch[1], main_loss(logits[0], batch[1], **self._loss_options()))
        return found

    def on_train_epoch_start(self) -> None:
        self._epoch_history = []

    def on_train_epoch_end(self) -> None:
        """The one moment in an epoch at which the host waits for the device."""
        if self._epoch_history:
            epoch = self.trainer.strategy.reduce(torch.stack(self._epoch_history), reduce_op="mean").float().cpu()
            self.history, self._epoch_history = torch.cat([self.history, epoch]), []
            self._log_curves(epoch.mean(0).to(self.device), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", self.val_scores)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self.test_scores)

    def _log_curves(self, values: Tensor, sync_dist: bool = False) -> None:
        if getattr(self._trainer, "log_every_n_steps", 0):
            named = {f"train/{name}": value for name, value in zip(CURVES, values, strict=True)}
            self.log_dict(named, batch_size=1, sync_dist=sync_dist)

    def _log_scores(self, stage: str, scores: Scores) -> None:
        self.log_dict({f"{stage}/{name}": value for name, value in scores.compute().items()}, sync_dist=True)
        scores.reset()

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        given = self.hparams
        clips = self._trainer and self.trainer.gradient_clip_val  # which mixed precision refuses with a fused one
        optimizer = torch.optim.AdamW(
            self.parameters(), given["lr"], weight_decay=given["weight_decay"], fused=None if clips else True
        )
        self._steps = None
        steps = self._all_steps("A one-cycle schedule") if given["schedule"] == "one-cycle" else None
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: one_cycle((i + 0.5) / steps) if steps else 1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, **keywords: Any) -> Self:
        """As Lightning's, but with no need of the starting weights."""
        keywords.setdefault("weights", "none")
        return super().load_from_checkpoint(*arguments, **keywords)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = {"history": self.history, "weights": self.hparams["weights"]}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self._epoch_history = checkpoint["run"]["history"].cpu(), []
        self.hparams["weights"] = checkpoint["run"].get("weights", self.hparams["weights"])
        if self.tracker and "tracker.alpha" not in checkpoint["state_dict"]:  # format 1 has other names for these
            checkpoint["state_dict"] = {
                key.replace("regularizer.", "tracker.", 1).replace("rival.", "regularizer.", 1): values
                for key, values in checkpoint["state_dict"].items()
            }


def _nuisance(batch: Any) -> Tensor:
    if NUISANCE not in getattr(batch, "columns", ()) and len(batch) < 3:
        raise UserError("The batch has no nuisance. Use ImageDataModule(nuisance=COLUMN), or add it as a third item.")
    return batch[2] if len(batch) > 2 else batch.columns[NUISANCE]


def _listed(values: Any) -> Any:
    return values.tolist()  # NumPy's and torch's arrays and numbers


def one_cycle(done: float) -> float:
    """The share of the peak learning rate once `done` of the steps are taken: a line up, then a cosine down."""
    if done < _RISING_SHARE:
        return done / _RISING_SHARE
    return (1 + math.cos(math.pi * (min(done, 1) - _RISING_SHARE) / (1 - _RISING_SHARE))) / 2
