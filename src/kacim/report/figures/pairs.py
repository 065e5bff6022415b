"""The heat map of a table of pairs."""

import io
import warnings

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kacim.report.figures.style import FIGURE_STYLE
from kacim.report.formats import shortened

_MOST_COLUMNS = 60


def pairs_png(pairs: pd.DataFrame, columns: list[str], target: str | None) -> bytes:
    """`pairs` come with the smallest p-value first. Of too many columns, those of the first pairs are drawn."""
    ranked = list(dict.fromkeys(pairs.x if target is not None else pairs[["x", "y"]].to_numpy().ravel()))
    shown = ranked[:_MOST_COLUMNS]
    rows = shown if target is not None else [name for name in columns if name in shown]
    across = rows if target is None else [target]
    both = pd.concat([pairs, pairs.rename(columns={"x": "y", "y": "x"})]).drop_duplicates(["x", "y"])
    table = both.set_index(["x", "y"])
    values, adjusted = (table[name].unstack().reindex(index=rows, columns=across) for name in ("value", "adjusted"))
    with matplotlib.rc_context(FIGURE_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        figure = Figure(
            figsize=(max(6, 3.5 + 0.2 * len(across)), max(4.5, 2.5 + 0.2 * len(rows))), layout="constrained"
        )
        axes = figure.subplots()
        colours = matplotlib.colormaps["Blues"].with_extremes(bad="#dddddd")
        image = axes.imshow(values, cmap=colours, vmin=0, vmax=max(0.1, pairs.value.max()), aspect="auto")
        down, right = np.nonzero(adjusted.to_numpy() <= 0.05)
        axes.scatter(right, down, s=14, c="black", edgecolors="white", linewidths=0.6)
        axes.set_xticks(range(len(across)), map(shortened, across), rotation=90 * (target is None), fontsize=8)
        axes.set_yticks(range(len(rows)), map(shortened, rows), fontsize=8)
        chosen = f"\nThe {len(shown)} of {len(ranked)} columns with the smallest p-values" * (len(shown) < len(ranked))
        axes.set_title(f"A dot marks an adjusted p ≤ 0.05{chosen}")
        figure.colorbar(image, label="κ, held out", shrink=0.7)
        figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return content.getvalue()
