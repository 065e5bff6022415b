"""Bases for code that serves both `pytorch_lightning` and `lightning`.

No class can be a module of both packages, since each Trainer would take the other's hooks for overrides. So the code is
in classes that inherit from neither, and a class with no code of its own joins each of those to one package. Only the
type checker sees a Lightning class here.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytorch_lightning import LightningDataModule as EitherDataModule
    from pytorch_lightning import LightningModule as EitherModule
else:
    EitherDataModule = object
    EitherModule = object

__all__ = ["EitherDataModule", "EitherModule"]
