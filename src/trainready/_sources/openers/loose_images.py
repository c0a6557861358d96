"""Opens loose images, with the splits, labels and columns that the rules find for them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.file_table import CARRIED, LABEL, FileTable
from trainready._sources.listing import Entries, Entry, Listing
from trainready._sources.model import Location
from trainready._sources.openers.found import Found
from trainready._sources.rules.reading import Reading, read_layout
from trainready._sources.signatures import is_image
from trainready._sources.splits import split_order
from trainready._sources.tree import ImageTree
from trainready._sources.vocabulary import extension, is_ignorable

_NEVER_IMAGES = frozenset(
    {".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".mat", ".npy", ".parquet"}
)
_TIFF_INSIDE = frozenset({".svs", ".ndpi", ".dng", ".cr2", ".nef", ".arw", ".dcm"})


def open_loose_images(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    if unnamed := {entry for entry in listing.others if _is_unnamed_image(listing, entry)}:
        listing.images = Entries([*listing.images, *unnamed]).sorted()
        listing.others = Entries(entry for entry in listing.others if entry not in unnamed)
    if not listing.images:
        return None
    _check_settings(listing, settings)
    reading = read_layout(ImageTree(listing, listing.images), settings)
    class_lists = (reading.labels.class_names,) if reading.labels.class_names else ()
    files = _file_table(reading)
    return Found(files, reading.derivation, reading.unread, class_lists, reading.notes, reading.subset, reading)


def _file_table(reading: Reading) -> FileTable:
    """The images in source order."""
    images, splits = reading.tree.images, sorted(set(reading.splits) - {None}, key=split_order)
    rank = {None: -1} | {split: position for position, split in enumerate(splits)}
    codes = np.fromiter(map(rank.__getitem__, reading.splits), np.int32, len(images))
    order = codes.argsort(kind="stable")[np.count_nonzero(codes < 0) :]
    batches, pool = np.array_split(order, len(order) // 8192 + 1), pa.system_memory_pool()
    names = [pa.array([images.names[p] for p in batch.tolist()], pa.string(), memory_pool=pool) for batch in batches]
    columns = {
        "name": pa.chunked_array(names),
        "split": pa.DictionaryArray.from_arrays(codes[order], splits),
        "size": np.frombuffer(images.sizes, np.int64)[order],
        "mtime_ns": np.frombuffer(images.times, np.int64)[order],
        "readable": np.frombuffer(images.readable, bool)[order],
    }
    labels = reading.labels.of_image[order]
    if values := [value for value in dict.fromkeys(labels) if value is not None]:
        number = {None: -1} | {value: position for position, value in enumerate(values)}
        ids = np.fromiter(map(number.__getitem__, labels), np.int32, len(labels))
        stored = values if len(set(map(type, values))) == 1 else list(map(str, values))
        columns[LABEL] = pa.DictionaryArray.from_arrays(pa.array(ids, mask=ids < 0), stored)
    if reading.columns:
        arrays = (pa.chunked_array([c]) if isinstance(c, pa.Array) else c for c in reading.columns.values())
        taken = [array.take(order).combine_chunks() for array in arrays]
        columns[CARRIED] = pa.StructArray.from_arrays(taken, fields=list(reading.columns))
    return FileTable(pa.table(columns))


def _is_unnamed_image(listing: Listing, entry: Entry) -> bool:
    """Scraped images have no extension, or one such as `.jpg?w=640`."""
    if extension(entry.name) in _NEVER_IMAGES | _TIFF_INSIDE or entry.size <= 0 or is_ignorable(entry.name):
        return False
    if entry.name.endswith((".part", ".crdownload", ".incomplete", ".tmp", ".bak")):
        return False
    with suppress(OSError), listing.open(entry.name) as stream:
        return is_image(stream.read(32))
    return False


def _check_settings(listing: Listing, settings: SourceSettings) -> None:
    layout = settings.layout or ""
    clashes = {
        f"image_root: {listing.root} holds the images itself. Leave image_root unset.": settings.image_root,
        "subset: layout says which images are read. Put the subset's folder in layout.": layout and settings.subset,
        "layout has {split}, so splits and split_column can't apply. Set only one of them.": "{split}" in layout
        and (settings.splits or settings.split_column),
        "layout has {label}, so label_column and label_table can't apply. Set only one of them.": "{label}" in layout
        and (settings.label_column or settings.label_table not in ((), ("none",))),
    }
    for message, applies in clashes.items():
        if applies:
            raise DataError(message)
