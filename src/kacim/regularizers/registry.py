"""Every term that an arm can name. Classes are imported when they are made, so that this loads no torch."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kacim.plumbing.errors import UserError, short_list

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Regularizer:
    """How to make a term: a module that maps (features, labels) to a loss.

    It is made as `Class(feature_width, classes, **options)`. One that takes the nuisance is made as
    `Class(feature_width, nuisance_values, classes, **options)`, and called with (features, nuisance, labels).
    """

    home: str  # module:Class
    defaults: Mapping[str, Any] = field(default_factory=dict)  # keywords, which an arm's options override
    is_kappa: bool = False  # its value is −κ, and it takes a seed
    takes_inner: bool = False  # it takes --inner-lr and --inner-weight-decay
    takes_nuisance: bool = False

    def ignores(self, options: Mapping[str, Any]) -> list[str]:
        """Return the inner settings that do nothing to the term: it takes none, or its `options` override them."""
        return [f"inner_{name}" for name in ("lr", "weight_decay") if not self.takes_inner or name in options]

    def make(
        self, widths: tuple[int, ...], seed: int, inner: Mapping[str, float], options: Mapping[str, Any]
    ) -> "nn.Module":
        """Return a new term. `seed` fixes what its constructor draws, and the global random state is left alone."""
        import torch

        term_class = self._import_class()
        keywords: dict[str, Any] = {}
        if self.is_kappa or self.takes_nuisance:
            keywords["seed"] = seed
        if self.takes_inner:
            keywords.update(inner)
        keywords.update(self.defaults)

        with self._explaining_errors(), torch.random.fork_rng(devices=[]):
            keywords.update(options)
            torch.default_generator.manual_seed(seed)
            return term_class(*widths, **keywords)

    def _import_class(self) -> "type[nn.Module]":
        """Return the class that `home` names."""
        import torch

        # `python train.py` would find a module in the working folder, and so should `kacim train`.
        working_folder = str(Path.cwd())
        if self not in REGULARIZERS.values() and working_folder not in sys.path:
            sys.path.append(working_folder)
        with self._explaining_errors():
            term_class = pkgutil.resolve_name(self.home)
            if not (isinstance(term_class, type) and issubclass(term_class, torch.nn.Module)):
                raise ImportError("it is not a subclass of torch.nn.Module")
        return term_class

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn the errors that a wrong name or a wrong option causes into a message for the user."""
        try:
            yield
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            remedy = "Check its options, and that it is installed or in the working folder"
            raise UserError(f"The regulariser {self.home} can't be made: {error}. {remedy}.") from None


_KACIM_LOSS = "kacim.regularizers.loss:KacIMLoss"
REGULARIZERS = {
    "none": Regularizer(_KACIM_LOSS, is_kappa=True, takes_inner=True),  # the baseline's κ, which is only tracked
    "kacim": Regularizer(_KACIM_LOSS, is_kappa=True, takes_inner=True),
    "kacim-multi": Regularizer(_KACIM_LOSS, {"frequencies": 16, "balanced": True}, is_kappa=True),
    "invariance": Regularizer("kacim.regularizers.invariance:InvarianceLoss", takes_nuisance=True),
    "hsic": Regularizer("kacim.regularizers.rivals:HSICLoss"),
    "dcor": Regularizer("kacim.regularizers.rivals:DistanceCorrelationLoss"),
    "mi": Regularizer("kacim.regularizers.rivals:MutualInformationLoss"),
    "supcon": Regularizer("kacim.regularizers.rivals:SupConLoss"),
}
NAMES = [name for name in REGULARIZERS if name != "none"]


def find_regularizer(name: str) -> Regularizer:
    """Return the entry of a built-in name, or a new one for a user's `module.Class`."""
    if name in REGULARIZERS:
        return REGULARIZERS[name]
    if "." not in name and ":" not in name:
        raise UserError(
            f"--regularizer must be one of {short_list(NAMES)}, or your class as module.Class, not {name!r}."
        )
    return Regularizer(name)
