"""The heat map of `kacim measure`, which shows how strongly each pair of a table's columns depends."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kacim.plumbing.formats import shortened
from kacim.report.figures.style import figure_style, png_of

_MOST_COLUMNS = 60
_LEVEL = 0.05
_LEAST_COLOUR_RANGE = 0.1  # of κ, so that a table with no dependence stays pale
_INCHES_A_CELL = 0.2


def pairs_png(pairs: pd.DataFrame, columns: list[str], target: str | None) -> bytes:
    """Return the heat map as a PNG: every column against every other, or against `target` alone.

    `pairs` has the columns `x`, `y`, `value` and `adjusted`, and comes with the smallest p-value first. Where the
    table has too many columns to draw, those of the first pairs are chosen.
    """
    if target is None:
        ranked = list(dict.fromkeys(pairs[["x", "y"]].to_numpy().ravel()))
        down = [name for name in columns if name in ranked[:_MOST_COLUMNS]]
        across = down
    else:
        ranked = list(dict.fromkeys(pairs["x"]))
        down = ranked[:_MOST_COLUMNS]
        across = [target]
    title = f"A dot marks an adjusted p ≤ {_LEVEL}"
    if len(ranked) > _MOST_COLUMNS:
        title += f"\nThe {_MOST_COLUMNS} of {len(ranked)} columns with the smallest p-values"

    mirrored = pairs.rename(columns={"x": "y", "y": "x"})
    both_ways = pd.concat([pairs, mirrored]).drop_duplicates(["x", "y"]).set_index(["x", "y"])
    values = both_ways["value"].unstack().reindex(index=down, columns=across)
    pvalues = both_ways["adjusted"].unstack().reindex(index=down, columns=across)
    darkest = max(_LEAST_COLOUR_RANGE, pairs["value"].max())
    with figure_style():
        return png_of(_heat_map(values, pvalues.to_numpy() <= _LEVEL, darkest, title))


def _heat_map(values: pd.DataFrame, is_significant: np.ndarray, darkest: float, title: str) -> Figure:
    """Draw a cell for each of the values, with a dot where it is significant. A missing value is grey."""
    row_count, column_count = values.shape
    width = max(6, 3.5 + _INCHES_A_CELL * column_count)
    height = max(4.5, 2.5 + _INCHES_A_CELL * row_count)
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()

    colours = matplotlib.colormaps["Blues"].with_extremes(bad="#dddddd")
    image = axes.imshow(values, cmap=colours, vmin=0, vmax=darkest, aspect="auto")
    dot_rows, dot_columns = np.nonzero(is_significant)
    axes.scatter(dot_columns, dot_rows, s=14, c="black", edgecolors="white", linewidths=0.6)

    rotation = 90 if column_count > 1 else 0
    axes.set_xticks(range(column_count), [shortened(name) for name in values.columns], rotation=rotation, fontsize=8)
    axes.set_yticks(range(row_count), [shortened(name) for name in values.index], fontsize=8)
    axes.set_title(title)
    figure.colorbar(image, label="κ, held out", shrink=0.7)
    return figure
