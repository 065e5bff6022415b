import json
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
from samples import read_rows, write_table

from kacim.cli.main import main
from kacim.extraction import comparison, datasets
from kacim.extraction.comparison import Fit, Protocol, split
from kacim.extraction.report import rank

X = np.random.default_rng(0).normal(size=(90, 4)).round(3) * [1, 1, 1, 100]
ROWS = [[*"abcd", "kind"], *([*row, "up" if row[0] > 0 else "down"] for row in X.tolist())]
QUICK = ["--runs", "2", "--dimensions", "1", "9", "--methods", "raw", "kacim-many", "lda", "pca", "nca"]


def test_the_split_is_stratified_and_uses_each_row_once():
    classes = np.repeat([0, 1, 2], [100, 50, 3])
    sides = split(classes, 0)
    assert [np.bincount(classes[rows]).tolist() for rows in sides] == [[48, 24, 1], [12, 6, 1], [40, 20, 1]]
    assert sorted(np.concatenate(sides)) == list(range(153))


def test_the_papers_dimensions():
    dataset = datasets.Dataset("wide", np.zeros((200, 30)), np.arange(200) % 3)
    found = {method: Protocol().dimensions_of(dataset, method) for method in ("NCA", "LDA", "RAW")}
    assert found == {"NCA": [10, 13, 16, 19, 22, 25, 28], "LDA": [2], "RAW": [30]}


@pytest.mark.parametrize(("runs", "wins"), [(6, 0), (7, 1)])
def test_validation_picks_the_dimension_and_wins_need_p_below_the_level(runs, wins):
    scores = [("NCA", 1, 0.9, 0.7), ("NCA", 2, 0.8, 0.99), ("PCA", 1, 0.5, 0.6), ("LDA", 1, 0.5, 0.7)]
    ranking = rank([Fit("set", name, seed, *rest, 0.0) for seed in range(runs) for name, *rest in scores])
    assert ranking.accuracy.loc["set", "NCA"] == pytest.approx(0.7)
    assert ranking.wins.sum().to_dict() == {"NCA": wins, "PCA": 0, "LDA": wins}


@pytest.mark.slow
def test_the_command_writes_its_tables_and_fits_nothing_twice(monkeypatch, capsys):
    command = ["extract", str(write_table(Path("=$x^$.csv"), ROWS)), "--target", "KIND", *QUICK]
    assert main(command) == 0 and "Too few runs" in capsys.readouterr().out
    rows = {row["method"]: row for row in read_rows("results/extract/accuracies.csv")}
    assert float(rows["KacIM-many"]["accuracy"]) > 0.85 and rows["RAW"]["dataset"] == "'=$x^$"
    assert json.loads(Path("results/extract/comparison.json").read_text())["results"][0]["dataset"] == "=$x^$"
    assert Path("results/extract/accuracy.png").stat().st_size > 5000
    monkeypatch.delattr(comparison, "_fit")
    assert main(command) == 0


def test_openml_names(monkeypatch, capsys):
    def fetch(name, **_):
        if name != "known":
            raise URLError("no route")
        return pd.DataFrame(X), pd.Series(X[:, 0] > 0, dtype="category")

    monkeypatch.setattr(datasets, "fetch_openml", fetch)
    assert main(["extract", "known", *QUICK]) == 0 and "known" in capsys.readouterr().out
    assert main(["extract", "other", *QUICK]) == 2 and "OpenML did not give it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--target", "a"], "two or more classes"), (["--target", "kin"], "Did you mean"), (["--runs", "0"], "--runs")],
)
def test_mistakes_are_named(flags, message, capsys):
    assert main(["extract", str(write_table(Path("a.csv"), ROWS)), *flags]) == 2
    assert message in capsys.readouterr().err
