"""A callback that adds the regulariser to a LightningModule that knows nothing of it."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from kacim.measures.distributed import ChosenRanks
from kacim.regularizers.containers import describe, item_of
from kacim.regularizers.invariance import InvarianceLoss
from kacim.regularizers.loss import KacIMLoss
from kacim.regularizers.rows import Layout
from kacim.regularizers.tap import Output, Tap, find_layer
from kacim.regularizers.traces import forget, hide
from kacim.regularizers.widths import feature_width, input_width, is_second_view

if TYPE_CHECKING or find_spec("lightning") is None or find_spec("lightning.pytorch") is None:
    _Callback = pl.Callback
else:
    import lightning.pytorch

    class _Callback(pl.Callback, lightning.pytorch.Callback):
        """A callback of both packages, since each package's Trainer takes only instances of its own class."""


# How to take a tensor from a batch: by its index or key, or by a function. LightningCLI needs them in this order.
Item = int | str | Callable[[Any], Tensor | None]
_NOTHING = "none"  # as `targets`


class KacIMCallback(_Callback):
    """Adds weight · (−κ) of a layer's output and the batch's targets to what `training_step` returns.

    With `nuisance`, it adds weight · `InvarianceLoss` of that output and the nuisance, given the targets.
    The term joins the loss before Lightning sees it, so accumulation, clipping, gradient scaling and DDP
    treat it like the rest of the loss.

    Args:
        layer: The submodule whose output is regularised, as `named_modules()` calls it.
        weight: λ / (1 − λ) gives the gradients of the paper's (1 − λ) · loss − λ · κ, up to a factor. For a
            warm-up, give a function of the Trainer's `global_step`.
        num_classes: Needed where the targets are class indices. For other targets it is their width, which is
            otherwise read from their shape.
        targets: The targets' key or index in a batch, or a function of the batch, which is called after the step
            has run. Default: `batch[1]`. With `nuisance`, "none" or a function that returns None gives nothing.
        nuisance: The nuisance's key or index, or a function of the batch.
        nuisance_classes: Needed where the nuisance is class indices.
        mask: The key or index of a mask that is 0 at padding, or a function of the batch.
        output: Picks the features from the layer's output: an index, a key or a function.
        call: Where a step runs the layer several times, which call to use, from 0.
        name: Keys the logged value, `kacim_kappa/<name>` or `kacim_invariance/<name>`, and the state in checkpoints.
            Default: `layer`.
        layout: "channels_first" or "channels_last", where the features' shape is ambiguous.
        balanced: As for `KacIMLoss`.
        minimize: As for `KacIMLoss`.
        frequencies: As for `KacIMLoss`.
        max_pixels: As for `KacIMLoss`.
        fresh: As for `InvarianceLoss`.
        learned: As for `InvarianceLoss`.
        length: As for either loss. Here and in the other options, None stands for the loss's own default.
        lr: As for either loss.
        weight_decay: As for either loss.
        seed: As for either loss.
        ignore_index: As for either loss. Here None means that no value is ignored.
        synchronize: As for either loss.
        process_group: As for either loss.
    """

    # A callback that was saved whole before it had these attributes gets them from the class.
    nuisance: Item | None = None
    nuisance_classes: int | None = None
    mask: Item | None = None
    _ranks = ChosenRanks()

    def __init__(
        self,
        layer: str,
        weight: float | Callable[[int], float] = 0.1,
        num_classes: int | None = None,
        *,
        targets: Item | None = None,
        nuisance: Item | None = None,
        nuisance_classes: int | None = None,
        mask: Item | None = None,
        output: Output = None,
        call: int | None = None,
        name: str | None = None,
        layout: Layout = "auto",
        balanced: bool | None = None,
        minimize: bool | None = None,
        frequencies: int | None = None,
        max_pixels: int | None = None,
        fresh: int | None = None,
        learned: int | None = None,
        length: float | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        seed: int = 0,
        ignore_index: int | None = -100,
        synchronize: bool = True,
        process_group: ProcessGroup | None = None,
    ) -> None:
        if not isinstance(layer, str):
            raise TypeError(f"layer must be a submodule's name, such as 'encoder', not a {type(layer).__name__}.")
        for option, value in {"targets": targets, "nuisance": nuisance, "mask": mask}.items():
            if not (callable(value) or isinstance(value, int | str | None)):
                raise TypeError(f"{option} must be a key, an index or a function of the batch, not {describe(value)}.")
        if nuisance is None and nuisance_classes is not None:
            raise ValueError("nuisance_classes needs nuisance=, a key, an index or a function of the batch.")
        self.layer = layer
        self.weight = weight
        self.num_classes = num_classes
        self.targets = targets
        self.nuisance = nuisance
        self.nuisance_classes = nuisance_classes
        self.mask = mask
        self.output = output
        self.call = call
        default_name = f"{layer}-minimized" if minimize else layer
        self.name = name or default_name
        self._ranks = ChosenRanks(process_group)

        of_kacim = {"balanced": balanced, "minimize": minimize, "frequencies": frequencies, "max_pixels": max_pixels}
        of_invariance = {"fresh": fresh, "learned": learned}
        of_both = {"length": length, "lr": lr, "weight_decay": weight_decay}
        optional = of_kacim | of_invariance | of_both
        self.options: dict[str, Any] = {option: value for option, value in optional.items() if value is not None}
        self.options.update(layout=layout, seed=seed, ignore_index=ignore_index, synchronize=synchronize)

        # Trying the weight and the options refuses wrong ones now, and not at the first batch.
        self._weight_at(0)
        trial_width = 1 if num_classes is None else num_classes
        self._make_loss(1, trial_width)

        self.loss_fn: KacIMLoss | InvarianceLoss | None = None  # made on the first batch, which shows the widths
        self._module: pl.LightningModule | None = None

    @property
    def state_key(self) -> str:
        key = f"KacIMCallback[{self.name}]"
        if self.nuisance is not None:
            key += "[invariance]"
        return key

    def _weight_at(self, step: int) -> float:
        """Return the term's weight at a global step."""
        weight = self.weight(step) if callable(self.weight) else self.weight
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"weight must be 0 or more, not {weight}. To remove a dependence, pass nuisance= or minimize=True."
            )
        return weight

    def _make_loss(self, *widths: int) -> KacIMLoss | InvarianceLoss:
        """Return a new loss for the widths of the features, of any nuisance, and of any targets."""
        loss_class: Any = KacIMLoss if self.nuisance is None else InvarianceLoss
        return loss_class(*widths, **self.options, process_group=self._ranks.chosen)

    def state_dict(self) -> dict[str, Any]:
        if self.loss_fn is None:
            return {}
        state = {name: values.to("cpu", copy=True) for name, values in self.loss_fn.state_dict().items()}
        widths = [state["alpha"].shape[-1], state["beta"].shape[-1]]
        if isinstance(self.loss_fn, InvarianceLoss):
            widths.append(self.loss_fn.given_width)
        return {"widths": widths, "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        state = state_dict["state"]
        self.loss_fn = self._make_loss(*state_dict["widths"])
        self.loss_fn.to(state["alpha"].dtype)
        self.loss_fn.load_state_dict(state)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit":
            if self._module not in (None, pl_module):
                self.loss_fn = None  # another model, such as the next fold's, starts afresh
            self._module = pl_module

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        find_layer(pl_module, self.layer)
        remedy = "Add kacim.KacIMLoss to the loss in training_step."
        if not pl_module.automatic_optimization:
            raise ValueError(f"KacIMCallback can't serve manual optimization. {remedy}")
        if "dataloader_iter" in inspect.signature(pl_module.training_step).parameters:
            raise ValueError(f"KacIMCallback can't serve dataloader_iter. {remedy}")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        tap = Tap(pl_module, self.layer, self.output)
        _StepWithTerms.on(pl_module).taps[self] = tap

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        _StepWithTerms.on(pl_module).remove()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        _StepWithTerms.on(pl_module).remove()

    def _term(self, module: pl.LightningModule, calls: list[Tensor], batch: Any) -> Tensor:
        """Log this step's term, and return it times its weight. `calls` are the layer's outputs in the step."""
        inputs = self._inputs(batch)
        features = self._features(calls)
        inputs = {name: values.to(features.device) for name, values in inputs.items()}
        weight = self._weight_at(module.global_step)
        has_gradient = any(tensor.requires_grad for tensor in (features, *inputs.values()))
        if weight and not has_gradient:
            raise RuntimeError(
                f"The output of layer {self.layer!r} has no gradient, so the term would do nothing. Unfreeze the "
                "layer, or name a later one. With activation checkpointing, pass use_reentrant=False."
            )

        loss_fn = self._loss_for(module, features, inputs)
        mask = None
        if self.mask is not None:
            mask = _take(batch, self.mask, "mask").to(features.device)
        term = loss_fn(features, *inputs.values(), mask=mask)

        batch_size = max(1, len(features))
        if self.nuisance is not None:
            module.log(f"kacim_invariance/{self.name}", term.detach(), batch_size=batch_size)
        else:
            module.log(f"kacim_kappa/{self.name}", term.detach().abs(), batch_size=batch_size)
        return weight * term

    def _features(self, calls: list[Tensor]) -> Tensor:
        """Return the output of the layer's only call, or of the call that `self.call` chooses."""
        if not calls:
            raise RuntimeError(
                f"Layer {self.layer!r} never fired in training_step. Name a layer that the step calls as "
                "layer(x): a call of layer.forward(x), or of its parts, runs no hook."
            )
        if self.call is None and len(calls) == 1:
            return calls[0]
        if self.call is not None and -len(calls) <= self.call < len(calls):
            return calls[self.call]
        raise RuntimeError(
            f"Layer {self.layer!r} fired {len(calls)} times in one training_step. "
            f"Choose one with call=0 to call={len(calls) - 1}."
        )

    def _inputs(self, batch: Any) -> dict[str, Tensor]:
        """Return what the loss takes after the features, in its order: any nuisance, and then any targets."""
        targets = self._targets(batch)
        inputs = {}
        if self.nuisance is not None:
            inputs["nuisance"] = _take(batch, self.nuisance, "nuisance")
        if targets is not None:
            if targets is inputs.get("nuisance"):
                raise ValueError("The nuisance is also the targets. Pass targets=, or to give nothing targets='none'.")
            inputs["targets"] = targets
        return inputs

    def _targets(self, batch: Any) -> Tensor | None:
        """Return the batch's targets, or None where a nuisance is to be removed with nothing given."""
        if self.targets is None:
            return self._usual_targets(batch)
        targets = _item(batch, self.targets)
        is_nothing = targets is None and (callable(self.targets) or self.targets == _NOTHING)
        if is_nothing and self.nuisance is not None:
            return None
        return _tensor(targets, batch, "targets")

    def _usual_targets(self, batch: Any) -> Tensor:
        """Return the second item of a batch, or its `labels`."""
        if not isinstance(batch, list | tuple):
            return _tensor(getattr(batch, "labels", None), batch, "targets")
        targets = _take(batch, 1, "targets")
        if self.loss_fn is None and is_second_view(batch[0], targets, self.num_classes):
            raise ValueError(
                f"batch[1], of the shape {tuple(targets.shape)}, looks like a second image and not like targets. Pass "
                "targets=, the key, index or function that gives them. If that image is the target, pass targets=1."
            )
        return targets

    def _loss_for(self, module: nn.Module, features: Tensor, inputs: dict[str, Tensor]) -> KacIMLoss | InvarianceLoss:
        """Return the loss, on the features' device. On the first batch it is made, with the widths seen there."""
        if self.loss_fn is None:
            layout = self.options.get("layout", "auto")
            widths = [feature_width(module, self.layer, features, layout)]
            for name, values in inputs.items():
                option = "num_classes" if name == "targets" else "nuisance_classes"
                widths.append(int(getattr(self, option) or input_width(features, values, layout, name, option)))
            self.loss_fn = self._make_loss(*widths).to(features.dtype)
        if features.ndim == 3 and self.loss_fn.layout == "auto":
            self.loss_fn.layout = "channels_last"  # `feature_width` took them for tokens
        return self.loss_fn.to(features.device)


def _item(batch: Any, item: Item) -> Any:
    """Return what a function, an index or a key takes from the batch, or None if there is no such item."""
    return item(batch) if callable(item) else item_of(batch, item)


def _take(batch: Any, item: Item, option: str) -> Tensor:
    """Return the tensor that the callback's `option` takes from the batch."""
    return _tensor(_item(batch, item), batch, option)


def _tensor(value: Any, batch: Any, option: str) -> Tensor:
    """Return what the callback's `option` took from the batch, which must be a tensor."""
    if isinstance(value, Tensor):
        return value
    found = "nothing" if value is None else describe(value)
    raise TypeError(
        f"Found {found} where the {option} should be, in a batch that is {describe(batch)}. Pass {option}=, the key "
        "or index of one tensor, or a function of the batch."
    )


class _StepWithTerms:
    """Stands in for a module's `training_step` during a fit. All callbacks on the module share one."""

    __wrapped__: Callable[..., Any]

    def __init__(self, module: pl.LightningModule) -> None:
        self.module = module
        self.taps: dict[KacIMCallback, Tap] = {}
        self._instance_step = vars(module).get("training_step")  # torch.compile leaves one on the instance
        functools.update_wrapper(self, module.training_step, updated=())  # Lightning reads the signature
        hide(module, self._erase)

    @classmethod
    def on(cls, module: pl.LightningModule) -> "_StepWithTerms":
        """Return the module's stand-in, after installing one if it has none."""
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
        """Take the stand-in out of a module's attributes, and put back any step that it replaced."""
        state.pop("training_step", None)
        if self._instance_step:
            state["training_step"] = self._instance_step

    def __call__(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the module's step, and return its result with every callback's term added to the loss."""
        for tap in self.taps.values():
            tap.start()
        result = self.__wrapped__(batch, *args, **kwargs)
        calls_by_callback = {callback: tap.stop() for callback, tap in self.taps.items()}

        loss = result.get("loss") if isinstance(result, Mapping) else result
        if loss is None:  # the module skips this batch
            return result
        for callback, calls in calls_by_callback.items():
            loss = loss + callback._term(self.module, calls, batch)
        if isinstance(result, Mapping):
            return {**result, "loss": loss}
        return loss
