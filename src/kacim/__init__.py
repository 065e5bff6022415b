"""KacIM: dependence as the largest gap between a joint characteristic function and its marginals' product.

Names are imported on first use, so that `import kacim` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kacim.api.audit import AuditResults as AuditResults
    from kacim.api.audit import run_audit as run_audit
    from kacim.api.fit import fit as fit
    from kacim.api.study import StudyResults as StudyResults
    from kacim.api.study import run_study as run_study
    from kacim.data.datamodule import HAM10000DataModule as HAM10000DataModule
    from kacim.data.datamodule import ImageDataModule as ImageDataModule
    from kacim.extraction.extractor import KacIMExtractor as KacIMExtractor
    from kacim.inference.model import load_model as load_model
    from kacim.measures.dependence import Dependence as Dependence
    from kacim.measures.dependence import dependence as dependence
    from kacim.measures.table import dependence_table as dependence_table
    from kacim.regularizers.callback import KacIMCallback as KacIMCallback
    from kacim.regularizers.invariance import InvarianceLoss as InvarianceLoss
    from kacim.regularizers.loss import KacIMLoss as KacIMLoss
    from kacim.regularizers.offset import NuisanceOffset as NuisanceOffset
    from kacim.training.classifier import KacIMClassifier as KacIMClassifier

__version__ = "0.3.0"

_HOMES = {
    "KacIMClassifier": "kacim.training.classifier",
    "ImageDataModule": "kacim.data.datamodule",
    "HAM10000DataModule": "kacim.data.datamodule",
    "run_study": "kacim.api.study",
    "StudyResults": "kacim.api.study",
    "fit": "kacim.api.fit",
    "load_model": "kacim.inference.model",
    "run_audit": "kacim.api.audit",
    "AuditResults": "kacim.api.audit",
    "KacIMLoss": "kacim.regularizers.loss",
    "InvarianceLoss": "kacim.regularizers.invariance",
    "NuisanceOffset": "kacim.regularizers.offset",
    "KacIMCallback": "kacim.regularizers.callback",
    "dependence": "kacim.measures.dependence",
    "dependence_table": "kacim.measures.table",
    "Dependence": "kacim.measures.dependence",
    "KacIMExtractor": "kacim.extraction.extractor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "lightning":
        return import_module("kacim.lightning")
    if name not in _HOMES:
        raise AttributeError(f"module 'kacim' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
