"""The manifest of a folder with a file for each image: written as the folder is filled, and checked against it.

The files are listed beside manifest.json, one to a line, so that no step holds all their entries at once.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from trainready._errors import DataError
from trainready._formats.manifests import (
    Entry,
    Manifest,
    Origin,
    PixelSummary,
    StoredFile,
    checksum_text,
    file_checksum,
    new_checksum,
    stored_file,
)
from trainready._sources.listing import IMAGE_EXTENSIONS
from trainready._writers.writer import ListedFiles

FILE_LIST = "manifest.files"

_DATA = (*IMAGE_EXTENSIONS, ".txt")


class TreeSplit(Entry):
    rows: int
    left_out: int
    """Converted images that the format can't hold."""
    bytes: int
    """Of its images."""
    dropped: dict[str, int]
    source: list[Origin]


class TreeManifest(Manifest):
    """A format subclasses it to give its `kind`."""

    classes: list[str]
    splits: dict[str, TreeSplit]
    files: StoredFile
    """JSON lines with each file's `path`, `bytes` and `checksum`, and an image's `id`."""
    pixels: PixelSummary = None

    def data_folders(self) -> list[str]:
        """Those that a trainer reads whole. Each is there, even if it is empty."""
        return list(self.splits)

    def folder_faults(self, folder: Path) -> list[str]:
        """What is wrong with the folders themselves, in sentences."""
        return []


class Tree(AbstractContextManager["Tree"]):
    """A folder that is being filled, which lists each file that it is given."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = str(folder)
        self._list = open(folder / FILE_LIST, "w", encoding="utf-8")  # noqa: SIM115
        self.image_bytes: Counter[str] = Counter()
        """By split."""

    def __exit__(self, *error: object) -> None:
        self._list.close()

    def add_folder(self, path: str) -> None:
        os.makedirs(f"{self._folder}/{path}", exist_ok=True)

    def move_image(self, file: str, path: str, split: str, id: str, size: int, checksum: str) -> None:
        os.rename(file, f"{self._folder}/{path}")
        self.image_bytes[split] += size
        self._list.write(f"{json.dumps({'path': path, 'bytes': size, 'checksum': checksum, 'id': id})}\n")

    def write(self, path: str, pieces: Iterable[str]) -> None:
        """Write a text file, and read it back."""
        checksum, size = new_checksum(), 0
        with open(f"{self._folder}/{path}", "xb") as file:
            for piece in map(str.encode, pieces):
                checksum.update(piece)
                size += file.write(piece)
        if file_checksum(file.name) != checksum_text(checksum):
            raise DataError(f"{file.name} does not read back as it was written. Run the workflow again.")
        self._list.write(f"{json.dumps({'path': path, 'bytes': size, 'checksum': checksum_text(checksum)})}\n")

    def file_list(self) -> StoredFile:
        return stored_file(Path(self._folder), FILE_LIST)


def list_tree(listing: ListedFiles, manifest: TreeManifest) -> None:
    folder = listing.folder
    listing.rows = sum(split.rows for split in manifest.splits.values())
    if fault := manifest.files.fault(folder):
        listing.damage.append(f"{folder / manifest.files.path} {fault}.")
        return
    listing.loose = partial(_listed_files, folder / manifest.files.path)
    strays = {path for top in manifest.data_folders() for path in _data_files(str(folder), top)}
    for file in listing.loose():
        strays.discard(file.path)
        listing.loose_count += 1
        listing.loose_bytes += file.bytes
    listing.damage += manifest.folder_faults(folder)
    listing.damage += [f"{folder / path} is not in the manifest, and would be read as data." for path in sorted(strays)]


def _listed_files(path: Path) -> Iterator[StoredFile]:
    with open(path, "rb") as lines:
        yield from map(StoredFile.model_validate_json, lines)


def _data_files(folder: str, top: str) -> Iterator[str]:
    for parent, _, names in os.walk(f"{folder}/{top}"):
        place = parent[len(folder) + 1 :]
        yield from (f"{place}/{name}" for name in names if name.lower().endswith(_DATA) and not name.startswith("."))
