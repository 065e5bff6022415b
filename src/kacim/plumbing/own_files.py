"""Which files in an output folder kacim wrote. It replaces and deletes no others."""

from collections.abc import Collection
from pathlib import Path

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list

MARKS = ".kacim"  # has an empty file for each: processes can add to that with no lock


class OwnFiles:
    def __init__(self, folder: Path, names: Collection[str], is_ours: bool) -> None:
        """`names` are all that may be written. In a folder that `is_ours` and has no marks, kacim wrote those."""
        self.folder = folder
        present = [name for name in names if (folder / name).exists()]
        if is_ours and not (folder / MARKS).is_dir():
            with atomic.new_folder(folder / MARKS) as draft:
                for name in present:
                    (draft / self._mark(name).name).touch()
        elif not is_ours:
            self._refuse_others(present)
            (folder / MARKS).mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """The path to write `name` to."""
        self._refuse_others([name] * (self.folder / name).exists())
        self._mark(name).touch()
        return self.folder / name

    def wrote(self, name: str) -> bool:
        return self._mark(name).exists() and (self.folder / name).exists()

    def remove(self, name: str) -> None:
        if self.wrote(name):
            (self.folder / name).unlink(missing_ok=True)

    def _mark(self, name: str) -> Path:
        return self.folder / MARKS / f"{name.replace('/', '-')}.mark"

    def _refuse_others(self, present: list[str]) -> None:
        if others := [name for name in present if not self._mark(name).exists()]:
            raise UserError(
                f"{self.folder} holds {short_list(others)}, which kacim did not write and would replace. "
                "Move that away, or give another --out."
            )
