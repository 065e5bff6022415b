"""The classifier and the data modules for the Trainer of `import lightning`."""

from kacim.data.datamodule import HAM10000Data, ImageData
from kacim.plumbing.errors import require_extra
from kacim.regularizers.callback import KacIMCallback
from kacim.training.classifier import Classifier

require_extra("lightning", "lightning.pytorch")

from lightning.pytorch import LightningDataModule, LightningModule  # noqa: E402

__all__ = ["HAM10000DataModule", "ImageDataModule", "KacIMCallback", "KacIMClassifier"]


class KacIMClassifier(Classifier, LightningModule):
    __doc__ = Classifier.__doc__


class ImageDataModule(ImageData, LightningDataModule):
    __doc__ = ImageData.__doc__


class HAM10000DataModule(HAM10000Data, ImageDataModule):
    __doc__ = HAM10000Data.__doc__
