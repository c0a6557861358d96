"""What a reader of one input format provides. `reader.READERS` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._sources.file_table import FileTable
from trainready._sources.model import Dataset, Location, Part, Sample, SourceFile, SplitRows

BATCH_BYTES = 8 << 20
MOST_ROWS = 256

Rows = Mapping[str, Collection[int]]
"""Row numbers, by the name of their file."""


class Batch(NamedTuple):
    samples: list[Sample]
    other: pa.Table | None
    """The carried columns, a row for each sample; None unless asked for, or if there are none."""


class Carried(NamedTuple):
    """The source's columns besides images and labels, which the conversion carries along."""

    schema: pa.Schema
    features: dict[str, Any]
    """What Hugging Face `datasets` recorded about a column, where all files agree."""


class StoredLabels(NamedTuple):
    """The labels of one file of rows, or of all loose images, as they are stored."""

    file: str
    values: list[Any]
    """The distinct ones."""
    codes: NDArray[Any]
    """Each row's position among `values`."""
    column: str | None = None
    class_list: int | None = None
    text_is_number: bool = False
    """Whether `"3"` can only be the id 3 written out, as in a folder `label=3`."""


@dataclass
class Survey:
    """What `inspect` shows of one file of rows."""

    types: dict[str, str]
    """The type of each column, in words."""
    storage: str
    """How the images are stored, as a phrase."""
    codecs: set[str] = field(default_factory=set)


class Reader(ABC):
    """Reads one format. A reader has no state: all that it needs is in the `Part` or `Dataset` that it is given."""

    noun: ClassVar[str]
    """What one file is called: `parquet file`."""

    @abstractmethod
    def read(self, part: Part, other_columns: bool, rows: Rows | None) -> Iterator[Batch]:
        """The part's images in source order, in bounded memory; with `rows`, only those.

        A file that has changed since the launch, or that can't be read just now, raises DataError.
        """

    @abstractmethod
    def labels(self, dataset: Dataset) -> Iterator[StoredLabels]:
        """The labels of every row of every entry of `dataset.files`, in order."""

    def carried(self, dataset: Dataset) -> Carried:
        return Carried(pa.schema([]), {})

    def carried_bytes(self, part: Part) -> int:
        """About what the part's carried columns take in memory."""
        return 0

    def small_columns(self, part: Part) -> Iterator[tuple[str, pa.Array | None, Any]]:
        """Runs of each carried column's values, with its name and its feature. None for one too large to count."""
        return iter(())

    def survey(self, location: Location, file: SourceFile) -> Survey:
        return Survey({}, f"encoded bytes in {self.noun}s")

    def first_row(self, location: Location, files: FileTable) -> dict[str, object]:
        """The first row's value in each column."""
        return {}

    def in_split(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        """For a file with `split_rows`: whether each of its rows is in its split."""
        return None

    def pointed_states(self, part: Part) -> Iterable[str]:
        """The state of each file, besides the part's own, that reading it opens."""
        return ()

    def locate(self, location: Location, file: SourceFile) -> NDArray[Any] | None:
        """The offset and size (-1 for none) of each row's image, where they are plain bytes in the file.

        With None, the PyTorch loaders copy the file's images to their cache.
        """
        return None


def rows_among(split_rows: SplitRows, values: list[Any], codes: NDArray[Any]) -> NDArray[Any]:
    """What `Reader.in_split` gives, from `distinct_values` of the column that divides the file."""
    return np.asarray(np.array([(v if v is None else str(v)) in split_rows.values for v in values], bool)[codes])


def in_batches(
    samples: Iterable[Sample], most_bytes: int = BATCH_BYTES, most_samples: int = MOST_ROWS
) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.data or b"")
        if size >= most_bytes or len(batch) >= most_samples:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
