"""What holds for any table and any split. Hypothesis draws the same examples in every run."""

import io
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kacim.config.settings import SplitSettings
from kacim.data.splits import make_split, stratified_folds
from kacim.plumbing.errors import UserError
from kacim.score_tables.reading import read_score_table
from kacim.score_tables.request import AuditRequest
from kacim.tables.reading import read_table
from kacim.tables.typed import read_typed
from kacim.tables.writing import csv_text, read_back, shortest_floats

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

ODD_CELLS = [
    *("", " ", "NA", "unknown", "0", "1", "-1", "'-1", "2", "0.3", "0,7", "1,234", "1e999", "-inf", "5'9", "12%"),
    *("9" * 30, "a", "b", "True", "total", "2024-01-31", "2024-13-45", "a|b", '"', "=1", "x.png", "\n", "٣", "²"),
]
cells = st.sampled_from(ODD_CELLS) | st.text(max_size=4)


@st.composite
def tables(draw):
    """The text of a sound table of scores, in which some cells, rows and titles have been replaced."""
    rows = [["y", "p", "q", "site", "patient"]]
    rows += [[str(row % 2), f"0.{row}", f"0.{9 - row}", "ab"[row // 2 % 2], f"p{row}"] for row in range(10)]
    for row, column, cell in draw(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 4), cells), max_size=4)):
        rows[row][column] = cell
    for column, values in draw(st.lists(st.tuples(st.integers(0, 4), st.lists(cells, min_size=1)), max_size=1)):
        for position, row in enumerate(rows[1:]):
            row[column] = values[position % len(values)]
    for position, row in draw(st.lists(st.tuples(st.integers(0, 10), st.lists(cells, max_size=7)), max_size=1)):
        rows.insert(position, row)
    separator = draw(st.sampled_from(",;\t| "))
    return "\n".join(map(separator.join, rows)).encode(errors="surrogatepass")


@seeded
@given(content=tables() | st.binary(max_size=60), score=st.sampled_from([["p"], ["p", "q"]]), skip_bad=st.booleans())
def test_any_table_is_read_or_refused(content, score, skip_bad):
    path = Path("table.csv")
    path.write_bytes(content)
    with suppress(UserError):
        table = read_score_table(path, AuditRequest("y", score, ["site"], skip_bad=skip_bad))
        for predictions in table.models.values():
            assert np.isfinite(predictions.scores).all() and len(predictions.scores) == len(predictions.truth)
    with suppress(UserError):
        assert list(read_typed(path, ["p", "site"], expected=["p", "site"], gaps=["p", "site"] * skip_bad)) == [
            "p",
            "site",
        ]


# A user's table is trimmed and normalised as it is read, so these names are as such a table gives them.
names = st.text("'=+-@\",;|\t .01aé", min_size=1, max_size=6).filter(lambda name: name == name.strip())
names |= st.sampled_from(["None", "NA", "nan", "null", "True", "007", "1e3"])
probabilities = st.floats(0, 1, width=32)


@seeded
@given(rows=st.lists(st.tuples(names, names, probabilities), min_size=1, max_size=5))
def test_what_kacim_writes_it_reads_back(rows):
    paths, labels, scores = map(list, zip(*rows, strict=True))
    text = csv_text(["path", "label", "p_a"], zip(paths, labels, shortest_floats(scores), strict=True))
    frame = read_back(io.BytesIO(text.encode()), ["path", "label"])
    assert (list(frame["path"]), list(frame["label"])) == (paths, labels)
    assert list(frame["p_a"].astype(np.float32)) == scores

    Path("predictions.csv").write_bytes(text.encode())
    table = read_table(Path("predictions.csv"), ["path", "label"])
    assert (table.column("path"), table.column("label")) == (paths, labels)
    assert list(table.numbers("p_a").astype(np.float32)) == scores


images = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 25)), min_size=20, max_size=80)  # a label and a group


@pytest.mark.parametrize(
    "flags", [{}, {"validate": True}, {"folds": 2}, {"explore": True}, {"train_fraction": 0.5, "validate": True}]
)
@seeded
@given(images=images, seed=st.integers(0, 2**31))
def test_no_split_parts_a_group(flags, images, seed):
    labels, groups = np.array(images).T
    description = SimpleNamespace(classes=["a", "b", "c"])
    catalog = SimpleNamespace(
        labels=labels,
        groups=groups,
        id_groups=groups,
        joins_copies=False,
        split_column=None,
        fixed_test=np.zeros(len(labels), bool),
        description=description,
    )
    folds = stratified_folds(labels, groups, 3, seed)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    with suppress(UserError):  # the images are too few for the split
        split = make_split(catalog, SplitSettings(**flags), seed)
        sides = [set(groups[rows]) for rows in (split.train, split.validation, split.test)]
        assert sum(map(len, sides)) == len(set().union(*sides))
