"""A dataset as the reader understands it. These are plain values, stored as JSON for the jobs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from trainready._findings import Finding

STATE_FOLDER = ".trainready"
"""Marks a results folder, which is never read as data."""

Storage = Literal["bytes", "base64", "path"]


@dataclass(frozen=True, slots=True)
class ImageColumn:
    """Where a parquet file keeps its images."""

    name: str
    storage: Storage
    """What a cell holds or, in a struct, what `data_field` holds."""
    is_list: bool = False
    data_field: str | None = None
    """Set when the cells are structs."""
    path_field: str | None = None
    """A struct's file name, which is followed when `data_field` is null."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A parquet file, or one loose image: that has one row and no `image` column."""

    name: str
    """The path relative to the dataset's root, with forward slashes."""
    split: str
    size: int
    mtime_ns: int
    fingerprint: str = ""
    """A digest of a parquet file's size, footer and a few blocks; the same for any copy of it."""
    row_groups: tuple[tuple[int, int], ...] = ()
    """The rows and uncompressed bytes of each row group."""
    image: ImageColumn | None = None
    label_column: str | None = None
    class_list: int | None = None
    """Which of `Dataset.class_lists` names this file's label ids."""
    constants: tuple[tuple[str, str | None], ...] = ()
    """Columns given by folder names: `key=value` partitions, or a loose image's class."""
    has_paths: bool = False
    """Whether some row may point to an image file instead of holding it."""

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.row_groups) if self.image else 1


@dataclass(frozen=True, slots=True)
class Location:
    """Where files are opened, and how much of one may be read."""

    root: str
    image_root: str | None
    max_image_bytes: int


@dataclass(frozen=True, slots=True)
class Dataset:
    source: str
    """What identifies it: an absolute path or glob, or an `hf://` address."""
    location: Location
    kind: Literal["parquet", "folder"]
    files: tuple[SourceFile, ...]
    """In source order: by split (train, validation, test, then the rest), then naturally by name."""
    class_lists: tuple[tuple[str, ...], ...] = ()
    notes: tuple[Finding, ...] = ()
    """What was guessed, ignored or reconciled while opening it."""
    subset: str | None = None
    revision: str | None = None
    """The Hub commit, where known."""

    @property
    def splits(self) -> list[str]:
        """Split names in source order. Each is safe as a folder name and as a `datasets` split."""
        return list(dict.fromkeys(file.split for file in self.files))

    @property
    def train_split(self) -> str:
        """`train`, or the first split of a dataset that has none of that name."""
        return self.files[0].split


@dataclass(frozen=True, slots=True)
class Piece:
    """A file, or a run of its row groups."""

    file: SourceFile
    first_group: int = 0
    end_group: int | None = None


@dataclass(frozen=True, slots=True)
class Part:
    """Consecutive rows of one split, with all that is needed to read them."""

    name: str
    split: str
    location: Location
    pieces: tuple[Piece, ...]


class Sample(NamedTuple):
    """One encoded image, or the reason why there is none."""

    file: str
    row: int
    item: int
    """Its position in a list of images, or -1."""
    data: bytes | None
    path: str | None
    """The file name that the source gives it, if any."""
    status: Literal["missing", "corrupt", "too_large"] | None = None
    """Set exactly when `data` is None."""
    reason: str | None = None

    @property
    def id(self) -> str:
        return image_id(self.file, self.row, self.item)


def image_id(file: str, row: int, item: int = -1) -> str:
    return f"{file}#{row}" if item < 0 else f"{file}#{row}.{item}"


def parse_image_id(text: str) -> tuple[str, int, int]:
    """The file, row and item of an id. Raises ValueError for any other text."""
    file, _, position = text.rpartition("#")
    row, dot, item = position.partition(".")
    if not file or not row.isdecimal() or (dot and not item.isdecimal()):
        raise ValueError(f"{text!r} is not an image id, which looks like train.parquet#12")
    return file, int(row), int(item) if dot else -1
