"""What a command that uses a saved model may not write over: its own inputs, and the files of a study."""

from collections.abc import Iterable
from pathlib import Path

from kacim.plumbing.errors import UserError
from kacim.results.folder import CONTENTS, MODEL_FILE

_RUN_FILES = {MODEL_FILE, "run.json", "predictions.csv", "validation.csv", "curves.csv"}


def check_output(out: Path, suffix: str, inputs: Iterable[str | Path]) -> None:
    """Refuse an `--out` that is no file with this suffix, that is one of the inputs, or that belongs to a study."""
    if out.suffix.lower() != suffix or out.is_dir():
        raise UserError(f"--out must name a {suffix} file, not {out}.")
    for source in inputs:
        path = Path(source).expanduser()
        # A folder stands for the model in it.
        if _is_same_file(out, path) or _is_same_file(out, path / MODEL_FILE):
            raise UserError(f"--out {out} is also an input, and would be lost. Give another name.")
    if belongs_to_a_study(out):
        raise UserError(f"--out {out} is one of a study's own files, and would damage that study. Give another name.")


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def belongs_to_a_study(path: Path) -> bool:
    """Return whether a study has written this path, or may yet. Other names in its folders are the user's to take."""
    # The path may be a link, and either of its two ends may be the study's.
    return _is_name_of_a_study(path.resolve()) or _is_name_of_a_study(path.parent.resolve() / path.name)


def _is_name_of_a_study(path: Path) -> bool:
    # Names are compared in lower case, because some file systems ignore the case.
    is_run_file = path.name.lower() in _RUN_FILES
    if is_run_file and (path.parent / "run.json").exists():
        return True
    for folder in path.parents:
        if (folder / "study.json").exists():
            top_name = path.relative_to(folder).parts[0].lower()
            if top_name == "runs":
                return is_run_file
            if top_name in CONTENTS:
                return True
    return False
