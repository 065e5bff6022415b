"""What an audit of a table is asked to do, and the table once it has been read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.tables.attributes import Attribute


@dataclass(frozen=True)
class AuditRequest:
    """The flags of `kacim audit` that say how a table is read. `kacim.run_audit` describes each."""

    truth: str
    score: Sequence[str]
    attributes: Sequence[str]
    groups: Sequence[str] = ()
    positive: Sequence[str] = ()
    threshold: float | None = None
    score_kind: str | None = None
    labels: Sequence[str] = ()
    metadata: Path | pd.DataFrame | None = None
    path_column: str | None = None
    skip_bad: bool = False
    decimal: str | None = None
    image_root: Path | None = None


@dataclass
class Notes:
    """What the user is told about a table. Each step of the reading adds its sentences."""

    reading: list[str] = field(default_factory=list)  # how the table was read
    warnings: list[str] = field(default_factory=list)  # where that reading may not be the intended one


@dataclass(frozen=True)
class TableRim:
    """The rim's scores for those m rows of a table whose images were found."""

    rows: np.ndarray  # (m,)
    scores: np.ndarray  # (m, classes)
    groups: np.ndarray  # (m,) the table's groups, joined where they hold copies of one picture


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
    images: list[str] | None = None  # each row's image, if a column names them
    rim: TableRim | None = None
