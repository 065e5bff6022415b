"""An audit's CSV files, which Python users also get as frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kacim.audit.comparisons import ModelComparison
from kacim.audit.conclusions import Conclusion
from kacim.audit.findings import MEASUREMENTS, Audit
from kacim.audit.subgroups import RATES
from kacim.tables.writing import csv_text

_NAME_COLUMNS = ("arm", "seed", "attribute")


class Sheet(NamedTuple):
    """The content of one CSV file, with None for an empty cell."""

    header: list[str]
    rows: list[list[Any]]

    def text(self) -> str:
        """Return the file's text, which is safe to open in a spreadsheet."""
        return csv_text(self.header, self.rows)

    def frame(self) -> pd.DataFrame:
        """Return the same as a frame, with NaN for an empty cell."""
        rows = [[np.nan if cell is None else cell for cell in row] for row in self.rows]
        return pd.DataFrame(rows, columns=self.header)


def summary_sheet(audits: Sequence[Audit]) -> Sheet:
    """Return audit.csv, which has a row for each model or run, and each attribute."""
    rows = []
    for audit in audits:
        conclusion = Conclusion([audit])
        names = [audit.arm, audit.seed, audit.attribute]
        measurements = [audit.figures[name] for name in MEASUREMENTS]
        rows.append([*names, *measurements, conclusion.fewest_effective_images, conclusion.finding.value, audit.reason])
    return Sheet([*_NAME_COLUMNS, *MEASUREMENTS, "n_effective", "finding", "reason"], rows)


def subgroups_sheet(audits: Sequence[Audit], classes: Sequence[str]) -> Sheet:
    """Return subgroups.csv, which has a row for each subgroup of each audit."""
    header = [*_NAME_COLUMNS, "value", "n", "groups"]
    header += [f"n_{name}" for name in classes]
    for name in RATES:
        header += [name, f"{name}_low", f"{name}_high"]

    rows = []
    for audit in audits:
        for subgroup in audit.subgroups:
            row = [audit.arm, audit.seed, audit.attribute, subgroup["value"]]
            row += [sum(subgroup["counts"]), subgroup["groups"], *subgroup["counts"]]
            for name in RATES:
                row += subgroup[name] or [None, None, None]
            rows.append(row)
    return Sheet(header, rows)


def comparisons_sheet(comparisons: Sequence[ModelComparison]) -> Sheet:
    """Return comparisons.csv, which has a row for each model against the first, and each figure."""
    return Sheet(list(ModelComparison._fields), [list(comparison) for comparison in comparisons])
