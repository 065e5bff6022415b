"""Which files in an output folder kacim wrote. It replaces and deletes no others."""

from collections.abc import Collection
from pathlib import Path

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list

# This folder has an empty file, a mark, for each file that kacim wrote. Processes can add to it with no lock.
MARKS = ".kacim"


class OwnFiles:
    """An output folder, in which the user may keep files of their own.

    Args:
        folder: It is made if need be.
        names: The files that may be written. If one is there already and is not kacim's, the folder is refused.
        is_ours: Whether kacim is known to have written here. Format 1 left no marks, so in such a folder with no
            marks, those of `names` that are present count as kacim's.
        flag: The flag that named the folder, for a refusal's remedy.
    """

    def __init__(self, folder: Path, names: Collection[str], is_ours: bool, flag: str = "--out") -> None:
        self.folder = folder
        self._flag = flag
        present = [name for name in names if (folder / name).exists()]
        if is_ours and not (folder / MARKS).is_dir():
            with atomic.new_folder(folder / MARKS) as draft:
                for name in present:
                    (draft / self._mark(name).name).touch()
        elif not is_ours:
            self._refuse_others(present)
            (folder / MARKS).mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """Mark `name` as kacim's, and return the path to write it to. Refuse if the user has a file there."""
        path = self.folder / name
        if path.exists():
            self._refuse_others([name])
        self._mark(name).touch()
        return path

    def wrote(self, name: str) -> bool:
        """Return whether the file `name` exists and is kacim's."""
        return self._mark(name).exists() and (self.folder / name).exists()

    def remove(self, name: str) -> None:
        """Delete the file `name` if it is kacim's."""
        if self.wrote(name):
            (self.folder / name).unlink(missing_ok=True)

    def _mark(self, name: str) -> Path:
        return self.folder / MARKS / f"{name.replace('/', '-')}.mark"

    def _refuse_others(self, present: list[str]) -> None:
        others = [name for name in present if not self._mark(name).exists()]
        if others:
            raise UserError(
                f"{self.folder} holds {short_list(others)}, which kacim did not write and would replace. "
                f"Move that away, or give another {self._flag}."
            )
