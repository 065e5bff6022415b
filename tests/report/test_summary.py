import pytest
from made_up import made_up_study

from kacim.config import Settings
from kacim.report import grids
from kacim.report.summary import summarize
from kacim.results.metrics import METRICS, Metric
from kacim.results.records import Study


def summary_of(results):
    return summarize(results, [results.with_all_metrics(record) for record in results.records()])


def test_only_an_error_is_said_to_be_better_lower(monkeypatch):
    monkeypatch.setitem(METRICS, "hits", Metric("Hits", lambda predictions: 0.5, main=False))
    grid = grids.diagnostics_grid(summary_of(made_up_study("out", seeds=[0])))
    assert (grid.header[-1], grid.rows[0][-1]) == ("Hits", "50.0")
    assert grid.caption.endswith("Lower is better in: Brier score, Calibration error.")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "every image trains"), ({"validate": True}, "validates"), ({"train_fraction": 0.5}, "a part of the images")],
)
def test_a_final_model_is_said_to_train_on_every_image_only_if_it_does(settings, words):
    study = Study(Settings(test_fraction=0, **settings).identity() | {"test_data": None}, data=None)
    assert words in study.split_kind
    assert ("every image" in study.split_kind) == (not settings)
