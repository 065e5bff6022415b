"""How a table of scores is to be read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kacim.plumbing.errors import UserError, short_list
from kacim.score_tables.scales import SCALES

SEPARATE_MODELS = "models"
SCORE_KINDS = (SEPARATE_MODELS, *SCALES)


@dataclass(frozen=True)
class AuditRequest:
    """The flags of `kacim audit` that say how a table is read. `kacim.run_audit` describes each."""

    truth: str
    score: Sequence[str]
    attributes: Sequence[str]
    groups: Sequence[str] = ()
    positive: Sequence[str] = ()
    keep_labels: Sequence[str] = ()
    threshold: float | None = None
    score_kind: str | None = None
    labels: Sequence[str] = ()
    numbers: Sequence[str] = ()
    metadata: Path | pd.DataFrame | None = None
    path_column: str | None = None
    skip_bad: bool = False
    decimal: str | None = None
    image_root: str | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        """Refuse flags that are wrong whatever the table holds."""
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise UserError(f"--threshold must be a finite number, not {self.threshold}.")
        if self.score_kind not in (None, *SCORE_KINDS):
            raise UserError(f"--score-kind must be one of {short_list(SCORE_KINDS)}, not {self.score_kind!r}.")
        if self.decimal not in (None, ".", ","):
            raise UserError(f"--decimal must be a point or a comma, not {self.decimal!r}.")
        if not self.attributes and self.image_root is None:
            raise UserError("Say what to audit: columns with --attributes, or the images' rims with --image-root.")
