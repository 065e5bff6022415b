"""Writing a page with the files that go with it. A page is one file, with its figures inside it."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
from matplotlib.figure import Figure

from kacim.audit import sentences
from kacim.config.named_sources import DEMO_NOTICE
from kacim.report import audit_grids, grids
from kacim.report.figures.style import figure_style, png_of, save_figure
from kacim.report.sheets import Sheet
from kacim.results.outputs import OutputFolder
from kacim.tables.writing import csv_text

PAGE_FILE = "report.html"
_PICTURES_FILE = "images.html"

# Each figure with its name. They must be yielded lazily, so that each is made under the style.
Figures = Iterable[tuple[str, Figure]]


def write_page(
    folder: OutputFolder,
    template: str,
    figures: Figures,
    sheets: Mapping[str, Sheet | None],
    pictures: Figures = (),
    **context: Any,
) -> None:
    """Write the CSV files, the figures and the page, and delete those of an earlier page that this one lacks.

    `pictures` are figures that show a user's images. They get a page of their own, so that this one can be sent on.
    """
    for name, sheet in sheets.items():
        if sheet is None:
            folder.remove(name)
        else:
            folder.write(name, csv_text(*sheet))
    with figure_style():
        pngs = {name: save_figure(figure, folder, f"figures/{name}") for name, figure in figures}
        picture_pngs = {name: save_figure(figure, folder, f"figures/{name}") for name, figure in pictures}
    kept = [f"figures/{name}.{suffix}" for name in (*pngs, *picture_pngs) for suffix in ("png", "pdf")]
    folder.remove("figures/*", but=kept)
    if picture_pngs:
        folder.write(_PICTURES_FILE, _rendered(_PICTURES_FILE, picture_pngs, **context))
    else:
        folder.remove(_PICTURES_FILE)
    folder.write(PAGE_FILE, _rendered(template, pngs, has_files=True, pictures=list(picture_pngs), **context))


def page_html(template: str, figures: Figures = (), **context: Any) -> str:
    """Return the same page, and write nothing."""
    with figure_style():
        pngs = {name: png_of(figure) for name, figure in figures}
    return _rendered(template, pngs, has_files=False, pictures=[], **context)


def _rendered(template: str, pngs: Mapping[str, bytes], **context: Any) -> str:
    """Return the HTML of a template in `templates/`. Users' text in `context` is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kacim.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    figures = {name: base64.b64encode(png).decode() for name, png in pngs.items()}
    return environment.get_template(template).render(
        context, figures=figures, grids=grids, audit_grids=audit_grids, sentences=sentences, demo_notice=DEMO_NOTICE
    )
