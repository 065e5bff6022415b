"""KacIM: dependence as the largest gap between a joint characteristic function and its marginals' product.

Names are imported on first use, so that `import kacim` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kacim.extraction.extractor import KacIMExtractor
    from kacim.measures.dependence import Dependence, dependence
    from kacim.regularizers.callback import KacIMCallback
    from kacim.regularizers.loss import KacIMLoss

__version__ = "0.1.0"
__all__ = ["Dependence", "KacIMCallback", "KacIMExtractor", "KacIMLoss", "dependence"]

_HOMES = {
    "Dependence": "kacim.measures.dependence",
    "KacIMCallback": "kacim.regularizers.callback",
    "KacIMExtractor": "kacim.extraction.extractor",
    "KacIMLoss": "kacim.regularizers.loss",
    "dependence": "kacim.measures.dependence",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kacim' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
