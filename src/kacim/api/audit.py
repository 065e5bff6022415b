"""The audit of any model's predictions from Python."""

import html
import os
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pandas as pd

from kacim.audit.auditing import audit_models
from kacim.audit.conclusions import Audit
from kacim.audit.sentences import verdicts
from kacim.config.fields import with_home
from kacim.config.settings import checked
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.notes import Notes
from kacim.report.audit_page import audit_html, write_audit
from kacim.report.sheets import audit_classes_sheet, audit_sheet, comparisons_sheet, subgroups_sheet
from kacim.results.outputs import AUDIT, MARKS, OutputFolder, require_writable
from kacim.score_tables.reading import read_score_table
from kacim.score_tables.request import AuditRequest

_SOURCE = f"{MARKS}/table.txt"  # in an audit's folder, it names the table

TableSource: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Names: TypeAlias = Hashable | Iterable[Hashable]  # one name or several


class ReadingWarning(UserWarning):
    """A table may not have been read as it was meant."""


@dataclass(frozen=True, repr=False)
class AuditResults:
    """An audit's figures and its page, which a notebook shows."""

    audit: Audit
    table_name: str
    notes: Notes
    path: Path | None  # the folder that it was written to, if any

    @property
    def summary(self) -> pd.DataFrame:
        """audit.csv: a row for each model and attribute."""
        return audit_sheet(self.audit).frame()

    @property
    def classes(self) -> pd.DataFrame:
        """audit_classes.csv: a row for each model, attribute and class. With two classes it has no rows."""
        return audit_classes_sheet(self.audit).frame()

    @property
    def subgroups(self) -> pd.DataFrame:
        """subgroups.csv: a row for each model and each value of an attribute."""
        return subgroups_sheet(self.audit).frame()

    @property
    def comparisons(self) -> pd.DataFrame:
        """comparisons.csv: each later model against the first. With one model it has no rows."""
        return comparisons_sheet(self.audit.comparisons).frame()

    @property
    def reading(self) -> list[str]:
        """The sentences that say how the table was read."""
        return list(self.notes.facts)

    @property
    def warnings(self) -> list[str]:
        """The doubts about that reading."""
        return list(self.notes.warnings)

    def __repr__(self) -> str:
        return "\n".join([*self.reading, *self.warnings, *verdicts(self.audit)])

    def _repr_html_(self) -> str:
        """Return the page in a frame of its own, so that its styles do not reach the notebook."""
        style = "width: 100%; height: 900px; border: 0; background: white; resize: vertical"
        page = html.escape(audit_html(self.audit, self.table_name, self.notes))
        return f'<iframe title="Audit" style="{style}" srcdoc="{page}"></iframe>'


def run_audit(
    table: TableSource,
    *,
    truth: Hashable,
    score: Names,
    attributes: Names = None,
    groups: Names = None,
    positive: Names = None,
    keep_labels: Names = None,
    threshold: float | None = None,
    score_kind: str | None = None,
    labels: Names = None,
    numbers: Names = None,
    metadata: TableSource | None = None,
    path_column: str | None = None,
    skip_bad: bool = False,
    decimal: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    bit_depth: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> AuditResults:
    """`kacim audit`: ask whether a model's scores lean on attributes such as the site.

    Wherever several columns are taken, so is one name, or a pattern such as "p_*". The result says how the table was
    read, and each doubt about that is also issued as a warning.

    Args:
        table: A DataFrame or a table's file, with a row for each prediction.
        truth: The column of true classes.
        score: The positive class's score, with a column for each model, or a model's columns for all its classes.
        attributes: The columns to audit, of classes or numbers.
        groups: Columns of ids, such as patients and lesions. Rows that share any id are one group. By default they
            are known by their names, and "none" takes each row as independent.
        positive: The positive classes, where the names do not tell.
        keep_labels: Labels that count as they stand, though they look missing (NA), uncertain, misspelt or joined.
        threshold: A score above it is positive. It is on the scale of a single column, and a probability for a model
            with several. The default is 0.5, for probabilities.
        score_kind: "models", or one model's "probabilities", "percentages" or "logits", where the table does not tell.
        labels: The attributes whose numbers are the names of classes.
        numbers: The attributes whose whole numbers are amounts.
        metadata: A second DataFrame or file, with the truth, attributes or ids of each image.
        path_column: The column that names the images, by which `metadata` is joined and the images are found.
        skip_bad: Whether to leave out rows that lack a clear truth or a score, in place of refusing the table.
        decimal: The decimal mark of the scores, "." or ",", where the numbers do not tell.
        image_root: The folder or archive that holds the table's images. It adds the attribute `rim`.
        bit_depth: The bits that those images really use, if they have more than 8.
        cache_dir: A folder that keeps what is computed from those images, for the next call.
        out: A folder for the page and the CSV files. Without it nothing is written.

    Raises:
        ValueError: The table can't be read, or can be read in two ways. The message has the remedy, and names a
            keyword by its flag: `--skip-bad` is `skip_bad=True`.
    """
    source = _frame_or_path(table, "table")
    request = AuditRequest(
        truth=_one_name(truth, "truth"),
        score=_names(score, "score"),
        attributes=_names(attributes, "attributes"),
        groups=_names(groups, "groups"),
        positive=_names(positive, "positive"),
        keep_labels=_names(keep_labels, "keep_labels"),
        threshold=None if threshold is None else float(threshold),
        score_kind=score_kind,
        labels=_names(labels, "labels"),
        numbers=_names(numbers, "numbers"),
        metadata=None if metadata is None else _frame_or_path(metadata, "metadata"),
        path_column=path_column,
        skip_bad=skip_bad,
        decimal=decimal,
        image_root=None if image_root is None else str(_path(image_root)),
        bit_depth=checked({"bit_depth": bit_depth}).get("bit_depth"),
    )
    folder = None if out is None else _path(out)
    if folder:
        inputs = [path for path in (source, request.metadata) if isinstance(path, Path)]
        require_writable(folder, AUDIT, inputs)  # before the long part

    with TemporaryDirectory() as passing_cache:
        name, models, attributes_read, notes = read_score_table(source, request, str(_path(cache_dir or passing_cache)))
    for warning in notes.warnings:
        warnings.warn(warning, ReadingWarning, stacklevel=2)
    audit = audit_models(models, attributes_read)
    if folder:
        write_audit(OutputFolder(folder, AUDIT), audit, name, notes)
        atomic.write_bytes(folder / _SOURCE, _identity_of(source) if isinstance(source, Path) else b"")
    return AuditResults(audit, name, notes, folder)


def default_folder(table: Path) -> Path:
    """Return the folder for the audit of a table: results/TABLE-audit, unless another table's audit is there.

    It is then named after the table's folder too, and if need be it gets a number.
    """
    longer_name = f"{table.resolve().parent.name}-{table.stem}-audit"
    names = chain([f"{table.stem}-audit", longer_name], (f"{longer_name}-{number}" for number in count(2)))
    folders = (Path("results", name) for name in names)
    return next(folder for folder in folders if _is_free_for(table, folder))


def _is_free_for(table: Path, folder: Path) -> bool:
    """Return whether a folder holds no audit of another table."""
    source = folder / _SOURCE
    return not source.exists() or source.read_bytes() == _identity_of(table)


def _identity_of(table: Path) -> bytes:
    """Return a table's path. It is relative where it can be, so that a project can be moved with its results."""
    path = table.resolve()
    working_folder = Path.cwd().resolve()
    return bytes(path.relative_to(working_folder) if path.is_relative_to(working_folder) else path)


def _path(path: str | os.PathLike[str]) -> Path:
    return Path(with_home(os.fspath(path)))


def _frame_or_path(table: Any, keyword: str) -> pd.DataFrame | Path:
    """Return an argument that must be a DataFrame or a path."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        return _path(table)
    raise UserError(f"`{keyword}` must be a pandas DataFrame or the path of a table, not a {type(table).__name__}.")


def _names(names: Any, keyword: str) -> list[str]:
    """Return an argument that is None, one name or several as a list of texts, as the flags give them."""
    if names is None:
        return []
    if isinstance(names, pd.Series | pd.DataFrame):
        raise UserError(f"`{keyword}` takes names, and not a column's values. Put those in the table, and name them.")
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return [str(name) for name in names]


def _one_name(name: Any, keyword: str) -> str:
    """Return an argument that must be the name of one column."""
    names = _names(name, keyword)
    if len(names) != 1:
        raise UserError(f"`{keyword}` must be the name of one column of the table.")
    return names[0]
