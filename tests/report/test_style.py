from pathlib import Path

import pytest
from matplotlib.figure import Figure

from kacim.plumbing.formats import shortened
from kacim.report.figures.style import figure_style, save_figure
from kacim.results.outputs import AUDIT, OutputFolder


@pytest.mark.filterwarnings("error")
def test_a_figure_with_odd_names_is_saved_as_png_and_pdf():
    with figure_style():
        figure = Figure(figsize=(1, 1))
        figure.suptitle(r"$\bad{$ 黒")
        png = save_figure(figure, OutputFolder(Path("out"), AUDIT), "figures/odd")
    assert png.startswith(b"\x89PNG") and Path("out/figures/odd.png").read_bytes() == png
    assert Path("out/figures/odd.pdf").read_bytes().startswith(b"%PDF")


def test_a_long_name_keeps_both_ends():
    assert shortened("melanoma", 8) == "melanoma"
    assert shortened("melanoma in situ, type 2", 10) == "melano…e 2"
    assert shortened("a\x1bb") == r"a\x1bb"
