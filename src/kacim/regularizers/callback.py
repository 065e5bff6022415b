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

from kacim.regularizers.invariance import InvarianceLoss
from kacim.regularizers.loss import KacIMLoss
from kacim.regularizers.rows import is_mask
from kacim.regularizers.tap import Output, Tap, describe, find_layer
from kacim.regularizers.traces import forget, hide

if TYPE_CHECKING or find_spec("lightning") is None or find_spec("lightning.pytorch") is None:
    _Callback = pl.Callback
else:
    import lightning.pytorch

    class _Callback(pl.Callback, lightning.pytorch.Callback):
        """Each package's Trainer takes only instances of its own class."""


class KacIMCallback(_Callback):
    """Adds weight · (−κ) of a layer's output and the batch's targets to what `training_step` returns.

    With `nuisance`, it adds weight · `InvarianceLoss` of that output and the nuisance, given the targets.
    The term joins the loss before Lightning sees it, so accumulation, clipping, gradient scaling and DDP
    treat it like the rest of the loss.

    Args:
        layer: The submodule whose output is regularised, as `named_modules()` calls it.
        weight: λ / (1 − λ) gives the gradients of the paper's (1 − λ) · loss − λ · κ, up to a factor. For a
            warm-up, give a function of the Trainer's `global_step`.
        num_classes: Needed where the targets are class indices.
        targets: Takes the batch, after the step has run, and returns the targets. Default: `batch[1]`.
            With `nuisance` it may return None, to give nothing.
        nuisance: Likewise, for the nuisance.
        nuisance_classes: Needed where the nuisance is class indices.
        mask: Likewise, for a mask that is 0 at padding.
        output: Picks the features from the layer's output: an index, a key or a function.
        call: Where a step runs the layer several times, which call to use, from 0.
        name: Keys the logged value, `kacim_kappa/<name>` or `kacim_invariance/<name>`, and the state in checkpoints.
            Default: `layer`.
        **options: For the loss, such as `balanced`, `minimize`, `layout` or `ignore_index`.
    """

    def __init__(
        self,
        layer: str,
        weight: float | Callable[[int], float] = 0.1,
        num_classes: int | None = None,
        *,
        targets: Callable[[Any], Tensor | None] | None = None,
        nuisance: Callable[[Any], Tensor] | None = None,
        nuisance_classes: int | None = None,
        mask: Callable[[Any], Tensor] | None = None,
        output: Output = None,
        call: int | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(layer, str):
            raise TypeError(f"layer must be a submodule's name, such as 'encoder', not a {type(layer).__name__}.")
        for option, value in {"targets": targets, "nuisance": nuisance, "mask": mask}.items():
            if not (value is None or callable(value)):
                raise TypeError(f"{option} must be a function of the batch, such as lambda batch: batch[2].")
        if nuisance is None and nuisance_classes is not None:
            raise ValueError("nuisance_classes needs nuisance=, a function of the batch.")
        self.layer = layer
        self.weight = weight
        self.num_classes = num_classes
        self.targets = targets
        self.nuisance = nuisance
        self.nuisance_classes = nuisance_classes
        self.mask = mask
        self.output = output
        self.call = call
        self.name = name or layer + "-minimized" * bool(options.get("minimize"))
        self.options = options
        self._weight_at(0)
        self._make_loss(1, 1 if num_classes is None else num_classes)  # wrong options are refused now
        self.loss_fn: KacIMLoss | InvarianceLoss | None = None  # made on the first batch, which shows the widths
        self._module: pl.LightningModule | None = None

    @property
    def state_key(self) -> str:
        return f"KacIMCallback[{self.name}]" + "[invariance]" * (self.nuisance is not None)

    def _weight_at(self, step: int) -> float:
        weight = self.weight(step) if callable(self.weight) else self.weight
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"weight must be 0 or more, not {weight}. To remove a dependence, pass nuisance= or minimize=True."
            )
        return weight

    def _make_loss(self, *widths: int) -> KacIMLoss | InvarianceLoss:
        kind: Any = KacIMLoss if self.nuisance is None else InvarianceLoss
        return kind(*widths, **self.options)

    def state_dict(self) -> dict[str, Any]:
        if self.loss_fn is None:
            return {}
        state = {name: values.to("cpu", copy=True) for name, values in self.loss_fn.state_dict().items()}
        widths = [state["alpha"].shape[-1], state["beta"].shape[-1]]
        given = [self.loss_fn.given_width] if isinstance(self.loss_fn, InvarianceLoss) else []
        return {"widths": widths + given, "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            self.loss_fn = self._make_loss(*state_dict["widths"])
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
        weight = self._weight_at(module.global_step)
        inputs = {"targets": self._targets(batch)}
        if self.nuisance:
            inputs = {"nuisance": _tensor(self.nuisance(batch), "nuisance"), **inputs}
        values = {name: each.to(features.device) for name, each in inputs.items() if each is not None}
        if weight and not any(each.requires_grad for each in (features, *values.values())):
            raise RuntimeError(
                f"The output of layer {self.layer!r} has no gradient, so the term would do nothing. Unfreeze the "
                "layer, or name a later one. With activation checkpointing, pass use_reentrant=False."
            )
        if self.loss_fn is None:
            widths = [self._width(features, each, name) for name, each in values.items()]
            self.loss_fn = self._make_loss(self._feature_width(module, features), *widths)
            self.loss_fn.to(features.dtype)
        if features.ndim == 3 and self.loss_fn.layout == "auto":
            self.loss_fn.layout = "channels_last"
        mask = self.mask and _tensor(self.mask(batch), "mask").to(features.device)
        term = self.loss_fn.to(features.device)(features, *values.values(), mask=mask)
        key, shown = ("invariance", term.detach()) if self.nuisance else ("kappa", term.detach().abs())
        module.log(f"kacim_{key}/{self.name}", shown, batch_size=max(1, len(features)))
        return weight * term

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

    def _targets(self, batch: Any) -> Tensor | None:
        if self.targets:
            targets = self.targets(batch)
            return None if targets is None and self.nuisance else _tensor(targets, "targets")
        targets = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else getattr(batch, "labels", batch)
        return _tensor(targets, "targets", refused=targets is batch)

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

    def _width(self, features: Tensor, values: Tensor, name: str) -> int:
        option = "num_classes" if name == "targets" else "nuisance_classes"
        if (classes := getattr(self, option)) is not None:
            return int(classes)
        has_channels = values.ndim >= (features.ndim if is_mask(features, values) else 2)
        width = values.shape[1] if has_channels else 1
        if width == 1 and not (values.is_floating_point() or values.dtype == torch.bool):
            raise ValueError(f"Found class indices as the {name}: pass {option}. For numbers, give floats.")
        return width


def _tensor(value: Any, option: str, refused: bool = False) -> Tensor:
    if refused or not isinstance(value, Tensor):
        raise TypeError(
            f"Found {describe(value)} where the {option} should be. Pass {option}=, a function from the "
            "batch to one tensor, such as lambda batch: batch['label']."
        )
    return value


class _StepWithTerms:
    """Stands in for a module's `training_step` during a fit. All callbacks on the module share one."""

    __wrapped__: Callable[..., Any]

    def __init__(self, module: pl.LightningModule) -> None:
        self.module = module
        self.taps: dict[KacIMCallback, Tap] = {}
        self._own_step = vars(module).get("training_step")  # torch.compile leaves one on the instance
        functools.update_wrapper(self, module.training_step, updated=())  # Lightning reads the signature
        hide(module, self._erase)

    @classmethod
    def on(cls, module: pl.LightningModule) -> "_StepWithTerms":
        if not isinstance(vars(module).get("training_step"), cls):
            vars(module)["training_step"] = cls(module)
        return vars(module)["training_step"]

    def remove(self) -> None:
        """Leave the module as it was."""
        for tap in self.taps.values():
            tap.remove()
        self._erase(vars(self.module))
        forget(self.module, self._erase)

    def _erase(self, state: dict[str, Any]) -> None:
        state.pop("training_step", None)
        if self._own_step:
            state["training_step"] = self._own_step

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
