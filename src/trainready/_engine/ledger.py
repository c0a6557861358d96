"""The record of which files a stage wrote: only those are ever replaced or deleted."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._errors import TrainreadyError
from trainready._formats.manifests import CARD, MANIFEST
from trainready._system.files import write_if_changed

# Readers open these first. Each appears last and goes first, so part of a folder never passes for all of it.
_ENTRY_FILES = (CARD, MANIFEST, "snapshot.metadata")


class Ledger:
    """One stage's published files, by path relative to the results folder, with their sizes."""

    def __init__(self, layout: Layout, stage: str) -> None:
        self._root = layout.root
        self._path = layout.ledger(stage)
        self._trash = layout.scratch(f"{stage}-old")
        self._cards = layout.state / "cards"
        self.files: dict[str, int] = json.loads(self._path.read_bytes())["files"] if self._path.is_file() else {}

    @classmethod
    def all_in(cls, layout: Layout) -> list["Ledger"]:
        return [cls(layout, path.stem) for path in sorted(layout.ledger("any").parent.glob("[!.]*.json"))]

    def publish(self, finished: Path, destination: Path) -> None:
        """Move a finished file or folder into place, with one rename unless a user's file is in the folder."""
        moves = {file: destination / file.relative_to(finished) for file in files_under(finished)}
        for target in moves.values():
            self._refuse_foreign(target)
        self._enter({self._name(target): file.stat().st_size for file, target in moves.items()})
        destination.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            destination.rmdir()  # Snakemake makes the folder of each output before the job starts.
        if finished.is_file() or not os.path.lexists(destination):
            shutil.move(finished, destination)
        else:
            for file in sorted(moves, key=lambda path: path.name in _ENTRY_FILES):
                moves[file].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, moves[file])
        shutil.rmtree(self._cards / self._name(destination), ignore_errors=True)

    def write(self, destination: Path, content: bytes) -> None:
        """Publish a small file, leaving it untouched if it already holds `content`."""
        self._refuse_foreign(destination)
        self._enter({self._name(destination): len(content)})
        write_if_changed(destination, content)

    def is_intact(self) -> bool:
        """Whether every file is still there at its size. A card may have been edited."""
        try:
            return all(
                (self._root / name).stat().st_size == size or name.endswith(".md") for name, size in self.files.items()
            )
        except OSError:
            return False

    def clear(self) -> None:
        """Delete the stage's files, and the folders that this empties. A card is kept aside, for its edits."""
        for name in (name for name in self.files if Path(name).name == CARD):
            if (self._root / name).is_file():
                write_if_changed(self._cards / name, (self._root / name).read_bytes())
        for top in sorted({self._root / name.split("/")[0] for name in self.files}):
            if top.is_dir() and not top.is_symlink() and all(self._name(f) in self.files for f in files_under(top)):
                shutil.rmtree(self._trash, ignore_errors=True)
                self._trash.parent.mkdir(parents=True, exist_ok=True)
                top.rename(self._trash)
        shutil.rmtree(self._trash, ignore_errors=True)
        for name in sorted(self.files, key=lambda name: Path(name).name not in _ENTRY_FILES):
            (self._root / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self._root / parent).rmdir()
        self.files = {}
        self._path.unlink(missing_ok=True)

    def hand_over(self, name: str, heir: "Ledger") -> None:
        """Make one of its files another stage's."""
        if name in self.files:
            heir._enter({name: self.files.pop(name)})
            self._enter({})

    def withdrawn_card(self, path: Path) -> str | None:
        """The text that the card at `path` had when it was last withdrawn."""
        kept = self._cards / self._name(path)
        return kept.read_bytes().decode(errors="surrogateescape") if kept.is_file() else None

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _refuse_foreign(self, path: Path) -> None:
        if os.path.lexists(path) and self._name(path) not in self.files:
            raise TrainreadyError(f"{path} was not written by trainready, and is in the way. Move it, and run again.")

    def _enter(self, files: dict[str, int]) -> None:
        self.files.update(files)
        write_if_changed(self._path, json.dumps({"format_version": 1, "files": self.files}).encode())


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(entry for entry in path.rglob("*") if entry.is_symlink() or not entry.is_dir())
