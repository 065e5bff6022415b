"""The two sources that `--data` takes by name: where HAM10000 lies, and the settings that the demo brings."""

import re
from pathlib import Path
from typing import Any

from kacim.config.fields import FrameSource

DEMO_NOTICE = (
    "This study is on generated demo images, not on HAM10000, and says nothing about skin lesions. "
    "For the real set, run `kacim fetch ham10000`, then train again."
)
# So that the demo ends in about a minute on a laptop.
DEMO_DEFAULTS: dict[str, Any] = {"runs": 6, "image_size": 32, "batch_size": 32, "lr": 0.001}

_HAM10000_NAME = re.compile(r"ham.?10000|^dataverse_files", re.IGNORECASE)  # Dataverse gives every download that name


def source_defaults(data: str | FrameSource | None) -> dict[str, Any]:
    """Return the source that a study uses for this value of `--data`, with the defaults that the source changes."""
    if not data:
        data = "ham10000" if find_ham10000() else "demo"
    if data == "demo":
        return {"data": data, **DEMO_DEFAULTS}
    return {"data": data}


def find_ham10000(folder: Path = Path("data")) -> Path | None:
    """Return where `folder` holds HAM10000: in a folder or archive named after it, or as loose files."""
    entries = sorted(folder.glob("[!.]*"))
    if any(entry.name.lower().startswith("ham10000_metadata") for entry in entries):
        return folder
    named_after_it = [entry for entry in entries if _HAM10000_NAME.search(entry.name)]
    for entry in named_after_it:
        # An interrupted download has no metadata yet. It still counts, so that it is reported.
        if entry.is_file() or any(entry.iterdir()):
            return entry
    return None
