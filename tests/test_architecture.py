"""What docs/reference/architecture.md says of the code."""

import re
from pathlib import Path

import kacim

ROOT = Path(__file__).parents[1]


def test_a_package_imports_only_those_above_it_in_the_guide():
    page = (ROOT / "docs/reference/architecture.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`[a-z_]+(?:/|\.py)`[^|]*)\|", page)
    level = {name: place for place, row in enumerate(rows) for name in re.findall(r"`([a-z_]+)", row)}
    source = Path(kacim.__file__).parent
    for file in set(source.rglob("*.py")) - {source / "__init__.py", source / "__main__.py"}:
        own = level[file.relative_to(source).parts[0].removesuffix(".py")]
        imported = re.findall(r"(?m)^\s*from kacim(?:\.| import )([a-z_]+)", file.read_text("utf-8"))
        assert all(level[name] <= own for name in imported), file
