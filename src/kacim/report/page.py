"""Filling in a page's template. A page is one file, with its figures inside it."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from kacim.audit.rim import COPIES_LIMITS, RIM_LIMITS
from kacim.config.named_sources import DEMO_NOTICE
from kacim.report import grids
from kacim.report.audit import LIMITS


def render_page(template: str, pngs: Mapping[str, bytes], **context: Any) -> str:
    """Return the HTML of a template in `templates/`. Users' text in `context` is escaped.

    `pngs` has the content of each figure's PNG file, under the name that the template gives to `figure`.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kacim.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    figures = {name: base64.b64encode(png).decode() for name, png in pngs.items()}
    shared_context = {
        "figures": figures,
        "grids": grids,
        "demo_notice": DEMO_NOTICE,
        "audit_limits": LIMITS,
        "rim_limits": RIM_LIMITS,
        "copies_limits": COPIES_LIMITS,
    }
    return environment.get_template(template).render(shared_context | context)
