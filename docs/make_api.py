"""Writes api.md from the docstrings of `kacim.__all__`: python docs/make_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import kacim

HEAD = """\
# API reference

Made from the docstrings by `python docs/make_api.py`.

These names are public, as are `kacim.measures.pairwise`, `kacim.cli.main.main` and what the notebooks import.
Every other module is private, and may change. A mistake in an argument raises a `ValueError`.
"""


def signature(name: str, value: object) -> str:
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    return textwrap.fill(f"kacim.{name}{inspect.Signature(parameters)}", 110, subsequent_indent="    ")


def markdown(docstring: str) -> str:
    def section(match: re.Match[str]) -> str:
        body = textwrap.dedent(match[2]).rstrip()
        if match[1] == "Example":
            return f"```pycon\n{body}\n```\n"
        return f"**{match[1]}**\n\n" + re.sub(r"(?m)^(\S[^:]*):", r"- `\1`:", body).replace("\n    ", "\n  ") + "\n"

    return re.sub(r"(?m)^(\w+):\n((?:    .*\n)+)", section, docstring + "\n")


def page() -> str:
    parts = [HEAD]
    for name in kacim.__all__:
        value = getattr(kacim, name)
        parts += [f"## {name}\n", f"```python\n{signature(name, value)}\n```\n", markdown(inspect.getdoc(value))]
        members = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        described = [
            f"- `.{key}`: {' '.join(each.__doc__.split())}\n"
            for key, each in members.items()
            if hasattr(each, "__get__") and each.__doc__
        ]
        parts += ["**Members**\n", "".join(described)] * bool(described)
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
