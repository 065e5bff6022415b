"""What every figure shares: its style, its colours, and the way in which it is saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.figure import Figure

from kacim.config.arms import BASELINE, Arm
from kacim.plumbing import atomic
from kacim.results.outputs import OutputFolder

if TYPE_CHECKING:
    from kacim.analysis.contrast import Contrast

FIGURE_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class name with $ in it stays text.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "axes.titlesize": 11,
}
_DOTS_PER_INCH = 150

# Okabe and Ito's six, then five of Paul Tol's: both sets stay apart for colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AA4499"),
)
BASELINE_COLOUR = "#444444"
GUIDE_COLOUR = "#999999"  # for a line that marks chance, or no difference


def arm_colour(summary: "Contrast", arm: Arm) -> str:
    """Return the colour that an arm has in all of a report's figures."""
    if arm == BASELINE:
        return BASELINE_COLOUR
    other_arms = [shown.arm for shown in summary.arms if shown.arm != BASELINE]
    return COLOURS[other_arms.index(arm) % len(COLOURS)]


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply the style. Both make and save a figure inside this block, since Matplotlib reads it at both times."""
    with matplotlib.rc_context(FIGURE_STYLE), warnings.catch_warnings():
        # The font may lack the letters of a user's names. The tables have those names in full.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        yield


def png_of(figure: Figure) -> bytes:
    """Draw a figure, and return it as the content of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH)
    return buffer.getvalue()


def save_figure(figure: Figure, folder: OutputFolder, name: str) -> bytes:
    """Write a figure as `name`.png and `name`.pdf, and return the PNG's content for a page to embed."""
    png = png_of(figure)
    atomic.write_bytes(folder.claim(f"{name}.png"), png)
    figure.set_layout_engine(None)  # It is laid out now, and doing that again would be slow.
    with atomic.new_file(folder.claim(f"{name}.pdf")) as draft:
        figure.savefig(draft, format="pdf", metadata={"CreationDate": None})
    return png
