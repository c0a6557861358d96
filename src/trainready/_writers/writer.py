"""The interface of an output format: it turns a split's rows into files, and reads them back."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import columns_in
from trainready._formats.manifests import (
    MANIFEST,
    AnnotationSummary,
    Entry,
    Manifest,
    Origin,
    PixelSummary,
    Shard,
    StoredFile,
)

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
OWN_SCHEMA = pa.schema([("image", IMAGE_TYPE), ("label", pa.int64()), ("id", pa.string())])
"""The first columns of the rows that a writer is given. The source's other columns follow, and then the added ones."""

_ADDED = {b"trainready_added": b"true"}


def added_field(name: str) -> pa.Field:
    """`group` or `fold`. The mark distinguishes it from a column of the source, which may be called `fold` too."""
    return pa.field(name, pa.int64(), metadata=_ADDED)


def source_columns(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field for field in list(schema)[len(OWN_SCHEMA) :] if field.metadata != _ADDED])


class ListedSplit(Entry):
    rows: int
    dropped: dict[str, int]
    """By reason."""
    shards: list[Shard]
    source: list[Origin]


class ShardsManifest(Manifest):
    """The manifest of a folder of shards. A format subclasses it to give its `kind`."""

    classes: list[str]
    renamed_columns: dict[str, str]
    splits: dict[str, ListedSplit]
    annotations: AnnotationSummary = None
    pixels: PixelSummary = None


@dataclass(frozen=True)
class Contents:
    """What a folder's manifests are made from."""

    classes: list[str]
    renamed_columns: dict[str, str]
    splits: dict[str, ListedSplit]
    unlabelled: dict[str, int]
    pixels: dict[str, Any] | None = None
    earlier_card: str | None = None
    """The README.md that the folder had before, which the user may have edited."""
    folds: dict[str, list[int]] = field(default_factory=dict)
    """For train, the rows of each fold."""


@dataclass
class ListedFiles:
    """What a folder's manifests list, and the damage that shows without reading its shards."""

    folder: Path
    rows: int = 0
    shards: int = 0
    files: list[tuple[Path, StoredFile]] = field(default_factory=list)
    """Each with the folder that its path is relative to."""
    loose: Callable[[], Iterable[StoredFile]] = tuple
    """Gives the files of a folder that has one for each image, which are too many to hold."""
    loose_count: int = 0
    loose_bytes: int = 0
    damage: list[str] = field(default_factory=list)
    """Sentences, each of which names a file."""

    @property
    def bytes(self) -> int:
        return sum(file.bytes for _, file in self.files) + self.loose_bytes

    @property
    def count(self) -> int:
        return len(self.files) + self.loose_count

    def every_file(self) -> Iterator[tuple[Path, StoredFile]]:
        yield from self.files
        yield from ((self.folder, file) for file in self.loose())

    def add_shards(self, folder: Path, shards: Sequence[Shard], suffix: str) -> None:
        self.rows += sum(shard.rows for shard in shards)
        self.shards += len(shards)
        self.files += [(folder, shard) for shard in shards]
        found = {Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name.endswith(suffix)}
        # Loaders that glob would take such a file for data.
        strays = sorted(path for path in found - {folder / s.path for s in shards} if not path.name.startswith("."))
        self.damage += [f"{path} is not in the manifest, and would be read as data." for path in strays]

    def add_lost_manifest(self, folder: Path) -> None:
        path = folder / MANIFEST if folder.is_dir() else folder
        self.damage.append(f"{path} is {'damaged' if path.exists() else 'missing'}.")


class Writer(ABC):
    """One format. It has to give `title`, `suffix`, `manifest`, `write` and `read`; the rest has defaults.

    Many jobs use it, each for a few files. A file's bytes must depend on its rows alone, not on how they are batched.
    """

    title: ClassVar[str]
    """Its name in the report."""
    suffix: ClassVar[str]
    manifest: ClassVar[type[Manifest]]
    carries_columns: ClassVar[bool] = True
    """Whether it is given all of the source's other columns, or only its annotations and the fold."""

    def __init__(
        self, settings: Mapping[str, Any], schema: pa.Schema, threads: int = 1, image_formats: Sequence[str] = ()
    ) -> None:
        self.settings = settings
        """Those that its line in the registry names."""
        self.annotations = columns_in(schema)
        annotated = [schema.field(name) for name in self.annotations.names if self.annotations.kinds]
        self.other_columns = source_columns(schema)
        """All of the source's, whether it is given them or not."""
        self.has_folds = "fold" in schema.names and "fold" not in self.other_columns.names
        folds = [added_field("fold")] * self.has_folds
        self.schema = schema if self.carries_columns else pa.schema([*OWN_SCHEMA, *annotated, *folds])
        """Of the rows that `stored` is given."""
        self.threads = threads
        self.image_formats = image_formats
        """The encodings among all the images of the dataset, such as `JPEG`."""

    def require_fit(self, classes: list[str]) -> None:  # noqa: B027
        """Raise SettingsError if the format can't hold a dataset with these classes and columns."""

    def resolved_settings(self) -> dict[str, Any]:
        """For the report, with what it chose for any that is unset."""
        return dict(self.settings)

    def variant(self) -> object:
        """All that a file's bytes depend on besides its rows and their schema."""
        return self.settings

    def row_bytes(self, images: np.ndarray, other: int) -> np.ndarray:
        """Estimate each row's size on disk, from its image's and from the mean of the other columns'."""
        return images + other * (len(self.schema) > len(OWN_SCHEMA)) + 160

    def divide(self, sizes: np.ndarray, blocks: np.ndarray) -> list[slice]:
        """Each file's rows, as a slice of a split in stored order; at least one, so that an empty split is there.

        `sizes` are from `row_bytes`. `blocks` numbers runs of about 256 MiB whose edges stay put when rows are dropped.
        """
        edges = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]
        return [slice(start, end) for start, end in pairwise(edges)]

    def path(self, split: str, index: int, count: int) -> str:
        """A file's place in the folder."""
        return f"{split}/{split}-{index:05d}-of-{count:05d}{self.suffix}"

    def stored(self, rows: pa.Table, sizes: np.ndarray) -> pa.Table:
        """The values that the format holds for these rows, with `id`, `label` and `image` among the columns.

        `sizes` are the images' widths and heights.
        """
        return rows

    @abstractmethod
    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        """Write one file from tables that `stored` gave."""

    @abstractmethod
    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        """Read back what `write` was given, which should be `rows` rows. Raises OSError or ValueError for damage."""

    def decoded_sizes(self, path: Path, rows: int) -> np.ndarray | None:
        """The height and width to which the format's own library decodes each image, with zeros where it fails.

        None where the format has no decoder of its own.
        """
        return None

    def reader(self) -> str | None:
        """The library and version that `read` has used, if that is worth reporting."""
        return None

    def note(self) -> str:
        """A sentence for the report on how the rows are stored."""
        return ""

    def describe(self, folder: Path, contents: Contents) -> None:
        """Write the manifest, and whatever else the folder holds beside its shards."""
        self.manifest.model_validate(vars(contents) | {"annotations": self.annotations.summary()}).write(folder)

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        """Whether the folder's manifest claims this format."""
        return cls.manifest.is_in(folder)

    @classmethod
    def list_files(cls, listing: ListedFiles) -> None:
        """Fill in a folder's listing. Raises DamagedDatasetError if its manifest can't be read."""
        manifest = cls.manifest.read(listing.folder)
        assert isinstance(manifest, ShardsManifest)
        listing.add_shards(listing.folder, [s for split in manifest.splits.values() for s in split.shards], cls.suffix)
