"""Loose images while their splits, labels and columns are being worked out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._findings import Finding, Severity
from trainready._sources.accounting import ignored
from trainready._sources.file_table import CARRIED, LABEL, FileTable
from trainready._sources.listing import Entries, Entry, Listing
from trainready._sources.splits import split_order


class Draft:
    """Each step of opening reads this and adds to it. Every array has an item for each of `images`."""

    def __init__(self, listing: Listing, images: Entries) -> None:
        self.listing = listing
        self.images = images
        self.splits: NDArray[np.object_] = np.full(len(images), None, object)
        """None until something names the image's split. Those that stay None are train."""
        self.labels: NDArray[np.object_] = np.full(len(images), None, object)
        """A class's name, an id or None."""
        self.columns: dict[pa.Field, pa.Array] = {}
        """What reaches the converted data beside each image."""
        self.masks: dict[str, NDArray[np.object_]] = {}
        """For each set of masks, such as `SegmentationClass`, each image's `Entry` or None."""
        self.class_names: tuple[str, ...] = ()
        """The names of the ids among `labels`."""
        self.split_origin = "nothing names a split"
        self.label_origin: str | None = None
        self.label_doubts: list[Finding] = []
        """Rivals of the labels that folders gave. They lapse when a table gives the labels."""
        self.accounted: set[str] = set()
        """The listing's other files that were read, or that `notes` name."""
        self.notes: list[Finding] = []
        self.subset: str | None = None
        self._index_folders()

    def __len__(self) -> int:
        return len(self.images)

    @property
    def unaccounted(self) -> list[Entry]:
        return [entry for entry in self.listing.others if entry.name not in self.accounted]

    def names(self, chosen: NDArray[np.bool_]) -> list[str]:
        return [self.images.names[position] for position in np.flatnonzero(chosen).tolist()]

    def by_folder(self, values: Iterable[Any], kind: Any = object) -> NDArray[Any]:
        """Given a value for each of `folders`, that of each image."""
        return np.asarray(np.fromiter(values, kind, len(self.folders))[self.folder_of])

    def under(self, *folders: str) -> NDArray[np.bool_]:
        """Whether each image lies in one of these folders, at any depth."""
        prefixes = tuple(f"{folder}/" if folder else "" for folder in folders)
        return self.by_folder((f"{folder}/".startswith(prefixes) for folder in self.folders), bool)

    def add_column(self, field: pa.Field, values: pa.Array | pa.ChunkedArray) -> None:
        """The field's metadata is kept. A name that is taken gets the prefix `source_`."""
        while any(field.name == other.name for other in self.columns):
            field = field.with_name(f"source_{field.name}")
        self.columns[field] = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values

    def leave_out(self, chosen: NDArray[np.bool_], why: str, remedy: str, severity: Severity = "info") -> None:
        self.notes += ignored(self.names(chosen), why, remedy, severity)
        self.remove(chosen)

    def account_for_folders(self, *folders: str) -> None:
        """The other files in folders whose images are left out go with them."""
        prefixes = tuple(f"{folder}/" for folder in folders)
        self.accounted.update(name for name in self.listing.others.names if name.startswith(prefixes))

    def remove(self, chosen: NDArray[np.bool_]) -> None:
        if chosen.any():
            kept = np.flatnonzero(~chosen)
            self.images = Entries(self.images[position] for position in map(int, kept))
            self.splits, self.labels = self.splits[kept], self.labels[kept]
            self.columns = {field: column.take(kept) for field, column in self.columns.items()}
            self.masks = {name: entries[kept] for name, entries in self.masks.items()}
            self._index_folders()

    def file_table(self) -> FileTable:
        """The images in source order."""
        splits = sorted({split or "train" for split in set(self.splits)}, key=split_order)
        rank = {split: position for position, split in enumerate(splits)}
        codes = np.fromiter((rank[split or "train"] for split in self.splits), np.int32, len(self))
        order = codes.argsort(kind="stable")
        names, batches = self.images.names, np.array_split(order, len(order) // 8192 + 1)
        pool = pa.system_memory_pool()
        columns = {
            "name": pa.chunked_array(
                [pa.array([names[p] for p in batch.tolist()], pa.string(), memory_pool=pool) for batch in batches]
            ),
            "split": pa.DictionaryArray.from_arrays(codes[order], splits),
            "size": np.frombuffer(self.images.sizes, np.int64)[order],
            "mtime_ns": np.frombuffer(self.images.times, np.int64)[order],
            "readable": np.frombuffer(self.images.readable, bool)[order],
        }
        if values := [value for value in dict.fromkeys(self.labels) if value is not None]:
            number = {None: -1} | {value: position for position, value in enumerate(values)}
            labels = np.fromiter(map(number.__getitem__, self.labels), np.int32, len(self))[order]
            columns[LABEL] = pa.DictionaryArray.from_arrays(pa.array(labels, mask=labels < 0), values)
        if self.columns:
            columns[CARRIED] = pa.StructArray.from_arrays(
                [c.take(order) for c in self.columns.values()], fields=list(self.columns)
            )
        return FileTable(pa.table(columns))

    def _index_folders(self) -> None:
        numbers: dict[str, int] = {}
        folders = (name.rpartition("/")[0] for name in self.images.names)
        self.folder_of = np.fromiter((numbers.setdefault(f, len(numbers)) for f in folders), np.int32, len(self))
        """Each image's position in `folders`."""
        self.folders = list(numbers)
        """The folders that hold an image themselves."""
