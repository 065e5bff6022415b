"""A table of predictions once it has been read: all that the audit needs to know of it."""

from dataclasses import dataclass

import numpy as np

from kacim.tables.attributes import Attribute


@dataclass(frozen=True)
class PredictionTable:
    """The truth, each model's scores, the groups and the attributes of n rows."""

    name: str  # of the file
    classes: list[str]  # of two, the positive one is the second
    truth: np.ndarray  # (n,) class indices
    # Each model's scores, (n, classes), whose largest is its prediction. With two classes, the second column is the
    # score and the first is the threshold.
    models: dict[str, np.ndarray]
    groups: np.ndarray  # (n,) whole numbers; rows with the same one are not independent
    attributes: dict[str, Attribute]
    reading: list[str]  # sentences that say how the table was read
    warnings: list[str]
