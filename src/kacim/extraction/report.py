"""From the comparison's fits to its ranking, tables and figure."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from itertools import permutations

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from kacim.extraction.comparison import METHODS, Fit, Protocol
from kacim.plumbing import atomic
from kacim.plumbing.checksums import FORMAT
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import printable
from kacim.report.figures.style import COLOURS, FIGURE_STYLE
from kacim.tables.writing import csv_text

LEVEL = 0.01
_RUNS_TO_REJECT = 7  # the least one-sided p is 2^−runs


@dataclass(frozen=True)
class Ranking:
    """Frames with a row a data set and a column a method."""

    accuracy: pd.DataFrame  # on the test rows, at the dimension that validation chose
    deviation: pd.DataFrame
    dimension: pd.DataFrame  # the median of those chosen
    seconds: pd.DataFrame  # of one fit
    wins: pd.DataFrame  # methods beaten by Wilcoxon's one-sided test
    pvalues: list[dict[str, str | float]]
    runs: int


def rank(fits: Sequence[Fit]) -> Ranking:
    frame = pd.DataFrame(fits)
    # Of dimensions that validate equally well, the first is the smallest.
    chosen = frame.loc[frame.groupby(["dataset", "method", "seed"], sort=False)["validation"].idxmax()]

    def table(rows: pd.DataFrame, column: str, how: str) -> pd.DataFrame:
        found = rows.groupby(["dataset", "method"])[column].agg(how).unstack()
        return found.reindex(index=frame["dataset"].unique(), columns=frame["method"].unique())

    accuracy = table(chosen, "test", "mean")
    wins, pvalues = (0 * accuracy).astype(int), []
    for name, rows in chosen.groupby("dataset", sort=False):
        by_seed = rows.pivot(index="seed", columns="method", values="test")
        for method, other in permutations(accuracy.columns, 2):
            gains = (by_seed[method] - by_seed[other]).round(12)
            p = float(stats.wilcoxon(gains[gains != 0], alternative="greater").pvalue) if (gains != 0).sum() > 1 else 1
            wins.loc[name, method] += int(p < LEVEL)
            pvalues.append({"dataset": name, "method": method, "beats": other, "p": p})
    spread, sizes = table(chosen, "test", "std"), table(chosen, "dimension", "median")
    return Ranking(accuracy, spread, sizes, table(frame, "seconds", "mean"), wins, pvalues, frame["seed"].nunique())


def write_report(fits: Sequence[Fit], protocol: Protocol, own: OwnFiles) -> Ranking:
    ranking = rank(fits)
    atomic.write_text(own.claim("fits.csv"), csv_text([item.name for item in fields(Fit)], map(astuple, fits)))
    tables = {name: table for name, table in vars(ranking).items() if isinstance(table, pd.DataFrame)}
    long = pd.DataFrame({name: table.stack(future_stack=True) for name, table in tables.items()}).reset_index()
    long = long.astype(object).where(long.notna(), None)
    atomic.write_text(own.claim("accuracies.csv"), csv_text(list(long.columns), long.to_numpy()))
    summary = {"format": FORMAT, "protocol": asdict(protocol), "ranking_score": ranking.wins.sum().to_dict()}
    atomic.write_json(
        own.claim("comparison.json"), summary | {"results": long.to_dict("records"), "tests": ranking.pvalues}
    )
    with matplotlib.rc_context(FIGURE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure = dimension_figure(pd.DataFrame(fits))
        for kind in ("png", "pdf"):
            with atomic.new_file(own.claim(f"accuracy.{kind}")) as draft:
                figure.savefig(draft, format=kind, dpi=150)
    return ranking


def print_ranking(ranking: Ranking) -> None:
    totals = {
        "mean": (100 * ranking.accuracy.mean()).map("{:.1f}".format),
        "ranking score": ranking.wins.sum(),
        "seconds a fit": ranking.seconds.mean().map("{:.2f}".format),
    }
    table = pd.concat([(100 * ranking.accuracy).map("{:.1f}".format), pd.DataFrame(totals).T])
    print(f"Test accuracy in percent, at the dimension chosen on validation. Runs: {ranking.runs}.\n")
    print(table.rename(index=printable).rename_axis(index=None, columns=None).to_string())
    print(f"\nThe ranking score counts wins over other methods (Wilcoxon, one-sided, p < {LEVEL}).")
    if ranking.runs < _RUNS_TO_REJECT:
        print(f"Too few runs: no win can be significant with under {_RUNS_TO_REJECT}.")


def dimension_figure(frame: pd.DataFrame) -> Figure:
    names = frame["dataset"].unique()
    columns = min(len(names), 2 if len(names) == 4 else 4)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(max(6.4, 3.2 * columns), 1.4 + 2.6 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place, title=name)
        for method, fits in frame[frame["dataset"] == name].groupby("method", sort=False):
            means, index = 100 * fits.groupby("dimension")["test"].mean(), METHODS.index(method)
            if method == "RAW":
                axes.axhline(means.iloc[0], color="#444444", linestyle="--", linewidth=1, label="RAW (all columns)")
            else:
                axes.plot(means, marker=" os^vDPX"[index], markersize=4, color=COLOURS[index - 1], label=method)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    figure.supxlabel("dimension")
    figure.supylabel("mean test accuracy (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
