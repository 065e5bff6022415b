"""Adds the regulariser to a LightningModule that knows nothing of it."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from kacim.regularizers.loss import KacIMLoss
from kacim.regularizers.rows import is_mask
from kacim.regularizers.tap import Output, Tap, describe, find_layer

if TYPE_CHECKING or find_spec("lightning") is None or find_spec("lightning.pytorch") is None:
    _Callback = pl.Callback
else:
    import lightning.pytorch

    class _Callback(pl.Callback, lightning.pytorch.Callback):
        """Each package's Trainer takes only instances of its own class."""


class KacIMCallback(_Callback):
    """Adds weight · (−κ) of a layer's output and the batch's targets to what `training_step` returns.

    The term joins the loss before Lightning sees it, so accumulation, clipping, gradient scaling and DDP
    treat it like the rest of the loss.

    Args:
        layer: The submodule whose output is regularised, as `named_modules()` calls it.
        weight: λ / (1 − λ) gives the gradients of the paper's (1 − λ) · loss − λ · κ, up to a factor.
        num_classes: Needed where the targets are class indices.
        targets: Takes the batch, after the step has run, and returns the targets. Default: `batch[1]`.
        output: Picks the features from the layer's output: an index, a key or a function.
        call: Where a step runs the layer several times, which call to use, from 0.
        name: Keys the logged value, `kacim_kappa/<name>`, and the state in checkpoints. Default: `layer`.
        **options: For `KacIMLoss`, such as `balanced`, `minimize`, `layout` or `ignore_index`.
    """

    def __init__(
        self,
        layer: str,
        weight: float = 0.1,
        num_classes: int | None = None,
        *,
        targets: Callable[[Any], Tensor] | None = None,
        output: Output = None,
        call: int | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(layer, str):
            raise TypeError(f"layer must be a submodule's name, such as 'encoder', not a {type(layer).__name__}.")
        if not 0 <= weight < math.inf:
            raise ValueError(f"weight must be 0 or more, not {weight}. To remove a dependence, pass minimize=True.")
        KacIMLoss(1, 1 if num_classes is None else num_classes, **options)  # wrong options are refused now
        self.layer = layer
        self.weight = weight
        self.num_classes = num_classes
        self.targets = targets
        self.output = output
        self.call = call
        self.name = name or layer + "-minimized" * bool(options.get("minimize"))
        self.options = options
        self.loss_fn: KacIMLoss | None = None  # made on the first batch, which shows the widths
        self._module: pl.LightningModule | None = None

    @property
    def state_key(self) -> str:
        return f"KacIMCallback[{self.name}]"

    def state_dict(self) -> dict[str, Any]:
        if self.loss_fn is None:
            return {}
        state = {name: values.to("cpu", copy=True) for name, values in self.loss_fn.state_dict().items()}
        return {"widths": [self.loss_fn.feature_width, self.loss_fn.target_width], "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            self.loss_fn = KacIMLoss(*state_dict["widths"], **self.options)
            self.loss_fn.to(state_dict["state"]["alpha"].dtype).load_state_dict(state_dict["state"])

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit":
            if self._module not in (None, pl_module):
                self.loss_fn = None  # another model, such as the next fold's, starts afresh
            self._module = pl_module

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        find_layer(pl_module, self.layer)
        unserved = {
            "manual optimization": not pl_module.automatic_optimization,
            "dataloader_iter": "dataloader_iter" in inspect.signature(pl_module.training_step).parameters,
        }
        for setting in filter(unserved.get, unserved):
            raise ValueError(f"KacIMCallback can't serve {setting}. Add kacim.KacIMLoss to the loss in training_step.")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        _StepWithTerms.on(pl_module).taps[self] = Tap(pl_module, self.layer, self.output)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        _StepWithTerms.on(pl_module).remove()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        _StepWithTerms.on(pl_module).remove()

    def _term(self, module: pl.LightningModule, calls: list[Tensor], batch: Any) -> Tensor:
        features = self._features(calls)
        targets = self._targets(batch).to(features.device)
        if self.weight and not (features.requires_grad or targets.requires_grad):
            raise RuntimeError(
                f"The output of layer {self.layer!r} has no gradient, so the term would do nothing. Unfreeze the "
                "layer, or name a later one. With activation checkpointing, pass use_reentrant=False."
            )
        if self.loss_fn is None:
            widths = self._feature_width(module, features), self._target_width(features, targets)
            self.loss_fn = KacIMLoss(*widths, **self.options)
            self.loss_fn.to(features.dtype)
        if features.ndim == 3 and self.loss_fn.layout == "auto":
            self.loss_fn.layout = "channels_last"
        term = self.loss_fn.to(features.device)(features, targets)
        module.log(f"kacim_kappa/{self.name}", term.detach().abs(), batch_size=max(1, len(features)))
        return self.weight * term

    def _features(self, calls: list[Tensor]) -> Tensor:
        if not calls:
            raise RuntimeError(
                f"Layer {self.layer!r} never fired in training_step. Name a layer that the step calls as "
                "layer(x): a call of layer.forward(x), or of its parts, runs no hook."
            )
        if len(calls) > 1 if self.call is None else not -len(calls) <= self.call < len(calls):
            raise RuntimeError(
                f"Layer {self.layer!r} fired {len(calls)} times in one training_step. "
                f"Choose one with call=0 to call={len(calls) - 1}."
            )
        return calls[self.call or 0]

    def _targets(self, batch: Any) -> Tensor:
        if self.targets:
            targets = self.targets(batch)
        else:
            targets = (
                batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else getattr(batch, "labels", batch)
            )
        if not isinstance(targets, Tensor) or (targets is batch and not self.targets):
            raise TypeError(
                f"Found {describe(targets)} where the targets should be. Pass targets=, a function from the "
                "batch to one tensor, such as lambda batch: batch['label']."
            )
        return targets

    def _feature_width(self, module: nn.Module, features: Tensor) -> int:
        if features.ndim < 2:
            raise ValueError(f"Layer {self.layer!r} must give features (n, d, …), not {tuple(features.shape)}.")
        layout = self.options.get("layout", "auto")
        if layout == "auto" and features.ndim == 3:
            if any(isinstance(part, nn.Conv1d) for part in module.modules()):
                raise ValueError(
                    f"The shape {tuple(features.shape)} from layer {self.layer!r} is ambiguous. Pass "
                    "layout='channels_last' for tokens (n, t, d), or layout='channels_first' for (n, d, length)."
                )
            layout = "channels_last"
        return features.shape[-1 if layout == "channels_last" else 1]

    def _target_width(self, features: Tensor, targets: Tensor) -> int:
        if self.num_classes is not None:
            return self.num_classes
        has_channels = targets.ndim >= (features.ndim if is_mask(features, targets) else 2)
        width = targets.shape[1] if has_channels else 1
        if width == 1 and not (targets.is_floating_point() or targets.dtype == torch.bool):
            raise ValueError("The targets are class indices: pass num_classes. For regression, give floats.")
        return width


class _StepWithTerms:
    """Stands in for a module's `training_step` during a fit. All callbacks on the module share one."""

    __wrapped__: Callable[..., Any]

    def __init__(self, module: pl.LightningModule) -> None:
        self.module = module
        self.taps: dict[KacIMCallback, Tap] = {}
        self._own_step = vars(module).get("training_step")  # torch.compile leaves one on the instance
        functools.update_wrapper(self, module.training_step, updated=())  # Lightning reads the signature

    @classmethod
    def on(cls, module: pl.LightningModule) -> "_StepWithTerms":
        if not isinstance(vars(module).get("training_step"), cls):
            vars(module)["training_step"] = cls(module)
        return vars(module)["training_step"]

    def remove(self) -> None:
        """Leave the module as it was."""
        for tap in self.taps.values():
            tap.remove()
        del vars(self.module)["training_step"]
        if self._own_step:
            vars(self.module)["training_step"] = self._own_step

    def __call__(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        for tap in self.taps.values():
            tap.start()
        result = self.__wrapped__(batch, *args, **kwargs)
        calls = {callback: tap.stop() for callback, tap in self.taps.items()}
        loss = result.get("loss") if isinstance(result, Mapping) else result
        if loss is None:  # the module skips this batch
            return result
        for callback, own in calls.items():
            loss = loss + callback._term(self.module, own, batch)
        return {**result, "loss": loss} if isinstance(result, Mapping) else loss
