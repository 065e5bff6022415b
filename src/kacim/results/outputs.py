"""Whose a file or a folder is, and so whether a command may write there.

A folder belongs to one kind of result, and the user may keep files of their own in it. A file is replaced only by one
of its own kind. `require_writable` decides both.
"""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list
from kacim.results import migrations

# This folder has an empty file, a mark, for each derived file that kacim wrote. Processes can add to it with no lock.
MARKS = ".kacim"


@dataclass(frozen=True)
class FolderKind:
    """A kind of result that fills a folder. Its files are given as patterns, from the top of that folder."""

    title: str
    # A user's file may have one of these names too, so kacim marks its own. The first is in every such folder.
    derived: tuple[str, ...]
    signs: tuple[str, ...] = ()  # these need no mark, as only a folder of this kind has them
    stored: tuple[str, ...] = ()  # these are kacim's wherever the folder is of this kind

    def objection(self, path: Path) -> str | None:
        """Return why `path` can't take such a result, as the end of a sentence, or None."""
        if path.exists() and not path.is_dir():
            return "is a file, and not a folder"
        present_kind = kind_of(path)
        if present_kind is None:
            foreign = [name for name in _names_in(path, self.derived) if not _mark(path, name).exists()]
            return f"holds {short_list(foreign)}, which kacim did not write and would replace" if foreign else None
        return None if present_kind == self else f"holds {present_kind.title}, and a folder is for one kind of result"


@dataclass(frozen=True)
class FileKind:
    """A kind of result that is a single file."""

    title: str
    suffix: str
    recognises: Callable[[Path], bool]  # whether an existing file is of this kind

    def objection(self, path: Path) -> str | None:
        """Return why `path` can't take such a result, as the end of a sentence, or None."""
        if path.suffix.lower() != self.suffix or path.is_dir():
            return f"must name a {self.suffix} file"
        if path.exists() and path.stat().st_size > 0 and not self.recognises(path):
            return f"exists and is not {self.title}, so it would be lost"
        return None


def _figures(*names: str) -> list[str]:
    return [f"figures/{name}.p[nd][gf]" for name in names]  # as PNG and as PDF


_AUDIT_FILES = ("audit.csv", "audit_classes.csv", "subgroups.csv", "report.html", *_figures("ranking", "audit"))
STUDY = FolderKind(
    "a study",
    derived=(
        *("runs.csv", "classes.csv", "copies.csv", "summary.json", "tables.tex", "attributes.json", "source.json"),
        *_figures("confusion", "roc", "differences", "training", "validation", "calibration", "lambda"),
        *("images.html", *_figures("mistakes", "rim", "copies")),
        *_AUDIT_FILES,
    ),
    signs=("study.json", "runs/*/run.json"),
    stored=(
        *(f"runs/*/{name}" for name in ("predictions.csv", "validation.csv", "curves.csv", "model.safetensors")),
        *(f"gallery/{name}-????????.png" for name in ("mistake", "rim", "copy")),
        *("runs/*/audit.json", "runs/*/controls.json", "plans/*.json", "logs/*/**/*"),
    ),
)
AUDIT = FolderKind("an audit", (*_AUDIT_FILES, "comparisons.csv"))
COMPARISON = FolderKind("a comparison of studies", ("comparisons.csv", "report.html", *_figures("differences")))
FITTED_MODEL = FolderKind(
    "a fitted model", ("model.safetensors", "model.onnx", "README.md", "report.html", "predictions.csv")
)
HEAT_MAPS = FolderKind("heat maps", ("index.html", "gallery/*"))
PAIRS = FolderKind("a table of pairs", ("pairs.csv", "pairs.png"))
EXTRACTION = FolderKind(
    "a comparison of extractors",
    derived=("fits.csv", "accuracies.csv", "comparison.json", "accuracy.p[nd][gf]"),
    signs=("fits/*/*-seed*.json",),
)


def require_writable(
    path: Path, kind: FolderKind | FileKind, inputs: Iterable[str | Path] = (), flag: str = "--out"
) -> None:
    """Refuse to write a result of this kind at `path`, if that would cost an input, a user's file or another result."""
    objection = kind.objection(path)
    # The path may be a link, and either of its two ends may lie in another result.
    if owner := _owner_of(_real(path)) or _owner_of(_real(path.parent) / path.name):
        objection = f"belongs to the files of {owner.title}"
    replaced_files = [file for file in (path, *own_files(path)) if file.exists()]
    if any(source.exists() and source.samefile(file) for source in map(Path, inputs) for file in replaced_files):
        objection = "would replace one of the command's inputs"
    if objection:
        raise UserError(f"{flag} {path} {objection}. Give another {flag}.")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises for a loop of links


def kind_of(folder: Path) -> FolderKind | None:
    """Return the kind of result that a folder holds, if it holds one."""
    # An audit has a comparison's table too, so it comes first.
    for kind in (STUDY, AUDIT, COMPARISON, FITTED_MODEL, HEAT_MAPS, PAIRS, EXTRACTION):
        if _names_in(folder, kind.signs) or _is_marked(folder, kind.derived[0]):
            return kind
    return None


def own_files(folder: Path) -> set[Path]:
    """Return the files of the result that a folder holds, if any. A search for the user's files passes over them."""
    kind = kind_of(folder)
    if kind is None:
        return set()
    marked = [name for name in _names_in(folder, kind.derived) if _is_marked(folder, name)]
    files = {folder / name for name in marked + _names_in(folder, kind.signs + kind.stored)}
    return files if (folder / MARKS).is_dir() else files.union(migrations.files_without_marks(folder))


def _owner_of(path: Path) -> FolderKind | None:
    """Return the kind of a result above `path` that has written this file or subfolder, or may yet."""
    for folder in path.parents:
        if kind := kind_of(folder):
            name = path.relative_to(folder).as_posix().lower()  # some file systems ignore the case
            patterns = kind.derived + kind.signs + kind.stored
            if any(fnmatchcase(name, pattern) or pattern.startswith(f"{name}/") for pattern in patterns):
                return kind
    return None


def _names_in(folder: Path, patterns: Iterable[str]) -> list[str]:
    return [file.relative_to(folder).as_posix() for pattern in patterns for file in folder.glob(pattern)]


def _mark(folder: Path, name: str) -> Path:
    return folder / MARKS / f"{name.replace('/', '-')}.mark"


def _is_marked(folder: Path, name: str) -> bool:
    """Return whether the derived file `name` exists and is kacim's."""
    return os.path.exists(_mark(folder, name)) and (folder / name).exists()  # noqa: PTH110, as Path's may raise


class OutputFolder:
    """A folder that has been taken for one kind of result. It replaces and deletes only the files that kacim wrote."""

    def __init__(self, path: Path, kind: FolderKind, inputs: Iterable[str | Path] = (), flag: str = "--out") -> None:
        require_writable(path, kind, inputs, flag)
        self.path = path
        self._flag = flag
        if not (path / MARKS).is_dir() and kind_of(path):
            with atomic.new_folder(path / MARKS) as draft:
                for file in migrations.files_without_marks(path):
                    (draft / _mark(path, file.relative_to(path).as_posix()).name).touch()
        (path / MARKS).mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """Mark `name` as kacim's, and return the path to write it to. Refuse if the user has a file there."""
        if (self.path / name).exists() and not self.wrote(name):
            raise UserError(
                f"{self.path} holds {name}, which kacim did not write and would replace. "
                f"Move that away, or give another {self._flag}."
            )
        _mark(self.path, name).touch()
        return self.path / name

    def write(self, name: str, text: str) -> None:
        """Claim the file `name`, and replace it with `text`."""
        atomic.write_text(self.claim(name), text)

    def wrote(self, name: str) -> bool:
        """Return whether the file `name` exists and is kacim's."""
        return _is_marked(self.path, name)

    def remove(self, pattern: str, but: Collection[str] = ()) -> None:
        """Delete kacim's files that fit `pattern`, except for those called as in `but`."""
        for name in _names_in(self.path, [pattern]):
            if name not in but and self.wrote(name):
                (self.path / name).unlink(missing_ok=True)
