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
        with suppress(OSError):
            destination.rmdir()  # Snakemake makes the folder of each output before the job starts.
        tails, top, is_taken = files_under(finished), self._name(destination), os.path.lexists(destination)
        for tail in tails if is_taken else ():
            self._refuse_foreign(self._root / f"{top}{tail}")
        self._enter({f"{top}{tail}": os.stat(f"{finished}{tail}").st_size for tail in tails})
        destination.parent.mkdir(parents=True, exist_ok=True)
        if finished.is_file() or not is_taken:
            shutil.move(finished, destination)
        else:
            for parent, _, _ in os.walk(finished):
                (destination / os.path.relpath(parent, finished)).mkdir(exist_ok=True)
            for tail in sorted(tails, key=_is_entry):
                shutil.move(f"{finished}{tail}", f"{destination}{tail}")
        shutil.rmtree(self._cards / top, ignore_errors=True)

    def write(self, destination: Path, content: bytes) -> None:
        """Publish a small file, leaving it untouched if it already holds `content`."""
        self._refuse_foreign(destination)
        self._enter({self._name(destination): len(content)})
        write_if_changed(destination, content)

    def is_intact(self) -> bool:
        """Whether every file is still there at its size. A card may have been edited."""
        try:
            return all(
                os.stat(f"{self._root}/{name}").st_size == size or name.endswith(".md")
                for name, size in self.files.items()
            )
        except OSError:
            return False

    def clear(self) -> None:
        """Delete the stage's files, and the folders that this empties. A card is kept aside, for its edits."""
        for name in (name for name in self.files if os.path.basename(name) == CARD):
            if (self._root / name).is_file():
                write_if_changed(self._cards / name, (self._root / name).read_bytes())
        left = set()
        for top in sorted({name.partition("/")[0] for name in self.files}):
            path = self._root / top
            shutil.rmtree(self._trash, ignore_errors=True)
            if path.is_dir() and not path.is_symlink() and all(top + tail in self.files for tail in files_under(path)):
                self._trash.parent.mkdir(parents=True, exist_ok=True)
                path.rename(self._trash)
            else:
                left.add(top)
        shutil.rmtree(self._trash, ignore_errors=True)
        names = [name for name in self.files if name.partition("/")[0] in left]
        for name in sorted(names, key=_is_entry, reverse=True):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._root}/{name}")
        for folder in set(map(os.path.dirname, names)):
            for parent in Path(folder, "any").parents[:-1]:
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


def files_under(path: Path) -> list[str]:
    """What follows `path` in the path of each file or link under it: `/a/b.jpg`, or nothing if it is a file itself.

    These are plain strings, since a copy may hold millions of files, and a Path costs more than the call to list one.
    """
    if not path.is_dir():
        return [""]
    tails, start = [], len(str(path))
    for parent, folders, names in os.walk(path):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        tails += [f"{parent[start:]}/{name}" for name in names + links]
    return sorted(tails)


def _is_entry(name: str) -> bool:
    return os.path.basename(name) in _ENTRY_FILES
