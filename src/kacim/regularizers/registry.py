"""Every term that an arm can name. Classes are imported when they are made, so that this loads no torch."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kacim.plumbing.errors import UserError, short_list

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Regularizer:
    """A module made as `Class(feature_width, classes, **options)`, which maps (features, labels) to a loss."""

    home: str  # module:Class
    defaults: Mapping[str, Any] = field(default_factory=dict)
    is_kappa: bool = False  # its value is −κ, and it takes a seed
    takes_inner: bool = False  # --inner-lr and --inner-weight-decay
    takes_nuisance: bool = False  # it is then made with the nuisance's values too, and called like `InvarianceLoss`

    def ignores(self, options: Mapping[str, Any]) -> list[str]:
        """The inner settings that do nothing to the term, given its `options`."""
        return [f"inner_{name}" for name in ("lr", "weight_decay") if not self.takes_inner or name in options]

    def make(
        self, widths: tuple[int, ...], seed: int, inner: Mapping[str, float], options: Mapping[str, Any]
    ) -> "nn.Module":
        import torch

        keywords = {
            **({"seed": seed} if self.is_kappa or self.takes_nuisance else {}),
            **(inner if self.takes_inner else {}),
        }
        # `python train.py` would find a module in the working folder, and so should `kacim train`.
        if self not in REGULARIZERS.values() and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            kind = pkgutil.resolve_name(self.home)
            if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
                raise ImportError("it is not a subclass of torch.nn.Module")
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                return kind(*widths, **{**keywords, **self.defaults, **options})
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            remedy = "Check its options, and that it is installed or in the working folder"
            raise UserError(f"The regulariser {self.home} can't be made: {error}. {remedy}.") from None


_KACIM, _RIVALS = "kacim.regularizers.loss:KacIMLoss", "kacim.regularizers.rivals:"
REGULARIZERS = {
    "none": Regularizer(_KACIM, is_kappa=True, takes_inner=True),  # the baseline's κ, which is only tracked
    "kacim": Regularizer(_KACIM, is_kappa=True, takes_inner=True),
    "kacim-multi": Regularizer(_KACIM, {"frequencies": 16, "balanced": True}, is_kappa=True),
    "invariance": Regularizer("kacim.regularizers.invariance:InvarianceLoss", takes_nuisance=True),
    "hsic": Regularizer(_RIVALS + "HSICLoss"),
    "dcor": Regularizer(_RIVALS + "DistanceCorrelationLoss"),
    "mi": Regularizer(_RIVALS + "MutualInformationLoss"),
    "supcon": Regularizer(_RIVALS + "SupConLoss"),
}
NAMES = [name for name in REGULARIZERS if name != "none"]


def find_regularizer(name: str) -> Regularizer:
    if name not in REGULARIZERS and "." not in name and ":" not in name:
        raise UserError(
            f"--regularizer must be one of {short_list(NAMES)}, or your class as module.Class, not {name!r}."
        )
    return REGULARIZERS.get(name) or Regularizer(name)
