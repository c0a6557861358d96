"""A dataset as the readers understand it. The Snakefile imports this, so it imports no pyarrow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._pixels.rendering import Rendering

if TYPE_CHECKING:
    from trainready._sources.file_table import FileTable

STATE_FOLDER = ".trainready"
"""Marks a results folder."""
RESULT_NAMES = frozenset(
    {STATE_FOLDER, "stages", "logs", "config.yaml", "report.html", "review.html", "summary.json", "summary.md"}
    | {"flagged.csv", "dropped.csv", "demo", "audit", "semantic", "clean", "tfdata", "webdataset", "folders", "yolo"}
    | {"coco", "fixed_annotations.csv", "job"}
)
"""What the workflow writes there, which is never read as data."""

Storage = Literal["bytes", "base64", "path"]


class NoMatch(DataError):
    """A setting names a file, a column or a subset that this dataset lacks."""

    def __init__(self, setting: str, cause: str) -> None:
        super().__init__(setting, cause)
        self.setting = setting

    def __str__(self) -> str:
        return ": ".join(self.args)


class NotDownloaded(DataError):
    """The dataset is not all on this machine, and may not be fetched now."""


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
class SplitRows:
    """The rows of a file that belong to one split."""

    column: str
    values: tuple[str | None, ...]
    """What the column holds in those rows, as text."""
    counts: tuple[int, ...]
    """How many they are in each row group."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file of many rows, which has a `fingerprint`; or one image, which has none."""

    name: str
    """The path relative to the dataset's root, with forward slashes."""
    split: str
    size: int
    mtime_ns: int
    fingerprint: str = ""
    """A digest of the file's size, index and a few blocks; the same for any copy of it."""
    row_groups: tuple[tuple[int, int], ...] = ()
    """The rows and uncompressed bytes of each run of rows that can be read by itself."""
    image: ImageColumn | None = None
    label_column: str | None = None
    class_list: int | None = None
    """Which of `Dataset.class_lists` names this file's label ids."""
    constants: tuple[tuple[str, str | None], ...] = ()
    """Columns given by `key=value` folders."""
    has_paths: bool = False
    """Whether some row may point to an image file instead of holding it."""
    split_rows: SplitRows | None = None
    """Set when a column divides the file. It is then listed once for each of its splits."""
    extra: str = ""
    """Whatever else its reader needs in order to find the rows, such as offsets."""

    @property
    def group_rows(self) -> Sequence[int]:
        """How many rows of each row group are in `split`."""
        if not self.fingerprint:
            return [1]
        return self.split_rows.counts if self.split_rows else [rows for rows, _ in self.row_groups]

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def first_rows(self) -> list[int]:
        """The number of each row group's first row, and then the number of rows in the whole file."""
        return list(accumulate((rows for rows, _ in self.row_groups), initial=0)) if self.fingerprint else [0, 1]


@dataclass(frozen=True, slots=True)
class Location:
    """Where files are opened, how much of one may be read, and what their pixels mean."""

    root: str
    image_root: str | None
    max_image_bytes: int
    skip_damaged: bool = False
    rendering: Rendering = field(default_factory=Rendering)


@dataclass(frozen=True, slots=True)
class Derivation:
    """Where the splits and the labels came from, as phrases: `its folder`, `column breed of labels.csv`."""

    split: str
    label: str | None
    has_class_folders: bool = False
    label_reading: str | None = None
    """What `read_as` calls these labels; None if the user has stated them."""
    object_files: tuple[str, ...] = ()
    """The files beside the images that hold their objects, or `folder/*.xml` for many."""


@dataclass(frozen=True, slots=True)
class Dataset:
    source: str
    """What identifies it: an absolute path or glob, or an `hf://` address."""
    location: Location
    kind: str
    """The name of its reader."""
    files: "FileTable"
    """In source order: by split (train, validation, test, then the rest), then naturally by name."""
    class_lists: tuple[tuple[str, ...], ...] = ()
    notes: tuple[Finding, ...] = ()
    """What was guessed, ignored or reconciled while opening it."""
    subset: str | None = None
    revision: str | None = None
    """The Hub commit, where known."""
    derivation: Derivation | None = None
    missing_label: str | None = "-1"
    """The stored value, as text, that means no label."""
    read_as: dict[str, str] = field(default_factory=dict)
    is_joined: bool = False
    """Whether it is several datasets, which need have no class in common."""

    @property
    def splits(self) -> list[str]:
        """Split names in source order. Each is safe as a folder name and as a `datasets` split."""
        return self.files.splits

    @property
    def train_split(self) -> str:
        """`train`, or the first split of a dataset that has none of that name."""
        return self.splits[0]


@dataclass(frozen=True, slots=True)
class Piece:
    """A file, or a run of its row groups."""

    file: SourceFile
    first_group: int = 0
    end_group: int | None = None

    @property
    def groups(self) -> range:
        return range(len(self.file.group_rows))[self.first_group : self.end_group]


@dataclass(frozen=True, slots=True)
class Part:
    """Consecutive rows of one split, with all that is needed to read them."""

    name: str
    split: str
    location: Location
    kind: str
    files: "FileTable"
    first_group: int = 0
    end_group: int | None = None
    """With `first_group`, the run of row groups of a part that is cut from one file."""

    @property
    def pieces(self) -> list[Piece]:
        return [Piece(file, self.first_group, self.end_group) for file in self.files]


@dataclass(frozen=True)
class ColumnSummary:
    """One column of one split."""

    name: str
    kind: Literal["categories", "boolean", "other"]
    """`other` has too many values, or values too large, to count."""
    rows: int
    nulls: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """For `categories`: rows for each value, the most common first."""
    true_ratio: float | None = None
    """For `boolean`: the share of true among the values that are not null."""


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
