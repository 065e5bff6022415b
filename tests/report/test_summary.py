from made_up import made_up_study

from kacim.report import grids
from kacim.report.summary import summarize
from kacim.results.metrics import METRICS, Metric


def summary_of(results):
    return summarize(results, [results.with_all_metrics(record) for record in results.records()])


def test_only_an_error_is_said_to_be_better_lower(monkeypatch):
    monkeypatch.setitem(METRICS, "hits", Metric("Hits", lambda predictions: 0.5, main=False))
    grid = grids.diagnostics_grid(summary_of(made_up_study("out", seeds=[0])))
    assert (grid.header[-1], grid.rows[0][-1]) == ("Hits", "50.0")
    assert grid.caption.endswith("Lower is better in: Brier score, Calibration error.")
