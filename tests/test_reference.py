"""The generated pages of the manual are those of today's code, and leave nothing out."""

import re
import runpy
from pathlib import Path

import pytest

from kacim.cli.main import main
from kacim.cli.parser import COMMANDS
from kacim.config.settings import SPECS

ROOT = Path(__file__).parents[1]


def section_of(title):
    page = (ROOT / "docs/reference/flags.md").read_text("utf-8")
    return page.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_the_pages_are_those_of_the_code_at_any_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "37")
    pages = runpy.run_path(str(ROOT / "tools/make_reference.py"))["pages"]()
    assert sorted(path.name for path in pages) == ["api.md", "flags.md"]
    for path, text in pages.items():
        assert path.read_text("utf-8") == text, "Run python tools/make_reference.py"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_has_every_flag_of_the_help(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    in_the_help = re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    section = section_of(f"kacim {command}") + (section_of("Settings") if command == "train" else "")
    assert set(re.findall(r"`(--[a-z-]+)", section)) >= set(in_the_help) != set()


def test_each_setting_is_explained_once():
    rows = re.findall(r"^\| `([a-z_-]+)", section_of("Settings"), re.MULTILINE)
    assert sorted(rows) == sorted(spec.flag if spec.parse else spec.key for spec in SPECS.values())
