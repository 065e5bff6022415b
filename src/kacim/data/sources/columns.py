"""Which columns of a source's table hold its images and its labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kacim.config.settings import SourceSettings
from kacim.plumbing.errors import UserError, short_list
from kacim.tables import NO_COLUMN
from kacim.tables.reading import Table
from kacim.tables.roles import GROUP_COLUMNS, PATH_COLUMNS, columns_in_pattern, image_columns
from kacim.tables.spelling import label_key

LABEL_COLUMNS = ("label", "class", "dx", "diagnosis", "target", "category")
TRAINED_ON = "trained_on"  # in a table of `kacim predict`, it is true for the images that must not be scored
OR_PATTERN = (
    "If a path must be put together from cells, give --path-column a pattern of columns, "
    "such as 'patient_{patient}/{view}.png'."
)

_TRUTH_VALUES = {"1": True, "true": True, "0": False, "false": False, "": False}
# The share of rows that must have exactly one 1 in a set of 0/1 columns. A few rows with no class, or with two, are
# reported one by one. Many mean that the columns are not classes at all.
_LEAST_ONE_HOT_SHARE = 0.8


@dataclass(frozen=True)
class Labels:
    """The labels that a table gives its rows."""

    origin: str  # the column or columns that they come from, as a message names them
    cells: list[str]


def expected_columns(settings: SourceSettings) -> list[str]:
    """Return the names that a source's header is likely to hold, which tell it from a title above it."""
    choices = (settings.path_column, settings.label_column, settings.group_column)
    named = [name for name in choices if name and name != NO_COLUMN]
    return [*named, *columns_in_pattern(settings.path_column or ""), *PATH_COLUMNS, *LABEL_COLUMNS, *GROUP_COLUMNS]


def choose_path_column(table: Table, settings: SourceSettings) -> str:
    """Return `--path-column`, or else the column of images that has a usual name or alone holds their file names."""
    if settings.path_column:
        return settings.path_column
    for column in image_columns(table):
        return column
    offer = _offer("--path-column", table)
    raise UserError(f"{table.path} has no column of images that is known by name. {offer} {OR_PATTERN}")


def holds_predictions(header: Sequence[str]) -> bool:
    """Return whether a table begins as those of `kacim predict` do: path, label, and the classes' probabilities."""
    return list(header[:2]) == ["path", "label"] and [name[:2] for name in header[2:4]] == ["p_", "p_"]


def read_labels(table: Table, label_column: str | None, taken: Collection[str]) -> Labels:
    """Return the labels in `label_column`, or else in the one column with a usual name, or else in 0/1 columns.

    The columns in `taken` have another use, so they are never read as 0/1 columns.
    """
    if label_column is None and holds_predictions(table.header):
        label_column = table.find("truth")
        if label_column is None:
            raise UserError(
                f"{table.path} holds predictions, in which `label` is the predicted class, and has no column `truth`. "
                "Name the column of true labels with --label-column."
            )
    candidates = [label_column] if label_column else table.present(LABEL_COLUMNS)
    if len(candidates) > 1:
        raise UserError(f"{table.path} has several columns that may be labels. {_offer('--label-column', table)}")
    if candidates:
        return Labels(repr(table.find(candidates[0])), table.column(candidates[0]))
    return _one_hot_labels(table, taken)


def _one_hot_labels(table: Table, taken: Collection[str]) -> Labels:
    """Label each row with the name of the column in which it has a 1. A row with none, or several, has no label."""
    taken_spellings = {table.find(name) for name in taken}
    marks_by_class = {}
    for name in table.header:
        if name and name not in taken_spellings:
            marks = [_TRUTH_VALUES.get(label_key(cell)) for cell in table.column(name)]
            if None not in marks:
                marks_by_class[name] = marks

    labels = []
    for row in range(len(table)):
        marked_classes = [name for name, marks in marks_by_class.items() if marks[row]]
        labels.append(marked_classes[0] if len(marked_classes) == 1 else "")

    labelled_rows = len(labels) - labels.count("")
    if len(marks_by_class) < 2 or labelled_rows < _LEAST_ONE_HOT_SHARE * len(labels):
        raise UserError(
            f"{table.path} has no label column that is known by name, and no 0/1 columns with one 1 a row. "
            + _offer("--label-column", table)
        )
    return Labels(f"the 0/1 columns {short_list(map(repr, marks_by_class))}", labels)


def _offer(flag: str, table: Table) -> str:
    """Return a sentence that asks for `flag`, and lists the columns that it could name."""
    names = [repr(name) for name in table.header if name]
    return f"Give {flag}, one of {short_list(names, most=30)}."
