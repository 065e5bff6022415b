"""Every term that an arm can name.

A built-in class is imported only when it is made, so that finding a built-in name loads no torch.
"""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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

        term_class = self.import_class()
        keywords: dict[str, Any] = {}
        if self.is_kappa or (self.takes_nuisance and _accepts_seed(term_class)):
            keywords["seed"] = seed
        if self.takes_inner:
            keywords.update(inner)
        keywords.update(self.defaults)

        with self._explaining_errors(), torch.random.fork_rng(devices=[]):
            keywords.update(options)
            torch.default_generator.manual_seed(seed)
            return term_class(*widths, **keywords)

    def import_class(self) -> "type[nn.Module]":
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


def _accepts_seed(term_class: type) -> bool:
    """Return whether the class's constructor takes the keyword `seed`."""
    try:
        inspect.signature(term_class).bind_partial(seed=0)
    except TypeError:
        return False
    return True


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
    """Return the entry of a built-in name, or a new one for a user's `module.Class`.

    A user's class is imported here, since it asks for the nuisance by the class attribute `takes_nuisance = True`.
    """
    if name in REGULARIZERS:
        return REGULARIZERS[name]
    if "." not in name and ":" not in name:
        raise UserError(
            f"--regularizer must be one of {short_list(NAMES)}, or your class as module.Class, not {name!r}."
        )
    entry = Regularizer(name)
    takes_nuisance = getattr(entry.import_class(), "takes_nuisance", False)
    return replace(entry, takes_nuisance=bool(takes_nuisance))
