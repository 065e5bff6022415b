"""From the fits of `kacim extract` to its ranking of the methods, its files and its figure."""

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from itertools import permutations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from kacim.extraction.comparison import METHODS, Fit, Protocol
from kacim.plumbing import atomic
from kacim.plumbing.checksums import FORMAT
from kacim.plumbing.progress import printable
from kacim.report.figures.style import BASELINE_COLOUR, COLOURS, figure_style, save_figure
from kacim.results.outputs import OutputFolder
from kacim.tables.writing import csv_text

LEVEL = 0.01
_RUNS_TO_REJECT = 7  # The smallest one-sided p-value is 2^−runs.
_DECIMALS = 12  # Gains are rounded, so that those which are equal as fractions tie as floats too.
_MARKERS = "os^vDPX"
_MOST_PANELS_IN_A_ROW = 4


@dataclass(frozen=True)
class Ranking:
    """How the methods did. Each frame has a row for each data set, and a column for each method."""

    accuracy: pd.DataFrame  # on the test rows, at the dimension that validation chose
    deviation: pd.DataFrame  # of that accuracy, over runs
    dimension: pd.DataFrame  # the median of those chosen
    seconds: pd.DataFrame  # of one fit
    wins: pd.DataFrame  # how many other methods it beats, by Wilcoxon's one-sided test
    pvalues: list[dict[str, str | float]]  # of each of those tests
    runs: int


def rank(fits: Sequence[Fit]) -> Ranking:
    """Choose each run's dimension by validation, and compare the methods' test accuracies at those dimensions."""
    all_fits = pd.DataFrame(fits)
    # Of dimensions that validate equally well, the first is the smallest.
    best_rows = all_fits.groupby(["dataset", "method", "seed"], sort=False)["validation"].idxmax()
    chosen_fits = all_fits.loc[best_rows]
    datasets = all_fits["dataset"].unique()
    methods = all_fits["method"].unique()

    def by_dataset_and_method(rows: pd.DataFrame, column: str, statistic: str) -> pd.DataFrame:
        table = rows.groupby(["dataset", "method"])[column].agg(statistic).unstack()
        return table.reindex(index=datasets, columns=methods)

    accuracy = by_dataset_and_method(chosen_fits, "test", "mean")
    wins = pd.DataFrame(0, index=accuracy.index, columns=accuracy.columns)
    pvalues = []
    for dataset, rows in chosen_fits.groupby("dataset", sort=False):
        accuracy_by_seed = rows.pivot(index="seed", columns="method", values="test")
        for method, rival in permutations(methods, 2):
            pvalue = _pvalue_of_a_win(accuracy_by_seed[method] - accuracy_by_seed[rival])
            pvalues.append({"dataset": dataset, "method": method, "beats": rival, "p": pvalue})
            if pvalue < LEVEL:
                wins.loc[dataset, method] += 1
    return Ranking(
        accuracy=accuracy,
        deviation=by_dataset_and_method(chosen_fits, "test", "std"),
        dimension=by_dataset_and_method(chosen_fits, "dimension", "median"),
        seconds=by_dataset_and_method(all_fits, "seconds", "mean"),
        wins=wins,
        pvalues=pvalues,
        runs=all_fits["seed"].nunique(),
    )


def _pvalue_of_a_win(gains: pd.Series) -> float:
    """Return the p-value of Wilcoxon's one-sided test that the gains, one for each seed, lie above zero."""
    gains = gains.round(_DECIMALS)
    nonzero = gains[gains != 0]
    if len(nonzero) < 2:
        return 1
    return float(stats.wilcoxon(nonzero, alternative="greater").pvalue)


def write_report(fits: Sequence[Fit], protocol: Protocol, folder: OutputFolder) -> Ranking:
    """Write fits.csv, accuracies.csv, comparison.json and the figure, and return the ranking."""
    fit_columns = [field.name for field in fields(Fit)]
    folder.write("fits.csv", csv_text(fit_columns, [astuple(fit) for fit in fits]))

    ranking = rank(fits)
    results = _long_table(ranking)
    folder.write("accuracies.csv", csv_text(list(results.columns), results.to_numpy()))
    comparison = {
        "format": FORMAT,
        "protocol": asdict(protocol),
        "ranking_score": ranking.wins.sum().to_dict(),
        "results": results.to_dict("records"),
        "tests": ranking.pvalues,
    }
    atomic.write_json(folder.claim("comparison.json"), comparison)

    with figure_style():
        save_figure(dimension_figure(pd.DataFrame(fits)), folder, "accuracy")
    return ranking


def _long_table(ranking: Ranking) -> pd.DataFrame:
    """Return a row for each data set and method, with a column for each of the ranking's frames."""
    names = ("accuracy", "deviation", "dimension", "seconds", "wins")
    columns = {name: getattr(ranking, name).stack(future_stack=True) for name in names}
    table = pd.DataFrame(columns).reset_index()
    # A single run has no deviation. That is None in JSON and an empty cell in CSV, never NaN.
    return table.astype(object).where(table.notna(), None)


def print_ranking(ranking: Ranking) -> None:
    """Print the accuracies, with each method's mean, ranking score and time under them."""
    accuracies = (100 * ranking.accuracy).map("{:.1f}".format)
    totals = {
        "mean": (100 * ranking.accuracy.mean()).map("{:.1f}".format),
        "ranking score": ranking.wins.sum(),
        "seconds a fit": ranking.seconds.mean().map("{:.2f}".format),
    }
    table = pd.concat([accuracies, pd.DataFrame(totals).T])
    print(f"Test accuracy in percent, at the dimension chosen on validation. Runs: {ranking.runs}.\n")
    print(table.rename(index=printable).rename_axis(index=None, columns=None).to_string())
    print(f"\nThe ranking score counts wins over other methods (Wilcoxon, one-sided, p < {LEVEL}).")
    if ranking.runs < _RUNS_TO_REJECT:
        print(f"Too few runs: no win can be significant with under {_RUNS_TO_REJECT}.")


def dimension_figure(fits: pd.DataFrame) -> Figure:
    """Draw each method's mean test accuracy against the dimension, with a panel for each data set."""
    datasets = fits["dataset"].unique()
    # Four panels look better as a square than as a row.
    columns = 2 if len(datasets) == 4 else min(len(datasets), _MOST_PANELS_IN_A_ROW)
    rows = math.ceil(len(datasets) / columns)
    figure = Figure(figsize=(max(6.4, 3.2 * columns), 1.4 + 2.6 * rows), layout="constrained")
    for place, dataset in enumerate(datasets, start=1):
        axes = figure.add_subplot(rows, columns, place, title=dataset)
        _draw_methods(axes, fits[fits["dataset"] == dataset])
    figure.supxlabel("dimension")
    figure.supylabel("mean test accuracy (%)")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _draw_methods(axes: Axes, fits: pd.DataFrame) -> None:
    """Draw a line for each method, from the fits of one data set."""
    reducing_methods = [method for method in METHODS if method != "RAW"]
    for method, fits_of_method in fits.groupby("method", sort=False):
        accuracies = 100 * fits_of_method.groupby("dimension")["test"].mean()
        if method == "RAW":
            label = "RAW (all columns)"
            axes.axhline(accuracies.iloc[0], color=BASELINE_COLOUR, linestyle="--", linewidth=1, label=label)
        else:
            position = reducing_methods.index(method)
            axes.plot(accuracies, marker=_MARKERS[position], markersize=4, color=COLOURS[position], label=method)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
