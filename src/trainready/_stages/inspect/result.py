"""What `inspect` says of a source."""

from typing import Literal

from trainready._engine.records import Record, StageResult
from trainready._sources.model import ColumnSummary


class SchemaColumn(Record):
    name: str
    type: str
    role: Literal["image", "label", "other"]


class FileSummary(Record):
    name: str
    splits: list[str]
    """Several where a column divides it."""
    rows: int
    row_groups: int
    bytes: int


class SplitSummary(Record):
    name: str
    files: int
    rows: int
    """Rows, which are fewer than images when a row holds a list of them."""
    row_groups: int
    bytes: int
    label_counts: list[int] = []
    """Rows of each class, by id."""
    unlabelled: int = 0
    out_of_range: int = 0
    columns: list[ColumnSummary] = []
    """Every column but the images and the labels."""


class InspectResult(StageResult):
    source: str
    kind: str
    """The reader's name."""
    file_noun: str = "parquet file"
    """What one of `files` is called."""
    subset: str | None = None
    revision: str | None = None
    """The Hub commit, where known."""
    files: list[FileSummary]
    """Every file of many rows, in source order. Empty for loose images."""
    extensions: dict[str, int] = {}
    """For a folder of images: how many files have each extension."""
    splits: list[SplitSummary]
    codecs: list[str] = []
    largest_row_group_bytes: int = 0
    columns: list[SchemaColumn] = []
    image_storage: str
    """How the images are stored, as a phrase; or why none were found."""
    how_read: str = ""
    """A sentence with one image, its split and its label, and where those came from."""
    sampled_formats: dict[str, int] = {}
    """The formats of the first few images."""
    classes: list[str] = []
    first_row: dict[str, str] = {}
    """Each value as short text."""

    @property
    def has_files_per_split(self) -> bool:
        """Whether files and row groups can be counted by split, as no file holds rows of several."""
        return all(len(file.splits) == 1 for file in self.files)
